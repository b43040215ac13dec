"""The realistic protocol: who is learnt from, the candidates, and what a test event reaches."""

import logging

import pandas as pd
import pytest
from data_support import as_tables, dropped, parts, split, users
from generated import CUTOFF_SECONDS as CUT
from generated import DAY, generate_domain, write_pair

from dataset_prep.store.prepared import (
    read_interactions,
    read_items,
    read_other_interactions,
    read_training_interactions,
)

BOOKS = [("ann", "b1", CUT - 5, 3), ("reader", "b2", CUT - 5, 3)]
GAMES = [
    ("ann", "old", CUT - 9, 5),
    ("ann", "retired", CUT - 8, 5),
    ("ann", "hit", CUT + 1, 5),
    ("ann", "unforeseen", CUT + 2, 5),
    ("gamer", "hit", CUT - 1, 5),
    ("gamer", "old", CUT + 3, 5),
    ("reader", "hit", CUT + 4, 5),
]
CATALOGUE = pd.DataFrame(
    [
        ("old", CUT + DAY, None),
        ("retired", None, CUT),
        ("hit", None, CUT + 2),
        ("unforeseen", None, None),
        ("launched", CUT, None),
        ("announced", CUT + DAY, None),
        ("unsold", None, None),
    ],
    columns=["item_id", "available_from", "available_until"],
)


@pytest.fixture
def shop(tmp_path):
    return write_pair(tmp_path, as_tables(BOOKS), (as_tables(GAMES)[0], CATALOGUE))


def candidates(folder):
    return set(read_items(folder).query("candidate").index)


def test_models_learn_from_everyone_and_overlapping_users_are_evaluated(shop):
    books, games = split(shop)
    assert users(books) == {"ann", "reader"}
    assert parts(games) == {
        ("ann", "old"): "train",
        ("ann", "retired"): "train",
        ("gamer", "hit"): "train",
        ("ann", "hit"): "valid",
        ("ann", "unforeseen"): "test",
    }
    assert read_other_interactions(games)[["user_id", "part"]].values.tolist() == [
        ["gamer", "test"],
        ["reader", "test"],
    ]
    counts = games.record("split")["counts"]
    assert counts == {"users": 1, "items": 4, "train": 2, "valid": 1, "test": 1}
    assert dropped(games) == {}


@pytest.mark.parametrize(
    ("change", "train_on_all", "expected"),
    [
        ({}, False, {"old", "hit", "launched"}),
        ({}, True, {"old", "launched", "unforeseen", "unsold"}),
        ({"split.other_users": False}, False, {"old", "hit", "launched"}),
        ({"split.method": "per_user"}, False, {"old", "retired", "hit"}),
        ({"split.protocol": "paper"}, False, {"old", "retired", "hit", "unforeseen"}),
    ],
)
def test_candidates(shop, change, train_on_all, expected):
    assert candidates(split(shop, change, train_on_all=train_on_all)[1]) == expected


def test_users_who_are_not_kept_are_counted(shop):
    _, games = split(shop, {"split.other_users": False})
    assert dropped(games) == {"users without training rows in both domains": 3}


def test_a_joint_item_table_offers_no_book_among_the_games(tmp_path):
    (books, book_items), (games, game_items) = (generate_domain(n, 1) for n in ("books", "games"))
    for rows in (books, games):
        rows.loc[0, "item_id"] = "voucher"
    joint = pd.concat([book_items, game_items]).assign(available_from=CUT - DAY)
    settings = write_pair(tmp_path, (books, joint), (games, joint))
    assert candidates(split(settings, train_on_all=True)[1]) == set(games.item_id)


@pytest.mark.parametrize("method", ["cutoff", "per_user"])
@pytest.mark.parametrize("is_own_item_table", [False, True])
def test_new_test_items_change_no_training_file_and_no_candidate(
    tmp_path, method, is_own_item_table
):
    def prepare(name, rows, items):
        settings = write_pair(tmp_path / name, games=(rows, items)) | {"split.method": method}
        if is_own_item_table:
            settings["target_domain"]["items"] = settings["target_domain"]["interactions"]
        return split(settings)[1]

    rows, items = generate_domain("games", 2, users=80, items=150)
    rows["price"] = rows.rating
    first = prepare("first", rows, items)
    held_out = pd.concat([read_interactions(first), read_other_interactions(first)])
    tested = held_out.query("part == 'test'")
    is_tested = (rows.user_id + rows.item_id).isin(tested.user_id + tested.item_id)
    rows.loc[is_tested, "item_id"] = "new" + rows.item_id
    new_items = items.assign(item_id="new" + items.item_id)
    second = prepare("second", rows, pd.concat([items, new_items]))

    assert first.inter["test"].read_bytes() != second.inter["test"].read_bytes()
    for part in ("train", "valid"):
        assert first.inter[part].read_bytes() == second.inter[part].read_bytes()
    assert first.item.read_bytes() == second.item.read_bytes()
    pd.testing.assert_frame_equal(*(read_items(f).query("candidate") for f in (first, second)))


def test_ties_in_time_favour_no_item_ids(tmp_path):
    rows = as_tables([(f"u{u}", f"i{i}", CUT, 5) for u in range(200) for i in range(5)])
    _, games = split(write_pair(tmp_path, rows, rows), {"split.method": "per_user"})
    tested = read_interactions(games).query("part == 'test'").item_id.value_counts()
    assert len(tested) == 5 and tested.min() > 20


def test_milliseconds_order_a_users_events(tmp_path):
    rows = as_tables([(f"u{u}", f"i{i}", CUT * 1000 + i, 5) for u in range(20) for i in range(5)])
    _, games = split(write_pair(tmp_path, rows, rows), {"split.method": "per_user"})
    tested = read_interactions(games).query("part == 'test'")
    assert set(zip(tested.item_id, tested.timestamp, strict=True)) == {("i4", CUT + 0.004)}


@pytest.mark.parametrize("protocol", ["realistic", "paper"])
def test_low_rated_events_stay_their_users_own(tmp_path, protocol):
    settings = write_pair(tmp_path) | {"split.min_rating": 3, "split.protocol": protocol}
    low = generate_domain("games", 2)[0].query("rating < 3")
    _, games = split(settings, {"split.hidden_users": 0.25})
    others = read_other_interactions(games)
    found = others[others.part.str.startswith("low_rated")]
    assert {(row.user_id, row.item_id): row.part for row in found.itertuples()} == {
        (row.user_id, row.item_id): "low_rated_early" if row.timestamp < CUT else "low_rated_late"
        for row in low.itertuples()
    }
    assert found.hidden.any() and (others.groupby("user_id").hidden.nunique() == 1).all()
    assert read_training_interactions(games).rating.min() == 3

    _, refit = split(settings, train_on_all=True)
    assert read_other_interactions(refit).part.value_counts()["low_rated_early"] == len(low)

    _, sample = split(settings, {"split.sample_users": 5, "split.other_users": False})
    assert set(read_other_interactions(sample).user_id) == users(sample) & set(low.user_id)


def test_conflicting_item_rows_keep_each_columns_commonest_value(tmp_path):
    listed = [
        *[("old", "Chess", None), ("old", "Chess", 11), ("old", "?", 0), ("old", "Chess set", 11)],
        *[("hit", "?", 0), ("hit", "Go", 30)],
        *[("retired", None, 5), ("retired", None, 5), ("retired", "Ludo", None)],
    ]
    items = pd.DataFrame(listed, columns=["item_id", "title", "price"])
    _, games = split(write_pair(tmp_path, as_tables(BOOKS), (as_tables(GAMES)[0], items)))
    kept = read_items(games).loc[["old", "hit", "retired"], ["title", "price"]]
    assert kept.values.tolist() == [["Chess", 11], ["Go", 30], ["Ludo", 5]]


def test_each_domains_time_span_is_reported_fresh_or_not(shop, caplog):
    with caplog.at_level(logging.INFO, "multitap"):
        split(shop)
        split(shop)
    assert caplog.text.count("from 2019-12-31 to 2019-12-31") == 2
    assert caplog.text.count("from 2019-12-31 to 2020-01-01") == 2
