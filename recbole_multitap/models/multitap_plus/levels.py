"""The paper's levels (Eq. 1-8) at any moment, and how an item matches a user's."""

import numpy as np
import pandas as pd
from scipy import sparse

from dataset_prep.personas.database import (
    CATEGORY_CRITERIA,
    ITEM_CRITERIA,
    build_database,
    category_levels,
    category_scores,
    describe_items,
    diversity_levels,
)
from dataset_prep.personas.template import write_personas
from recbole_multitap.data.dataset import Domain


class Levels:
    """The thresholds that a domain's users set, by which any history gets its levels.

    Attributes:
        items: By number, with their bins. One with no interaction has a price level only.
    """

    def __init__(self, domain: Domain) -> None:
        interactions = _named(domain.interactions)
        ratings = interactions.groupby("item_id").rating
        items = domain.items.reset_index(drop=True)
        items = items.assign(train_rating=ratings.mean().round(9), train_count=ratings.size())
        items = describe_items(items, interactions, domain.name, "training", unseen=True)
        # A category of unseen items alone would set its own thresholds.
        seen = items.category.where(items.category.isin(items.category[items.is_seen].unique()))
        self._category, self._names = pd.factorize(seen, sort=True)
        bins = {f"{name}_bin": items[f"{name}_bin"].where(seen.notna()) for name in ITEM_CRITERIA}
        self.items = items.assign(**bins)
        self._numbered = self.items.assign(category=np.where(seen.isna(), np.nan, self._category))
        scores = category_scores(interactions, self._numbered)
        levels = category_levels(scores)
        categories = scores.category.to_numpy(int)
        self._bounds = {
            name: _bounds(scores[name], levels[name], categories, len(self._names))
            for name in CATEGORY_CRITERIA
        }
        breadth = scores.groupby("user_id").size()
        self._bounds["diversity"] = _bounds(breadth, diversity_levels(levels), 0 * breadth, 1)

    def by_category(self, interactions: pd.DataFrame) -> pd.DataFrame:
        """A row for each `user_id` and `category` of `interactions`, with its four levels."""
        scores = category_scores(_named(interactions), self._numbered)
        categories = scores.category.to_numpy(int)
        levels = {name: self._level(name, scores[name], categories) for name in CATEGORY_CRITERIA}
        return scores.assign(category=categories, **levels)

    def _level(self, criterion: str, scores: pd.Series, categories: np.ndarray | int) -> pd.Series:
        top_of_low, bottom_of_high = self._bounds[criterion][:, categories]
        return (2 - (scores <= top_of_low) + (scores >= bottom_of_high)).where(scores.notna())

    def overall(self, by_category: pd.DataFrame, n_users: int) -> pd.DataFrame:
        """[n_users, criteria]: each user's mean level from -1 to 1, or 0 with no evidence."""
        users = by_category.groupby("user_id")
        levels = users[list(CATEGORY_CRITERIA)].mean()
        levels = levels.assign(diversity=self._level("diversity", users.size(), 0))
        return (levels.reindex(range(n_users)) - 2).fillna(0)

    def user_slots(self, by_category: pd.DataFrame, criterion: str, n: int) -> sparse.csr_array:
        """[n users, slots], with a slot for each level of each category."""
        known = by_category.dropna(subset=criterion)
        slots = 3 * known.category.to_numpy() + known[criterion].to_numpy(int) - 1
        entries = (np.ones(len(slots), "f4"), (known.user_id.to_numpy(), slots))
        return sparse.csr_array(entries, (n, 3 * len(self._names)))

    def item_slots(self, criterion: str) -> sparse.csr_array:
        """[n_items, slots]. Its product with `user_slots` is the match."""
        if criterion in ITEM_CRITERIA:
            # 1 for the user's own level, 0 for the next one and -1 for the far one.
            match = 1 - abs(self.items[[f"{criterion}_bin"]].to_numpy(float) - [1, 2, 3])
        else:
            match = np.where(self._category[:, None] >= 0, [1.0, 2, 3], np.nan)
        item, level = np.nonzero(~np.isnan(match))
        entries = (match[item, level], (item, 3 * self._category[item] + level))
        return sparse.csr_array(entries, (len(self.items), 3 * len(self._names)))

    def texts(self, interactions: pd.DataFrame, learnt: np.ndarray) -> pd.DataFrame:
        """For `explain`, each user's levels in the template's words. The model reads the levels.

        Args:
            interactions: Those of a `Query`, among whose users are all who set the thresholds.
            learnt: For each of its users, whether they do.
        """
        named = _named(interactions).assign(learnt=learnt[interactions["user"]])
        database = build_database(named, self.items)
        columns = {
            "levels": list(database.values()),
            "personas": list(map(write_personas, database.values())),
        }
        return pd.DataFrame(columns, index=list(database)).assign(writer="template")


def _named(interactions: pd.DataFrame) -> pd.DataFrame:
    return interactions.rename(columns={"user": "user_id", "item": "item_id"}).assign(learnt=True)


def _bounds(scores: pd.Series, levels: pd.Series, groups: np.ndarray, count: int) -> np.ndarray:
    """[2, count]: each group's greatest Low score and its least High one, or NaN."""
    low, high = (scores.where(levels == level).groupby(groups) for level in (1, 3))
    return np.stack([bound.reindex(range(count)) for bound in (low.max(), high.min())])
