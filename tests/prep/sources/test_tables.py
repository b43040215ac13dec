"""Users' files, as people save them."""

import gzip
import json

import pandas as pd
import pyarrow as pa
import pytest
from data_support import contents, split, table_reader
from generated import generate_domain, write_pair

from dataset_prep.errors import InputError
from dataset_prep.sources import unpacking

HEADER = "user_id,item_id,rating,timestamp\n"
CLEAN = HEADER + "007,NA,4.5,1580428800\n12345678901234567890123,é,3,1580515200\n"
EXPECTED = [("007", "NA", 1580428800, 4.5), ("12345678901234567890123", "é", 1580515200, 3)]


@pytest.fixture
def read(tmp_path):
    return table_reader(tmp_path, CLEAN)


def dated(first, second):
    return CLEAN.replace("1580428800", first).replace("1580515200", second)


SAME_ROWS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1),
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "header spelling": CLEAN.replace(HEADER, " User ID,itemId , RATING,Timestamp\n"),
    "padding": CLEAN.replace(",", " , "),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": 'Sales, "all" shops\n\nMade on Monday,,,\n' + CLEAN,
    "title with an open quote": 'Sales of 12" pans\n' + CLEAN,
    "trailing delimiters": CLEAN.replace("00\n", "00,,\n"),
    "repeated header": CLEAN + HEADER,
    "total": CLEAN + "Total,,7.5,\n",
    "milliseconds": dated("1580428800000", "1580515200000"),
    "mixed units": dated("1580428800", "1580515200000000"),
    "ISO": dated("2020-01-31", "2020-02-01T02:00:00.0+02:00"),
    "day first": dated("31.01.2020", "1.2.2020"),
    "month first": dated("1/31/2020 12:00 AM", "02/01/2020"),
    "month names": dated('"Jan 31, 2020"', "1 February 2020"),
    "compact dates": dated("20200131", "20200201"),
}


@pytest.mark.parametrize("text", SAME_ROWS.values(), ids=SAME_ROWS)
def test_a_file_as_saved_reads_like_a_clean_one(read, text):
    assert read(text).rows.fetchall() == EXPECTED


@pytest.mark.parametrize(
    ("content", "message", "cure"),
    [
        (CLEAN.encode("utf-16-le"), "not utf-8 text.*encoding", {"encoding": "utf-16-le"}),
        (CLEAN.replace(HEADER, ""), "list its columns in header", {"header": HEADER.strip()}),
        (dated("31/1/20", "1/2/20"), "row 1.*'31/1/20'.*date_format", {"date_format": "%d/%m/%y"}),
        (dated("43861", "43862"), "day number.*date_format", {"date_format": "excel"}),
        (
            CLEAN.replace(",", ";").replace("4.5", "4,500"),
            "row 1: rating '4,500'.*Set decimal",
            {"decimal": ","},
        ),
        (CLEAN.replace(",", "^"), "no column 'user_id'.*field_separator", {"delimiter": "^"}),
        (CLEAN.replace("user_id", "Buyer"), "columns.user_id", {"columns": {"user_id": "buyer"}}),
    ],
)
def test_an_unclear_file_names_the_setting_that_resolves_it(read, content, message, cure):
    with pytest.raises(InputError, match=message):
        read(content)
    assert read(content, **cure).rows.fetchall() == EXPECTED


def test_a_date_that_reads_both_ways_is_not_guessed(read):
    text = dated("01/02/2020", "03/02/2020")
    with pytest.raises(InputError, match=r"row 1: timestamp '01/02/2020'.*Set date_format"):
        read(text)
    assert read(text, date_format="%d/%m/%Y").rows.fetchall()[0][2] == 1580515200


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows.csv", "", "is empty"),
        ("rows.csv", HEADER, "no complete rows"),
        ("rows.csv", CLEAN + "a,b,great,1580428800\n", "row 3: rating 'great' is not a number"),
        ("rows.csv", CLEAN + "a,b,5,today\n", "row 3: timestamp 'today' is not a time"),
        ("rows.csv", CLEAN + "a,b,5,2020-02-30\n", "row 3: timestamp '2020-02-30' is not"),
        ("rows.csv", CLEAN + "1.23457E+19,b,5,5\n", "row 3.*rounded by a spreadsheet"),
        ("rows.csv", CLEAN + "a,b,c,5,5\n", "row 3 has more fields"),
        ("rows.csv", CLEAN + 'a,"b,5,5\nc,d,5,5\n', "quote that does not close"),
        ("rows.csv", CLEAN + 'a,"b" c,5,5\n', "line 4.*quoted to false"),
        ("rows.csv", CLEAN + "a," + "b" * 3_000_000 + ",5,5\n", "over 2,000,000 bytes"),
        ("rows.csv", CLEAN.replace("rating", "user_id"), "2 columns 'user_id'"),
        ("rows.csv.gz", gzip.compress(CLEAN.encode())[:-9], "damaged archive"),
        ("rows.jsonl", '{"user_id": 1}\n{"user_id": \n{}\n', "JSON object on each line"),
        ("rows.parquet", CLEAN, "not whole Parquet"),
        ("rows.xlsx", CLEAN, "not a whole workbook"),
        ("rows.feather", CLEAN, "not whole Feather"),
        ("rows.zip", CLEAN, "damaged archive"),
        ("rows.csv.bz2", CLEAN, "damaged archive"),
        ("rows.csv.zst", pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-9], "damaged archive"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "bytes",
)
def test_a_broken_file_is_refused_by_name(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(content, name)


@pytest.mark.parametrize(("limit", "most"), [("MOST_BYTES", 1000), ("MOST_ROWS", 50)])
def test_a_table_past_a_limit_is_refused_as_it_unpacks(read, monkeypatch, limit, most):
    monkeypatch.setattr(unpacking, limit, most)
    with pytest.raises(InputError, match="the limit for a table"):
        read(gzip.compress(CLEAN.encode() * 50), "rows.csv.gz")


def test_every_dropped_row_has_a_reason(read):
    raw = read(CLEAN + ",,,\n,b,5,5\na,b,5,\na,b\n#7,b,5,1580428800\n" + HEADER)
    assert len(raw.rows) == 3
    assert {reason: count for reason, count in raw.dropped.items() if count} == {
        "blank": 1,
        "no id": 1,
        "no time": 2,
        "repeats of the header": 1,
    }


def test_json_keeps_long_ids_and_keys_that_come_late(read):
    lines = [{"user_id": 10**22 + 1, "item_id": "007", "timestamp": 5}] * 30_000
    lines.append({"user_id": "NA", "item_id": 7, "timestamp": "1970-01-02", "rating": 2})
    rows = read("\n".join(map(json.dumps, lines)), "rows.jsonl").rows.fetchall()
    assert rows[-2:] == [(str(10**22 + 1), "007", 5, None), ("NA", "7", 86_400, 2)]


def test_whole_number_ids_saved_as_floats_are_the_same_ids(read):
    assert read(HEADER + "7.0,1.0,5,5\n8.0,1.5,5,5\n").rows.fetchall()[0][:2] == ("7", "1.0")


@pytest.mark.parametrize(
    ("delimiter", "prices"),
    [(",", ['"$1,250.00"', "USD 3.5"]), (";", ["1.250,00 €", "3,5"]), ("\t", ["1 250", "3.50"])],
)
def test_prices_and_titles(read, delimiter, prices):
    lines = [("item_id", "title", "price"), ("NA", '"""Big"", a\tb;\r\n茶"', prices[0])]
    lines += [("é", '12" pan', prices[1]), ("free", "NA", "n/a")]
    items = read(items="\n".join(map(delimiter.join, lines))).items
    assert items.select("title, price").fetchall() == [
        ('"Big", a\tb;\n茶', 1250),
        ('12" pan', 3.5),
        ("NA", None),
    ]


@pytest.mark.parametrize(("name", "options"), [("a.item", {}), ("a.tsv", {"quoted": False})])
def test_an_open_quote_swallows_no_row_of_a_file_that_never_quotes(read, name, options):
    items = 'item_id:token\ttitle:token_seq\nNA\t"Open\né\tPan, 12"\n'
    titles = read(items=items, items_name=name, **options).items.select("title").fetchall()
    assert titles == [('"Open',), ('Pan, 12"',)]


@pytest.mark.parametrize(
    "suffix",
    [
        "parquet",
        "jsonl",
        "json",
        "tsv",
        "csv.gz",
        "feather",
        "xlsx",
        "csv.zip",
        "tsv.bz2",
        "csv.xz",
    ],
)
def test_every_format_gives_the_same_prepared_files(tmp_path, suffix):
    settings = write_pair(tmp_path)
    expected = contents(split(settings))
    rows, items = generate_domain("games", 2)
    rows["timestamp"] = pd.to_datetime(rows.timestamp, unit="s", utc=True).dt.tz_convert("-05:00")
    if suffix in ("parquet", "jsonl", "feather"):
        items["category"] = [[name] for name in items.category]
    odd = 'it\'s "a"/b; --'
    for role, table in (("interactions", rows.rename(columns={"user_id": odd})), ("items", items)):
        path = settings["target_domain"][role] = tmp_path / f"o'{role}[1].{suffix}"
        (tmp_path / f"o'{role}1.{suffix}").write_text("what the name matches as a pattern")
        if suffix == "parquet":
            table.to_parquet(path)
        elif suffix == "feather":
            table.to_feather(path)
        elif suffix == "xlsx":
            zoned = table.select_dtypes("datetimetz")
            table.assign(**{name: zoned[name].dt.tz_convert(None) for name in zoned}).to_excel(path)
        elif "json" in suffix:
            table.to_json(path, orient="records", lines=suffix == "jsonl", date_format="iso")
        else:
            table.to_csv(path, sep="\t" if "tsv" in suffix else ",", index=False)
    settings["target_domain"]["columns"] = {"user_id": odd}
    assert contents(split(settings)) == expected


def test_one_file_with_a_domain_column_keeps_equal_item_ids_apart(tmp_path):
    pair = {"books": generate_domain("books", 1), "games": generate_domain("games", 2)}
    for table in (*pair["books"], *pair["games"]):
        table["item_id"] = table.item_id.str[1:]
    settings = write_pair(tmp_path, **pair)
    expected = contents(split(settings))
    everything = pd.concat(r.merge(i).assign(Shop=name.title()) for name, (r, i) in pair.items())
    everything.rename(columns={"item_id": "SKU", "title": "Name"}).to_csv(tmp_path / "all.csv")
    for role, name in (("source_domain", "books"), ("target_domain", "games")):
        settings[role] |= dict.fromkeys(["interactions", "items"], tmp_path / "all.csv") | {
            "where": {"shop": name},
            "columns": {"item_id": "sku"},
            "item_columns": {"title": "name"},
        }
    assert contents(split(settings)) == expected
    with pytest.raises(InputError, match=r"has shop 'toys'\. That column holds .*Games"):
        split(settings, {"target_domain.where.shop": "toys"})
