"""The user persona database (Eq. 1-2 and 4-8), from training rows alone."""

from collections import defaultdict
from typing import Any

import pandas as pd

from dataset_prep.errors import InputError
from dataset_prep.personas.levels import LEVEL_NAMES, tertile_levels

ITEM_CRITERIA = ("price", "quality", "popularity")
CATEGORY_CRITERIA = (*ITEM_CRITERIA, "familiarity")
CRITERIA = (*CATEGORY_CRITERIA, "diversity")

# One user's entry of Eq. 8: {category: level} for four criteria, and one level for diversity.
UserLevels = dict[str, Any]


def describe_items(
    items: pd.DataFrame, rows: pd.DataFrame, domain: str, statistics: str, *, unseen: bool = False
) -> pd.DataFrame:
    """The items of the training `rows`, with each item criterion's value and bin (Eq. 1).
    `unseen` adds the other items, placed by the same thresholds."""
    items = items.assign(is_seen=items.index.isin(rows.item_id))
    items = items if unseen else items[items.is_seen]
    if statistics == "catalogue":
        for column in ("average_rating", "rating_number"):
            if items[column].isna().all():
                raise InputError(
                    f"The items of {domain} have no {column}. Add that column, or set "
                    "persona.item_statistics to training."
                )
        quality, popularity = items.average_rating, items.rating_number
    else:
        has_ratings = items.train_rating.notna().any()
        quality = items.train_rating if has_ratings else items.average_rating
        popularity = items.train_count
    category = items.category if items.category[items.is_seen].notna().any() else domain
    items = items.assign(quality=quality, popularity=popularity, category=category)
    return items.assign(
        **{
            f"{name}_bin": tertile_levels(items[name], items.category, items.is_seen)
            for name in ITEM_CRITERIA
        }
    )


def category_scores(rows: pd.DataFrame, items: pd.DataFrame) -> pd.DataFrame:
    """A row for each user and category, with the four scores that belong to a category."""
    bins = [f"{name}_bin" for name in ITEM_CRITERIA]
    groups = rows.join(items[["category", *bins]], on="item_id").groupby(
        ["user_id", "category", "learnt"]
    )
    scores = groups[bins].mean().set_axis(ITEM_CRITERIA, axis=1)  # Eq. 2
    return scores.assign(familiarity=groups.size()).reset_index()  # Eq. 6


def category_levels(scores: pd.DataFrame) -> pd.DataFrame:
    """The result of `category_scores`, with a level in place of each score (Eq. 7)."""
    # Only those whom models learn from set the thresholds, so serving others moves nobody.
    return scores.assign(
        **{
            name: tertile_levels(scores[name], scores.category, scores.learnt)
            for name in CATEGORY_CRITERIA
        }
    )


def diversity_levels(by_category: pd.DataFrame) -> pd.Series:
    """Eq. 4-5 by user, from the result of `category_levels`."""
    breadth = by_category.groupby("user_id").learnt.agg(["size", "first"])
    return tertile_levels(breadth["size"], reference=breadth["first"])


def build_database(rows: pd.DataFrame, items: pd.DataFrame) -> dict[str, UserLevels]:
    """Eq. 8 for every user of `rows`. A criterion with no evidence is left out of the entry."""
    levels = category_levels(category_scores(rows, items))
    database: dict[str, UserLevels] = {
        user: defaultdict(dict) for user in sorted(rows.user_id.unique().tolist())
    }
    for name in CATEGORY_CRITERIA:
        known = levels[["user_id", "category", name]].dropna()
        for user, category, level in zip(*(known[c].tolist() for c in known), strict=True):
            database[user][name][category] = LEVEL_NAMES[level]
    for user, level in diversity_levels(levels).items():
        database[user]["diversity"] = LEVEL_NAMES[level]
    return {user: dict(entry) for user, entry in database.items()}


def missing_evidence(items: pd.DataFrame, domain: str) -> list[str]:
    """What the data cannot say about its users, for the run to tell once."""
    notices = []
    if (items.category == domain).all():
        notices.append("no categories, so the domain is one category")
    for column, noun, effect in (
        ("category", "category", "level"),
        ("price", "price", "price level"),
        ("quality", "rating", "quality level"),
    ):
        missing = int(items[column].isna().sum())
        if missing == len(items):
            notices.append(f"no {noun}s, so the {column} persona is masked")
        elif missing:
            notices.append(
                f"{missing:,} of {len(items):,} items have no {noun} and give no {effect}"
            )
    if items.train_rating.isna().all() and items.quality.notna().any():
        notices.append("the rows have no ratings, so quality comes from the items' average_rating")
    return notices
