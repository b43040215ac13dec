"""Atomic files: stock RecBole reads ours rightly, and we read other people's."""

import sys
from urllib.parse import unquote

import pandas as pd
import pytest
from data_support import as_tables, dropped, parts, split
from generated import generate_domain, write_pair

from dataset_prep.store.atomic import read_inter, write_atomic
from dataset_prep.store.prepared import read_interactions, read_items

AWKWARD_IDS = ["NA", "null", "None", "nan", "[PAD]", "007", "7", '"q', "a\tb", "%4EA", "9" * 20]
AWKWARD_TITLES = ['"Open quote', 'A 12" pan', "Tab\there", "Two\nlines", "日本語", "x" * 200_000]


@pytest.fixture
def awkward(tmp_path):
    pair = [generate_domain("books", 1), generate_domain("games", 2)]
    for rows, items in pair:
        rows["user_id"] = rows.user_id.replace(
            dict(zip(rows.user_id.unique(), AWKWARD_IDS, strict=False))
        )
        renamed = dict(zip(items.item_id, AWKWARD_IDS, strict=False))
        for table in (rows, items):
            table["item_id"] = table.item_id.replace(renamed)
        items.loc[: len(AWKWARD_TITLES) - 1, "title"] = AWKWARD_TITLES
    return split(write_pair(tmp_path, *pair))[1], pair[1][0]


def test_ids_and_titles_come_back_as_they_were(awkward):
    folder, rows = awkward
    assert set(parts(folder)) == set(zip(rows.user_id, rows.item_id, strict=True))
    assert list(read_items(folder).title[AWKWARD_IDS[:6]]) == AWKWARD_TITLES


@pytest.mark.filterwarnings("ignore")
def test_stock_recbole_loads_every_row_under_its_own_id(awkward, monkeypatch):
    from recbole.config import Config
    from recbole.data.dataset import Dataset

    class NumPy2Config(Config):
        def compatibility_settings(self):
            pass

    folder, _ = awkward
    # RecBole's Config reads the command line and overwrites this variable.
    monkeypatch.setattr(sys, "argv", ["test"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    options = {
        "data_path": str(folder.path.parent),
        "benchmark_filename": ["train", "valid", "test"],
        "load_col": {"inter": ["user_id", "item_id"], "item": ["item_id", "title"]},
        "use_gpu": False,
    }
    dataset = Dataset(NumPy2Config("BPR", folder.name, config_dict=options))

    def original(table, field):
        return [unquote(token) for token in dataset.id2token(field, table[field].to_numpy(int))]

    ours = read_interactions(folder)
    assert dataset.file_size_list == [360, 60, 120]
    for field in ("user_id", "item_id"):
        assert dataset.inter_feat[field].min() > 0
        assert original(dataset.inter_feat, field) == list(ours[field])
    items = dataset.item_feat[1:]
    titles = dict(zip(original(items, "item_id"), original(items, "title"), strict=True))
    assert dataset.item_num == 1 + ours.item_id.nunique()
    assert [titles[item] for item in AWKWARD_IDS[:4]] == [
        *AWKWARD_TITLES[:2],
        "Tab here",
        "Two lines",
    ]


def presplit(folder, name, **texts):
    block = {"dataset": name}
    for part, text in texts.items():
        path = folder / f"{name}.{part}.inter"
        path.write_text("user_id:token\titem_id:token\n" + text.replace(" ", "\t"))
        block["interactions" if part == "train" else f"{part}_interactions"] = str(path)
    return block


def test_presplit_files_keep_their_split_and_need_no_split_block(tmp_path):
    texts = {"train": "a z\nb 1\n", "valid": "a 1\na 2\na 3\nb 1\n", "test": "a 0\na 3\n"}
    _, target = split(
        {
            "source_domain": presplit(tmp_path, "books", **texts),
            "target_domain": presplit(tmp_path, "games", **texts),
            "data_path": tmp_path / "prepared",
        }
    )
    assert parts(target) == {
        **dict.fromkeys([("a", "z"), ("b", "1")], "train"),
        **dict.fromkeys([("a", "1"), ("a", "2"), ("a", "3")], "valid"),
        ("a", "0"): "test",
    }
    assert dropped(target) == {"repeats of a user's earlier event with the item": 2}


def test_only_the_domain_in_one_file_is_split_anew(tmp_path):
    settings = write_pair(tmp_path, as_tables([("a", item, item, 5) for item in range(5)]))
    settings["target_domain"] = presplit(tmp_path, "games", train="a 9", valid="a 8", test="a 7")
    books, games = split(settings, {"split.method": "per_user"})
    assert list(parts(books).values()) == ["train"] * 3 + ["valid", "test"]
    assert parts(games) == {("a", "9"): "train", ("a", "8"): "valid", ("a", "7"): "test"}


def test_our_own_files_read_back_to_the_same_split(tmp_path):
    first = split(write_pair(tmp_path))
    settings = {"data_path": tmp_path / "again"}
    for role, folder in zip(("source_domain", "target_domain"), first, strict=True):
        files = ("interactions", "valid_interactions", "test_interactions", "items")
        paths = (*folder.inter.values(), folder.item)
        settings[role] = {"dataset": folder.name, **dict(zip(files, paths, strict=True))}
    second = split(settings)
    assert read_interactions(second[1]).equals(read_interactions(first[1]))
    assert read_items(second[1]).equals(read_items(first[1]))


@pytest.mark.parametrize("count", [0, 3])
def test_numbers_come_back_exactly(tmp_path, count):
    rows = pd.DataFrame({"user_id": ["a", "b", "c"], "item_id": "1"}, dtype="string").assign(
        timestamp=[1688256000.1234567, 253_370_764_799, None], rating=[0.1 + 0.2, None, 5]
    )[:count]
    write_atomic(tmp_path / "a.inter", rows)
    pd.testing.assert_frame_equal(read_inter(tmp_path / "a.inter"), rows, check_exact=True)
