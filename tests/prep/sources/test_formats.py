"""Encodings, archives, workbooks, tables in several files, stray quotes and `where`."""

import io
import zipfile
from datetime import date

import pandas as pd
import pyarrow as pa
import pytest
from data_support import table_reader
from generated import write_pair

from dataset_prep.errors import InputError
from dataset_prep.sources.inputs import input_paths
from recbole_multitap.runs.settings import load_settings

HEADER = "user_id,item_id,timestamp\n"
LOG = HEADER + "ann,1,2020-01-31\n"
EXPECTED = [("ann", "1", 1580428800, None)]


@pytest.fixture
def read(tmp_path):
    return table_reader(tmp_path, LOG)


def titles(raw):
    return [title for (title,) in raw.items.select("title").fetchall()]


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def workbook(header=True, **sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as book:
        for name, table in sheets.items():
            table.to_excel(book, sheet_name=name, index=False, header=header)
    return content.getvalue()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("title", ["Café", "Crème brûlée à 5 €", "Größe “M”", "Niño™"])
@pytest.mark.parametrize("plain_rows", [0, 5000])
def test_excels_encodings_are_read_and_named(read, encoding, title, plain_rows):
    lines = ["item_id\ttitle", *(f"p{n}\tPlain" for n in range(plain_rows)), f"1\t{title}"]
    raw = read(items="\r\n".join(lines).encode(encoding))
    assert titles(raw)[-1] == title
    assert f"items.csv is not UTF-8, so it was read as {encoding}" in raw.notices[0]


def test_text_that_is_no_cp1252_is_not_taken_for_it(read):
    items = "item_id,title\n" + "".join(f"{n},洗衣液 {n}\n" for n in range(24))
    with pytest.raises(InputError, match=r"not utf-8 text.*set encoding"):
        read(items=items.encode("gbk"))
    assert titles(read(items=items.encode("gbk"), encoding="gbk"))[0] == "洗衣液 0"


def test_an_encoding_that_was_given_is_held_to(read):
    items = "item_id,title\n1,Café\n".encode("cp1252")
    assert not read(items=items, encoding="cp1252").notices
    with pytest.raises(InputError, match=r"not utf-8 text.*set encoding"):
        read(items=items, encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.csv.zst", pa.compress(LOG.encode(), "zstd", asbytes=True)),
        ("log.zip", zipped({"export/log.csv": LOG, "__MACOSX/._log.csv": "?"})),
        ("log.ZIP", zipped({"a.parquet": pd.read_csv(io.StringIO(LOG)).to_parquet()})),
    ],
    ids=["zst", "zip", "zipped Parquet"],
)
def test_archives(read, name, content):
    assert read(content, name).rows.fetchall() == EXPECTED


def test_an_archive_of_several_files_is_refused(read):
    with pytest.raises(InputError, match=r"2 files \(a.csv, b.csv\).*Unpack it"):
        read(zipped({"a.csv": LOG, "b.csv": LOG}), "log.zip")


def test_workbooks(read):
    log = pd.read_csv(io.StringIO(LOG), parse_dates=["timestamp"])
    items = pd.DataFrame({"item_id": [1], "title": ["Go"]})
    both = workbook(Items=items, Orders=log)
    with pytest.raises(InputError, match=r"sheets Items, Orders.*set sheet"):
        read(both, "a.xlsx")
    raw = read(both, "a.xlsx", both, "a.xlsx", sheet="Orders", item_sheet="Items")
    assert (raw.rows.fetchall(), titles(raw)) == (EXPECTED, ["Go"])
    bare = workbook(header=False, Orders=log, Empty=pd.DataFrame())
    assert read(bare, "a.xlsx", header=list(log)).rows.fetchall() == EXPECTED
    with pytest.raises(InputError, match=r"row 1.*rounded"):
        read(workbook(Orders=log.assign(user_id=12345678901234567891.0)), "a.xlsx")


@pytest.mark.parametrize("mark", ",\t;|")
def test_files_with_no_header(read, mark):
    rows, items = "x,ann,1,2020-01-31\n".replace(",", mark), f'1{mark}"Go, the game"\n'
    header = ["shop", "user_id", "item_id", "timestamp"]
    raw = read(rows, items=items, header=header, item_header=["item_id", "title"])
    assert (raw.rows.fetchall(), titles(raw)) == (EXPECTED, ["Go, the game"])
    with pytest.raises(InputError, match="fewer than the 5 columns"):
        read(rows, header=[*header, "rating"])


@pytest.fixture
def daily(tmp_path):
    folder = tmp_path / "days"
    (folder / "late").mkdir(parents=True)
    (folder / "01.csv").write_text(HEADER + "7.0,1,01/02/2020\n")
    (folder / "02.csv").write_text("")
    (folder / "late" / "13.csv").write_text("timestamp;rating;item_id;user_id\n13/02/2020;4;2;7\n")
    (folder / "_SUCCESS").write_text("done")
    return folder


def test_a_folder_pattern_or_list_of_files_is_one_table(read, daily):
    files = [daily / "01.csv", daily / "late"]
    for named in (daily, daily / "**" / "*.csv", files, [*files, daily / "0?.csv"]):
        rows = read(None, interactions=named).rows.fetchall()
        assert rows == [("7", "1", 1580515200, None), ("7", "2", 1581552000, 4)]


def test_a_fault_among_several_files_names_its_own(read, daily):
    with pytest.raises(InputError, match=r"\*.tsv matches no file"):
        read(None, interactions=daily / "*.tsv")
    (daily / "03.csv").write_text(HEADER + "a,1,03/02/2020\na,2,soon\n")
    with pytest.raises(InputError, match=r"03.csv, row 2: timestamp 'soon'"):
        read(None, interactions=daily)


def test_input_paths_lists_every_file_that_is_there(tmp_path, daily):
    (tmp_path / "meta_Toys.jsonl.gz").touch()
    settings = write_pair(tmp_path) | {"source_domain": {"amazon": "Toys"}, "raw_dir": tmp_path}
    settings["target_domain"]["interactions"] = [daily / "late", tmp_path / "gone.csv"]
    (tmp_path / "prompt.txt").touch()
    settings["persona"] = {"prompt": tmp_path / "prompt.txt"}
    assert input_paths(load_settings((), settings)) == [
        tmp_path / "meta_Toys.jsonl.gz",
        daily / "late" / "13.csv",
        tmp_path / "games.items.csv",
        tmp_path / "prompt.txt",
    ]


def test_an_item_table_may_have_its_own_date_format_and_a_total(read):
    items = "item_id,price,available_from\n1,5,43861\nTotal,5,\n"
    with pytest.raises(InputError, match=r"available_from '43861'.*Set item_date_format to excel"):
        read(items=items)
    listed = read(items=items, item_date_format="excel").items
    assert listed.select("item_id, available_from").fetchall() == [("1", 1580428800)]


def test_an_item_date_that_would_fall_in_1970_is_refused(read):
    with pytest.raises(
        InputError, match=r"available_until '230702' is too small.*item_date_format"
    ):
        read(items="item_id,available_until\n1,230702\n")


@pytest.mark.parametrize("mark", ",\t")
@pytest.mark.parametrize("field", ['"a,b"', '"a,b" ', '"Say ""hi"", ok"'])
def test_a_quoted_delimiter_before_an_empty_cell_is_no_stray_quote(read, mark, field):
    items = f"item_id,title,brand\n1,{field},\n".replace(",", mark)
    assert titles(read(items=items)) == [field.strip()[1:-1].replace('""', '"').replace(",", mark)]


STRAY = ['"Big box', "Cards", '"Go" set', 'Board 12"']


@pytest.mark.parametrize("row", ["{}\t{}", "{}\t{}\t5"])
def test_stray_quotes_in_tab_separated_text_swallow_no_row(read, row):
    lines = [row.format("item_id", "title"), *(row.format(*pair) for pair in enumerate(STRAY))]
    lines.append(row.format(9, '"A ""quoted"" one"'))
    assert titles(read(items="\n".join(lines))) == [*STRAY, 'A "quoted" one']


@pytest.mark.parametrize(
    "items",
    [
        'item_id,title\n1,"Big box\n2,Cards\n3,Board 12"\n',
        'item_id\ttitle\tprice\n1\t"Big box\t5\n2\tCards\n3\tBoard 12"\t6\n',
    ],
    ids=["commas", "ragged tabs"],
)
def test_quotes_that_may_be_stray_are_asked_about(read, items):
    with pytest.raises(InputError, match=r"items.csv, line 2.*quoted to false.*quoted to true"):
        read(items=items)
    assert len(read(items=items, quoted=False).items) == 3
    assert len(read(items=items, quoted=True).items) == 1


ORDERS = """user_id,item_id,timestamp,Quantity,Shop,Age
a,1,2020-01-01,2,Books,<18
b,1,2020-02-01,-1,Books,18+
c,1,2020-03-01,10.0,Toys and Games,18+
d,1,2020-04-01,,,18+
"""


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ({"Quantity": "> 0"}, "ac"),
        ("Quantity > 0", "ac"),
        ("quantity>=-1 and Quantity < 10", "ab"),
        (["Shop == 'books'", "Quantity <= 0"], "b"),
        ("Shop = Toys and Games", "c"),
        ({"Shop": "!= books"}, "cd"),
        ({"Shop": "!= ''"}, "abc"),
        ({"Quantity": [2, 10]}, "ac"),
        ({"timestamp": [">= 2020-02-01", "< 2020-04-01"]}, "bc"),
        ({"Age": "<18"}, "a"),
    ],
)
def test_where(read, where, kept):
    assert "".join(row[0] for row in read(ORDERS, where=where).rows.fetchall()) == kept


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("Quantity > 1 + 1", "neither a number nor a date"),
        ("Quantity > 0 or Shop = Books", "not one comparison"),
        ("len(Shop) > 0", r"no column 'len\(Shop\)'"),
        ("Shop > 0", "row 1: Shop 'Books' is not a number"),
        ("Quantity > 99", "No row of"),
    ],
)
def test_where_is_never_evaluated(read, where, message):
    with pytest.raises((InputError, ValueError), match=message):
        read(ORDERS, where=where)


@pytest.mark.parametrize(
    ("where", "kept"),
    [("Price != 0", "b"), ({"Paid": True}, "a"), ({"timestamp": date(2020, 2, 1)}, "b")],
)
def test_where_takes_values_as_yaml_and_ledgers_write_them(read, where, kept):
    rows = "user_id,item_id,timestamp,Price,Paid\n"
    rows += "a,1,2020-01-01,0.00,TRUE\nb,1,2020-02-01,2.50,FALSE\n"
    assert "".join(row[0] for row in read(rows, where=where).rows.fetchall()) == kept


@pytest.mark.filterwarnings("ignore:.*Feather")
@pytest.mark.parametrize("version", [1, 2])
def test_both_versions_of_feather(read, tmp_path, version):
    pd.read_csv(io.StringIO(LOG)).to_feather(tmp_path / "log.ftr", version=version)
    assert read(None, interactions=tmp_path / "log.ftr").rows.fetchall() == EXPECTED


def test_null_characters_are_named_as_the_fault(read):
    with pytest.raises(InputError, match="null characters"):
        read(LOG.replace("ann", "a\0nn"))
