import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_prep.errors import InputError
from dataset_prep.personas.database import build_database, describe_items, missing_evidence
from dataset_prep.personas.levels import tertile_levels

quickly = settings(max_examples=60, derandomize=True, deadline=None)


def levels(values, **more):
    return tertile_levels(pd.Series(values, dtype=float), **more).tolist()


@quickly
@given(st.lists(st.integers(-500, 500), min_size=2, max_size=40, unique=True))
def test_untied_values_follow_equation_1(values):
    low, high = np.quantile(values, [1 / 3, 2 / 3]).round(6)
    assert levels(values) == [1 if x < low else 2 if x < high else 3 for x in values]


@quickly
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 4)), min_size=1, max_size=40))
def test_groups_are_independent_and_levels_follow_order(entries):
    table = pd.DataFrame(entries, columns=["group", "value"])
    table["level"] = tertile_levels(table.value, table.group)
    for _, group in table.groupby("group"):
        assert group.level.tolist() == levels(group.value)
        assert group.sort_values("value").level.is_monotonic_increasing
        assert (group.groupby("value")["level"].nunique() == 1).all()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 1, 1, 1, 1, 1, 1, 1, 2, 9], [1] * 8 + [3, 3]),
        ([1, 2, 3, 3, 3, 3, 3, 3, 3, 3], [1, 1] + [3] * 8),
        ([1, 2, 2, 2, 2, 2, 2, 2, 2, 3], [1] + [2] * 8 + [3]),
        ([1, 1, 1, 1, 2, 2, 5], [1, 1, 1, 1, 3, 3, 3]),
        ([7, 7, 7], [2, 2, 2]),
        ([7], [2]),
    ],
)
def test_ties_at_an_end_get_its_level_and_others_that_of_their_middle_rank(values, expected):
    assert levels(values) == expected


def test_a_missing_value_has_no_level():
    np.testing.assert_equal(levels([3, None, 1, 2]), [3, np.nan, 1, 2])


def test_thresholds_come_from_the_reference_alone():
    reference = pd.Series([True] * 4 + [False] * 5)
    assert levels([10, 20, 30, 40, 0, 0, 0, 25, 99], reference=reference) == [
        1,
        2,
        3,
        3,
        1,
        1,
        1,
        2,
        3,
    ]


def shop():
    items = pd.DataFrame(
        {
            "category": ["tea", "tea", "tea", "pots", "pots", None, "tea"],
            "price": [1, 2, 3, None, None, 5, 1000],
            "train_rating": [5, 4, 3, 2, 4, 1, None],
            "train_count": [1, 2, 3, 2, 1, 1, None],
            "average_rating": [1, 2, 3, 4, 5, 1, 1],
            "rating_number": np.nan,
        },
        index=["t1", "t2", "t3", "p1", "p2", "x", "unsold"],
    )
    histories = {"ann": ["t1", "t2", "t3", "p1"], "bo": ["t2", "t3"], "cy": ["t3"], "di": ["x"]}
    histories["ed"] = ["p1", "p2"]
    rows = [(user, item, True) for user, history in histories.items() for item in history]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "learnt"]), items


def test_database_matches_a_hand_worked_case():
    rows, items = shop()
    database = build_database(rows, describe_items(items, rows, "shop", "training"))
    # Tea's price bins are 1, 2, 3, so Eq. 2 gives ann 2, bo 2.5 and cy 3. Its ratings run the
    # other way. In pots, ann has the less liked, more popular item, and ed has both.
    assert database["ann"] == {
        "price": {"tea": "Low"},
        "quality": {"pots": "Low", "tea": "High"},
        "popularity": {"pots": "High", "tea": "Low"},
        "familiarity": {"pots": "Low", "tea": "High"},
        "diversity": "High",
    }
    assert database["bo"]["price"] == {"tea": "Middle"}
    assert database["cy"]["price"] == {"tea": "High"}
    assert database["cy"]["familiarity"] == {"tea": "Low"}
    assert "price" not in database["ed"]
    assert database["di"] == {}


def test_without_categories_the_domain_is_one_and_the_run_says_so():
    rows, items = shop()
    described = describe_items(items.assign(category=None, price=np.nan), rows, "shop", "training")
    assert build_database(rows, described)["ann"]["familiarity"] == {"shop": "High"}
    assert missing_evidence(described, "shop") == [
        "no categories, so the domain is one category",
        "no prices, so the price persona is masked",
    ]


def test_catalogue_ratings_serve_only_a_table_without_ratings_or_on_request():
    rows, items = shop()
    assert describe_items(items, rows, "shop", "training").quality["t1"] == 5
    unrated = items.assign(train_rating=np.nan)
    assert describe_items(unrated, rows, "shop", "training").quality["t1"] == 1
    assert (
        describe_items(items.assign(rating_number=7), rows, "shop", "catalogue").quality["t1"] == 1
    )
    with pytest.raises(InputError, match="no rating_number"):
        describe_items(items, rows, "shop", "catalogue")
