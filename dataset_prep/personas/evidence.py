"""What a persona writer is given, and what it gives back."""

from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from dataset_prep.personas.database import UserLevels, build_database, describe_items
from dataset_prep.personas.levels import tertile_levels
from dataset_prep.store.folder import DomainFolder
from dataset_prep.store.prepared import read_items, read_training_interactions

# The one criterion of the Single styles.
SINGLE = "overall"

# A text for each criterion, or None where there is no evidence for it.
Personas = dict[str, str | None]


@dataclass(frozen=True)
class Evidence:
    """One domain as its training rows show it. Nothing from the cutoff onward is here."""

    name: str
    rows: pd.DataFrame
    items: pd.DataFrame
    database: dict[str, UserLevels]

    @classmethod
    def read(cls, folder: DomainFolder, item_statistics: str) -> Self:
        rows = read_training_interactions(folder)
        items = describe_items(read_items(folder), rows, folder.name, item_statistics)
        return cls(folder.name, rows, items, build_database(rows, items))

    def with_mid_rank_prices(self) -> Self | None:
        """With the items' price levels as release 0.2.0 showed them, or None if none differs."""
        items = self.items
        bins = tertile_levels(items.price, items.category, items.is_seen, pin_ends=False)
        if bins.equals(items.price_bin):
            return None
        return replace(self, items=items.assign(price_bin=bins))

    def latest_rows(self, count: int) -> pd.DataFrame:
        """Each user's last `count` rows, oldest first, with their items' columns."""
        # By whole seconds, then by id: another order would be another prompt, and paid for again.
        ordered = self.rows.assign(timestamp=self.rows.timestamp // 1)
        ordered = ordered.sort_values(["user_id", "timestamp", "item_id"])
        return ordered.groupby("user_id").tail(count).join(self.items, on="item_id")


@dataclass(frozen=True)
class Writing:
    description: str
    personas: dict[str, Personas]
