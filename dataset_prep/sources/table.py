"""A user's table once it is open, whichever format holds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dataset_prep.sources.headers import plain_name

HEADER_WITHIN_LINES = 50


@dataclass(frozen=True)
class Layout:
    """What the user has said of a file. Whatever is unset comes from the file itself.

    Attributes:
        domain: Whose settings these are. A file that has none gets no advice to change them.
        header: The names of the columns, for a file that starts with its data.
        sheet: The one to read of a workbook.
        prefix: `item_` where the settings for `header` and `sheet` are the item table's.
    """

    domain: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quoted: bool | None = None
    header: Sequence[str] = ()
    sheet: str | None = None
    prefix: str = ""

    def or_set(self, setting: str) -> str:
        """The end of a cure, which offers `setting` where the file has settings."""
        return f", or set {setting} for the domain {self.domain}." if self.domain else "."


@dataclass(frozen=True)
class NamedFrame:
    """A DataFrame that stands in place of a file. Messages call it by its `name`."""

    name: str
    frame: pd.DataFrame

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Table:
    """The header of a table, and a way to read some of its columns.

    Attributes:
        header: The names of the columns.
        read: Takes positions in `header`, and gives those columns with a row for each record.
        point_is_decimal: False for a layout that countries with a decimal comma use too.
        delimiter: What divides the fields, in delimited text.
        assumed_encoding: The encoding of text that is not UTF-8, where none was given.
    """

    header: Sequence[str]
    read: Callable[[Sequence[int]], pa.Table]
    point_is_decimal: bool = True
    delimiter: str | None = None
    assumed_encoding: str | None = None

    def find(self, name: str) -> list[int]:
        """The columns called `name`, or failing that the ones that differ only in spelling."""
        exact = [at for at, cell in enumerate(self.header) if cell == name]
        return exact or [
            at for at, cell in enumerate(self.header) if plain_name(cell) == plain_name(name)
        ]

    def cells(self, positions: dict[str, int]) -> pd.DataFrame:
        """The columns at `positions` as trimmed text, null where empty, indexed by row number."""
        batches, trimmed = self.read(list(positions.values())).to_batches()[::-1], []
        while batches:
            # Each is let go once it is trimmed, so that the table is never held twice.
            trimmed.append(
                pa.record_batch([_trimmed(c) for c in batches.pop().columns], list(positions))
            )
        table = pa.Table.from_batches(
            trimmed, pa.schema(dict.fromkeys(positions, pa.large_string()))
        )
        cells = table.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
        return cells.set_axis(cells.index + 1)


def _trimmed(column: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def header_fit(cells: Sequence[str], above: int, names: set[str]) -> tuple[int, bool, int, int]:
    """How much a row looks like the header. The greatest wins.

    Args:
        cells: The row.
        above: How many rows stand above it.
        names: The plain names of the columns that are expected.
    """
    filled = sum(map(bool, cells))
    return len(names.intersection(map(plain_name, cells))), filled > 1, -above, filled
