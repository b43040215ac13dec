"""What every source hands to the split."""

from dataclasses import dataclass, field

import pandas as pd

ROW_COLUMNS = {"user_id": "string", "item_id": "string", "timestamp": "float", "rating": "float"}
ITEM_COLUMNS = {
    "item_id": "string",
    "title": "string",
    "category": "string",
    "brand": "string",
    "price": "float",
    "description": "string",
    "average_rating": "float",
    "rating_number": "float",
}


@dataclass
class RawDomain:
    """Times are seconds since 1970, UTC. Item ids in `items` are distinct. `dropped` counts the
    rows that were left out, by reason. Columns that a source lacks are filled with nulls."""

    name: str
    rows: pd.DataFrame
    items: pd.DataFrame
    dropped: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rows = self.rows.reindex(columns=list(ROW_COLUMNS)).astype(ROW_COLUMNS)
        self.items = self.items.reindex(columns=list(ITEM_COLUMNS)).astype(ITEM_COLUMNS)
