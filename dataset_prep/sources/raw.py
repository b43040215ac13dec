"""What every source hands to the split."""

from dataclasses import dataclass, field
from typing import Self

import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from dataset_prep.config.domain import INTERACTION_COLUMNS, ITEM_COLUMNS


@dataclass(frozen=True)
class RawDomain:
    """`rows` has INTERACTION_COLUMNS, and `part` (an index into PARTS) where the data came split.
    Times are seconds since 1970, UTC. `items` has ITEM_COLUMNS and may repeat an id. `dropped`
    counts the rows that were left out, by reason. `on_disk` marks rows that may not fit in memory.
    """

    name: str
    rows: DuckDBPyRelation
    items: DuckDBPyRelation
    dropped: dict[str, int] = field(default_factory=dict)
    on_disk: bool = False

    @classmethod
    def from_frames(
        cls,
        database: DuckDBPyConnection,
        name: str,
        rows: pd.DataFrame,
        items: pd.DataFrame,
        dropped: dict[str, int],
    ) -> Self:
        """Columns that a source lacks are filled with nulls."""
        row_columns = INTERACTION_COLUMNS | ({"part": "int8"} if "part" in rows else {})
        return cls(
            name,
            as_relation(database, rows, row_columns),
            as_relation(database, items, ITEM_COLUMNS),
            dropped,
        )


def as_relation(
    database: DuckDBPyConnection, table: pd.DataFrame, columns: dict[str, str]
) -> DuckDBPyRelation:
    typed = table.reindex(columns=list(columns)).astype(columns)
    return database.from_arrow(pa.Table.from_pandas(typed, preserve_index=False))
