"""Ids that are spelt two ways, placeholder users, and ids from lists or from Python."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from data_support import contents, dropped, split, users
from generated import generate_domain, write_pair

from dataset_prep.errors import InputError
from dataset_prep.sources.ids import normalise_ids, read_id_list
from dataset_prep.store.prepared import read_items

RESPELT = {
    "padding": lambda ids: ids.str.replace("u0", "u"),
    "case": lambda ids: ids.str.upper(),
    "some": lambda ids: ids.str.replace("u00", "u0"),
}


@pytest.mark.parametrize("respell", RESPELT.values(), ids=RESPELT)
def test_users_spelt_two_ways_stop_until_the_setting_decides(tmp_path, respell):
    expected = contents(split(write_pair(tmp_path)))
    rows, items = generate_domain("books", 1)
    settings = write_pair(tmp_path, (rows.assign(user_id=respell(rows.user_id)), items))
    with pytest.raises(InputError, match=r"of books and 'u000' of games look like one user"):
        split(settings)
    assert contents(split(settings, {"id_matching": "loose"})) == expected


@pytest.mark.parametrize(
    ("domain", "column", "message"),
    [
        ("books", "user_id", "'U000' of books and 'u000' of games.* 60 more ids"),
        ("games", "user_id", "'u000' of books and 'U000' of games.* 60 more ids"),
        ("games", "item_id", "covers 45 of the 90 items.*'g000' for 'G000'"),
    ],
)
def test_a_log_that_changes_its_spelling_midway(tmp_path, domain, column, message):
    rows, items = generate_domain(domain, 1)
    later = rows.assign(**{column: rows[column].str.upper()})
    settings = write_pair(tmp_path, **{domain: (pd.concat([rows, later]), items)})
    with pytest.raises(InputError, match=message):
        split(settings)
    counts = split(settings, {"id_matching": "loose"})[1].record("split")["counts"]
    assert (counts["users"], counts["items"]) == (60, 45)


def test_exact_keeps_them_apart_and_a_rare_likeness_only_warns(tmp_path, caplog):
    rows, items = generate_domain("books", 1)
    settings = write_pair(tmp_path, (rows.assign(user_id=RESPELT["some"](rows.user_id)), items))
    assert split(settings, {"id_matching": "exact"})[1].record("split")["counts"]["users"] == 50
    assert "WARNING" not in caplog.text
    settings = write_pair(tmp_path, (rows.replace("u007", "U007"), items))
    assert split(settings)[1].record("split")["counts"]["users"] == 59
    assert "'U007' of books and 'u007'" in caplog.text


def test_an_item_table_spelt_another_way(tmp_path):
    expected = contents(split(write_pair(tmp_path)))
    rows, items = generate_domain("games", 2)
    items.loc[2:, "item_id"] = items.item_id.str.upper()
    settings = write_pair(tmp_path, games=(rows, items))
    with pytest.raises(InputError, match=r"covers 2 of the 45 items.*'G002' for 'g002'"):
        split(settings)
    assert contents(split(settings, {"id_matching": "loose"})) == expected


def test_joined_users_still_describe_the_items_of_their_own_log(tmp_path):
    rows, items = generate_domain("books", 1)
    settings = write_pair(
        tmp_path, (rows.merge(items).assign(user_id=lambda t: t.user_id.str.upper()), None)
    )
    settings["source_domain"]["items"] = settings["source_domain"]["interactions"]
    books, _ = split(settings, {"id_matching": "loose"})
    assert read_items(books).title.to_dict() == items.set_index("item_id").title.to_dict()


def test_an_item_table_that_covers_little_or_nothing(tmp_path, caplog):
    rows, items = generate_domain("games", 2)
    split(write_pair(tmp_path, games=(rows, items.head(2))))
    assert "covers 2 of the 45 items of games. The others, such as 'g002'" in caplog.text
    with pytest.raises(InputError, match=r"lists none of the items.*'g000'"):
        split(write_pair(tmp_path, games=(rows, items.assign(item_id="x" + items.item_id))))


def with_user(tmp_path, name, events):
    rows, items = generate_domain("games", 2)
    rows = pd.concat([rows, rows.head(events).assign(user_id=name)])
    return write_pair(tmp_path, games=(rows, items))


@pytest.mark.parametrize(
    ("name", "events"),
    [("NULL", 540), ("Guest", 25), ("0", 50), ("guest@shop.example", 50), ("C1", 100)],
)
def test_a_placeholder_is_not_trained_on_as_one_person(tmp_path, name, events):
    settings = with_user(tmp_path, name, events)
    with pytest.raises(InputError, match=rf"{events} of all.*placeholder_users: \['{name}'\]"):
        split(settings)
    # YAML reads an unquoted NULL as None.
    listed = [None, "guest", 0, "C1", "guest@shop.example"]
    _, games = split(settings, {"target_domain.placeholder_users": listed})
    assert dropped(games) == {"placeholder users": events}
    assert name in users(split(settings, {"target_domain.placeholder_users": []})[1])


@pytest.mark.parametrize(("name", "events"), [("NULL", 9), ("0", 15), ("keen", 80)])
def test_an_ordinary_share_is_a_person(tmp_path, name, events):
    assert name in users(split(with_user(tmp_path, name, events))[1])


def test_a_placeholder_item_gets_a_warning_whose_cure_works(tmp_path, caplog):
    rows, items = generate_domain("games", 2)
    rows = pd.concat([rows, rows.head(20).assign(item_id="NULL")])
    settings = write_pair(tmp_path, games=(rows, items))
    assert "NULL" in read_items(split(settings)[1]).index
    assert "where: {item_id: '!= NULL'}" in caplog.text
    _, games = split(settings, {"target_domain.where": {"item_id": "!= NULL"}})
    assert "NULL" not in read_items(games).index


LISTS = {
    "plain.txt": b"007\n NA \r\n\n8",
    "quoted.csv": b'\xef\xbb\xbf"007"\nNA\n8\n',
    "headed.csv": b'Recalls\n\nReason;Item ID\na;"007"\nb;NA\nc\nd;8\n',
    "alias.csv": b"SKU,Reason\n007,a\nNA,b\n8,c\n",
    "alias alone.csv": b"SKU\n007\nNA\n8\n",
    "excel.txt": "item_id\tWhy\n007\té\nNA\t\n8\t\n".encode("utf-16"),
    "floats.gz": gzip.compress(b"item_id\n007\nNA\n8.0\n"),
    "array.json": b'["007", "NA", null, 8]',
    "any name.parquet": pd.DataFrame({"x": ["007", "NA", "8"]}).to_parquet(),
}


@pytest.mark.parametrize("name", LISTS)
def test_a_list_of_ids_in_any_format(tmp_path, name):
    (tmp_path / name).write_bytes(LISTS[name])
    assert read_id_list(tmp_path / name, "item_id", ["sku"]) == ["007", "NA", "8"]


@pytest.mark.parametrize("header", [True, False])
def test_a_list_in_a_workbook(tmp_path, header):
    pd.DataFrame({"User ID": [7, 8]}).to_excel(tmp_path / "a.xlsx", header=header, index=False)
    assert read_id_list(tmp_path / "a.xlsx", "user_id") == ["7", "8"]


@pytest.mark.parametrize(
    ("text", "ids"),
    [("", []), ("user_id\n", []), ("a|1\na|2\n", ["a|1", "a|2"]), ('"a,b"\nc;d\n', ["a,b", "c;d"])],
)
def test_odd_lists(tmp_path, text, ids):
    (tmp_path / "ids").write_text(text)
    assert read_id_list(tmp_path / "ids", "user_id") == ids


@pytest.mark.parametrize("mark", ",;\t")
def test_a_list_with_no_column_of_ids_is_refused(tmp_path, mark):
    (tmp_path / "block.csv").write_text(f"SKU{mark}Reason\ng3{mark}recalled\n")
    with pytest.raises(InputError, match="several columns, and none is headed item_id"):
        read_id_list(tmp_path / "block.csv", "item_id")


@pytest.mark.parametrize(
    "given",
    [12, 12.0, " 12 ", "12.0", b"12", np.int8(12), np.float32(12), np.array(12), {12}],
    ids=repr,
)
def test_one_id_from_python(given):
    assert normalise_ids(given) == ["12"]


def test_many_ids_from_python():
    assert normalise_ids(pd.Series([1.0, 2.5])) == ["1", "2.5"]
    assert normalise_ids(iter([np.int64(1), "007", 10**22])) == ["1", "007", str(10**22)]
    assert normalise_ids([1.0, 2.0], pd.Index(["1.0", "1.5"])) == ["1.0", "2"]
    assert normalise_ids([7, "AB", 9], ["007", "ab"]) == ["7", "AB", "9"]
    assert normalise_ids([7, "AB", 9], ["007", "ab"], "loose") == ["007", "ab", "9"]


@pytest.mark.parametrize("given", [[None], [np.nan], [pd.NA], " ", 1e17, [[1]], pd.DataFrame()])
def test_what_is_no_id_is_refused(given):
    with pytest.raises(InputError):
        normalise_ids(given)


@pytest.mark.parametrize("module", ["sources.ids", "sources.inputs", "store.ownership"])
def test_what_commands_import_as_they_start_loads_no_table_library(module):
    loaded = "{'pandas', 'duckdb', 'pyarrow'} & set(sys.modules)"
    check = f"import sys, dataset_prep.{module}; print({loaded})"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def test_ids_that_were_written_as_floats_with_an_exponent(tmp_path):
    (tmp_path / "ids").write_text("1.2345678E7\n1e+05\n7.000000000000000000e+00\n12E7\n1e5\n")
    assert read_id_list(tmp_path / "ids", "user_id") == ["12345678", "100000", "7", "12E7", "1e5"]
