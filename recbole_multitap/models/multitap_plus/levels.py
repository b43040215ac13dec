"""The paper's levels (Eq. 1-8) at any moment, and how an item matches a user's."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from dataset_prep.personas.database import (
    CATEGORY_CRITERIA,
    ITEM_CRITERIA,
    UserLevels,
    describe_items,
)
from dataset_prep.personas.levels import LEVEL_NAMES, tertile_levels
from recbole_multitap.data.dataset import Domain


@dataclass(frozen=True)
class ByCategory:
    """An entry for each user and category, in that order, with its `values` by criterion."""

    users: np.ndarray
    categories: np.ndarray
    values: Mapping[str, np.ndarray]


class Levels:
    """The thresholds that a domain's users set, by which any history gets its levels.

    Attributes:
        items: By number, with their bins. One with no interaction has a price level only.
    """

    def __init__(self, domain: Domain) -> None:
        ratings = domain.interactions.groupby("item").rating
        items = domain.items.reset_index(drop=True)
        items = items.assign(train_rating=ratings.mean().round(9), train_count=ratings.size())
        sold = pd.DataFrame({"item_id": np.flatnonzero(domain.popularity)})
        items = describe_items(items, sold, domain.name, "training", unseen=True)
        # A category of unseen items alone would set its own thresholds.
        seen = items.category.where(items.category.isin(items.category[items.is_seen].unique()))
        self._category, self._names = pd.factorize(seen, sort=True)
        bins = {f"{name}_bin": items[f"{name}_bin"].where(seen.notna()) for name in ITEM_CRITERIA}
        self.items = items.assign(**bins)
        self._bins = {name: bins[f"{name}_bin"].to_numpy(float) for name in ITEM_CRITERIA}
        scores = self._scores(domain.interactions)
        self._bounds = {
            name: _bounds(values, scores.categories, len(self._names))
            for name, values in scores.values.items()
        }
        breadth = np.unique(scores.users, return_counts=True)[1]
        self._bounds["diversity"] = _bounds(breadth, 0 * breadth, 1)

    def _scores(self, interactions: pd.DataFrame) -> ByCategory:
        """`category_scores` on numbers. A request cannot wait for pandas."""
        users, items = interactions["user"].to_numpy(np.int64), interactions["item"].to_numpy()
        has_category = self._category[items] >= 0
        users, items, count = users[has_category], items[has_category], max(len(self._names), 1)
        keys, entries = np.unique(users * count + self._category[items], return_inverse=True)
        scores = {
            name: _means(entries, bins[items], len(keys)) for name, bins in self._bins.items()
        }
        familiarity = np.bincount(entries, minlength=len(keys))
        return ByCategory(keys // count, keys % count, scores | {"familiarity": familiarity})

    def by_category(self, interactions: pd.DataFrame) -> ByCategory:
        """The four levels, or NaN, of each user and category of `interactions`."""
        found = self._scores(interactions)
        levels = {n: self._level(n, scores, found.categories) for n, scores in found.values.items()}
        return ByCategory(found.users, found.categories, levels)

    def _level(
        self, criterion: str, scores: np.ndarray, categories: np.ndarray | int
    ) -> np.ndarray:
        top_of_low, bottom_of_high = self._bounds[criterion][:, categories]
        levels = 2 - (scores <= top_of_low) + (scores >= bottom_of_high)
        return np.where(np.isnan(scores), np.nan, levels)

    def _diversity(self, levels: ByCategory, n_users: int) -> np.ndarray:
        breadth = np.bincount(levels.users, minlength=n_users)
        return self._level("diversity", np.where(breadth > 0, breadth, np.nan), 0)

    def overall(self, levels: ByCategory, n_users: int) -> dict[str, np.ndarray]:
        """By criterion, each user's mean level from -1 to 1, or 0 with no evidence."""
        means = {name: _means(levels.users, v, n_users) for name, v in levels.values.items()}
        means["diversity"] = self._diversity(levels, n_users)
        return {name: np.nan_to_num(values - 2) for name, values in means.items()}

    def user_slots(self, levels: ByCategory, criterion: str, n: int) -> sparse.csr_array:
        """[n users, slots], with a slot for each level of each category."""
        is_known = ~np.isnan(levels.values[criterion])
        slots = (3 * levels.categories + levels.values[criterion] - 1)[is_known].astype(int)
        starts = levels.users[is_known].searchsorted(np.arange(n + 1))
        return sparse.csr_array(
            (np.ones(len(slots), "f4"), slots, starts), (n, 3 * len(self._names))
        )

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

    def entries(self, interactions: pd.DataFrame) -> dict[int, UserLevels]:
        """Eq. 8 for each user of `interactions`, by the levels that the model reads."""
        levels, users = self.by_category(interactions), np.unique(interactions["user"]).tolist()
        entries: dict[int, UserLevels] = {user: defaultdict(dict) for user in users}
        for name in CATEGORY_CRITERIA:
            for user, category, level in zip(
                levels.users, self._names[levels.categories], levels.values[name], strict=True
            ):
                if level in LEVEL_NAMES:
                    entries[user][name][category] = LEVEL_NAMES[level]
        for user, level in enumerate(self._diversity(levels, 0)):
            if level in LEVEL_NAMES:
                entries[user]["diversity"] = LEVEL_NAMES[level]
        return {user: dict(entry) for user, entry in entries.items()}


def _means(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """[count]: each group's mean of its `values` that are not NaN, or else NaN."""
    known = np.bincount(groups, ~np.isnan(values), count)
    return np.bincount(groups, np.nan_to_num(values), count) / np.where(known > 0, known, np.nan)


def _bounds(scores: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """[2, count]: each group's greatest Low score and its least High one, or NaN."""
    values = pd.Series(scores)
    levels = tertile_levels(values, pd.Series(groups))
    low, high = (values.where(levels == level).groupby(groups) for level in (1, 3))
    return np.stack([bound.reindex(range(count)) for bound in (low.max(), high.min())])
