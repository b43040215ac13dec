"""The paper's levels (Eq. 1-8) at any moment, and how an item matches a user's."""

from dataclasses import dataclass
from typing import Self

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
from recbole_multitap.history import History


@dataclass(frozen=True)
class Levels:
    """Users and items go by their numbers. Items with no row yet have a price level only."""

    rows: pd.DataFrame
    items: pd.DataFrame
    by_category: pd.DataFrame
    n_people: int

    @classmethod
    def of(cls, history: History) -> Self:
        domain = history.domain
        rows = history.rows.rename(columns={"user": "user_id", "item": "item_id"})
        rows = rows.assign(learnt=rows.user_id < domain.n_users)
        ratings = rows[rows.learnt].groupby("item_id").rating
        items = domain.items.iloc[: domain.n_items].reset_index(drop=True)
        items = items.assign(train_rating=ratings.mean().round(9), train_count=ratings.size())
        items = describe_items(items, rows[rows.learnt], domain.name, "training", unseen=True)
        return cls(rows, items, category_levels(category_scores(rows, items)), len(domain.users))

    def matches(self) -> dict[str, tuple[sparse.csr_array, sparse.csr_array]]:
        """For each criterion, users [people, slots] and items [n_items, slots] whose product is
        the match. There is a slot for each level of each category."""
        category, names = pd.factorize(self.items.category)
        slots = 3 * len(names)
        matches = {}
        for criterion in CATEGORY_CRITERIA:
            known = self.by_category.dropna(subset=criterion)
            slot = 3 * names.get_indexer(known.category) + known[criterion].to_numpy(int) - 1
            users = sparse.csr_array(
                (np.ones(len(slot), "f4"), (known.user_id, slot)), (self.n_people, slots)
            )
            if criterion in ITEM_CRITERIA:
                # 1 for the user's own level, 0 for the next one and -1 for the far one.
                match = 1 - abs(self.items[[f"{criterion}_bin"]].to_numpy(float) - [1, 2, 3])
            else:
                match = np.where(category[:, None] >= 0, [1.0, 2, 3], np.nan)
            item, level = np.nonzero(~np.isnan(match))
            entries = (match[item, level], (item, 3 * category[item] + level))
            matches[criterion] = (users, sparse.csr_array(entries, (len(self.items), slots)))
        return matches

    def overall(self) -> pd.DataFrame:
        """[people, criteria]: each user's mean level, from -1 to 1, or NaN with no evidence."""
        levels = self.by_category.groupby("user_id")[list(CATEGORY_CRITERIA)].mean()
        levels = levels.assign(diversity=diversity_levels(self.by_category))
        return levels.reindex(range(self.n_people)) - 2

    def texts(self) -> pd.DataFrame:
        """Each user's levels in the template's words, for `explain`. The model reads the levels."""
        database = build_database(self.rows, self.items)
        columns = {
            "levels": list(database.values()),
            "personas": list(map(write_personas, database.values())),
        }
        return pd.DataFrame(columns, index=list(database)).assign(writer="template")
