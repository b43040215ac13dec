"""From a table's columns and rows to a domain's interactions and items."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import and_
from pathlib import Path

import pandas as pd
from duckdb import DuckDBPyConnection

from dataset_prep.config.domain import INTERACTION_COLUMNS, ITEM_COLUMNS, DomainSettings
from dataset_prep.errors import InputError, suggest
from dataset_prep.sources import where
from dataset_prep.sources.files import open_table
from dataset_prep.sources.paths import files_of
from dataset_prep.sources.table import Layout, NamedFrame, Table
from dataset_prep.sources.times import read_item_dates, read_times
from dataset_prep.sources.unpacking import check_rows
from dataset_prep.sources.values import Column, read_ids, read_numbers


@dataclass(frozen=True)
class _Wanted:
    """A column to read: what a file may call it, and the setting that changes that."""

    spellings: Sequence[str]
    is_required: bool
    setting: str


@dataclass(frozen=True)
class _Text:
    """The cells of all of a table's files, and where each column stands."""

    cells: pd.DataFrame
    columns: Mapping[str, Column]
    point_is_decimal: bool


@dataclass
class Reader:
    """Reads a domain's tables by its settings, and counts what it leaves out.

    Attributes:
        database: It parses the rows.
        domain: Where the tables lie, and how they are spelled.
        needs_times: Whether an interaction with no time is left out.
        later: By setting, tables to read in place of the domain's own. They may also use the
            standard column names, and may hold no row of the domain.
        day_first: Whether dates have the day before the month, once a table has shown it.
    """

    database: DuckDBPyConnection
    domain: DomainSettings
    needs_times: bool
    later: Mapping[str, Sequence[Path | NamedFrame]] = field(default_factory=dict)
    day_first: bool | None = None
    dropped: Counter[str] = field(default_factory=Counter)
    notices: list[str] = field(default_factory=list)
    numeric_time: str | None = None

    def interactions(
        self, setting: str, with_items: bool = False, also: Sequence[str] = ()
    ) -> pd.DataFrame:
        """Those of the table `setting`, `with_items`' columns if it has them, and `also` those."""
        mapping = self.domain.columns
        required = ["user_id", "item_id", *mapping, *(["timestamp"] if self.needs_times else [])]
        wanted = {
            name: _Wanted([mapping.get(name, name)], name in required, f"columns.{name}")
            for name in INTERACTION_COLUMNS
        }
        wanted |= {name: _Wanted([name], True, "") for name in also}
        return self._read(setting, self._item_columns() | wanted if with_items else wanted)

    def complete(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The interactions that are some person's, at some time."""
        rows = self._without(rows, rows.user_id.isna(), "no id")
        if names := self.domain.placeholder_users:
            is_placeholder = rows.user_id.str.lower().isin([name.lower() for name in names])
            rows = self._without(rows, is_placeholder, "placeholder users")
        return self._without(rows, rows.timestamp.isna(), "no time") if self.needs_times else rows

    def items(self) -> pd.DataFrame:
        items = self._read("items", self._item_columns())
        # A spreadsheet's last row would otherwise be on offer as an unsold item.
        is_total = items.item_id.str.lower().str.fullmatch(r"(?:(?:grand |sub)?totals?|sum):?")
        items = self._without(items, is_total, "totals in the item file")
        self.dropped["repeated ids in the item file"] += int(items.item_id.duplicated().sum())
        return items

    def _item_columns(self) -> dict[str, _Wanted]:
        mapping = self.domain.item_columns
        names = {name: [mapping.get(name, name)] for name in ITEM_COLUMNS}
        if "item_id" in self.domain.columns and "item_id" not in mapping:
            names["item_id"].insert(0, self.domain.columns["item_id"])
        return {
            name: _Wanted(spellings, name in ("item_id", *mapping), f"item_columns.{name}")
            for name, spellings in names.items()
        }

    def _read(self, setting: str, wanted: dict[str, _Wanted]) -> pd.DataFrame:
        domain, suffix = self.domain, " in the item file" if setting == "items" else ""
        if self.later:
            wanted = {name: self._relaxed(name, column) for name, column in wanted.items()}
        filters = {f"where.{name}": _Wanted([name], not suffix, "where") for name in domain.where}
        text = self._text(setting, wanted | filters, suffix)
        cells = self._of_this_domain(text, setting, suffix)
        columns, point_is_decimal = text.columns, text.point_is_decimal
        # Or the text of every column would be held until the last is read.
        del text
        has_no_id = cells.item_id.isna()
        if "user_id" in cells and wanted.keys() <= INTERACTION_COLUMNS.keys():
            has_no_id |= cells.user_id.isna()
        cells = self._without(cells, has_no_id, f"no id{suffix}")
        for name in cells:
            cells[name] = self._values(name, cells[name], columns[name], point_is_decimal)
        return cells

    def _relaxed(self, name: str, column: _Wanted) -> _Wanted:
        """A later table need not repeat every column that the domain's own had."""
        optional = {*ITEM_COLUMNS, "rating", *([] if self.needs_times else ["timestamp"])}
        is_required = name == "item_id" or (column.is_required and name not in optional)
        return _Wanted([*column.spellings, name], is_required, "")

    def _values(
        self, name: str, cells: pd.Series, column: Column, point_is_decimal: bool
    ) -> pd.Series:
        if name in ("user_id", "item_id"):
            return read_ids(cells, column)
        if name == "timestamp":
            times = read_times(cells, column, self.domain.date_format, self.day_first)
            self.numeric_time, self.day_first = times.numeric_example, times.day_first
            return times.seconds
        if name in ("available_from", "available_until"):
            return read_item_dates(cells, column, self.domain, is_end=name == "available_until")
        if (INTERACTION_COLUMNS | ITEM_COLUMNS).get(name) == "float":
            return read_numbers(cells, column, self.domain.decimal, point_is_decimal)
        return cells

    def _text(self, setting: str, wanted: Mapping[str, _Wanted], suffix: str) -> _Text:
        """Files are joined before their values are read, since one day's dates show no order."""
        domain, layout = self.domain, _layout(self.domain, setting)
        files = self.later.get(setting) or files_of(domain, setting)
        # A day without events may leave a file without a header.
        files = [
            path for path in files if not isinstance(path, Path) or path.stat().st_size
        ] or files
        expected = [name for column in wanted.values() for name in column.spellings]
        pieces, starts, point_is_decimal = [], [0], True
        headers: dict[str, str] = {}
        encodings: dict[str, object] = {}
        for path in files:
            with open_table(self.database, path, layout, expected) as table:
                found = {name: _locate(table, path, want, layout) for name, want in wanted.items()}
                positions = {name: at for name, at in found.items() if at is not None}
                cells = table.cells(positions)
            headers |= (own := {name: table.header[at].strip() for name, at in positions.items()})
            point_is_decimal &= table.point_is_decimal
            if table.assumed_encoding:
                encodings.setdefault(table.assumed_encoding, path)
            cells.index += starts[-1]
            starts.append(starts[-1] + len(cells))
            check_rows(self._name(setting), starts[-1])
            cells = self._without(cells, cells.isna().all(axis=1), f"blank{suffix}")
            # By column, since pandas compares a whole table at many times its size.
            is_header = reduce(and_, (cells[name].isin([cell]) for name, cell in own.items()))
            pieces.append(self._without(cells, is_header, f"repeats of the header{suffix}"))
        self.notices += [
            f"{path} is not UTF-8, so it was read as {encoding}. If its text looks wrong, set "
            f"encoding for the domain {domain.dataset}."
            for encoding, path in encodings.items()
        ]
        columns = {
            name: Column(files, own, domain.dataset, starts) for name, own in headers.items()
        }
        return _Text(pd.concat(pieces), columns, point_is_decimal)

    def _of_this_domain(self, text: _Text, setting: str, suffix: str) -> pd.DataFrame:
        cells = text.cells
        for name, conditions in self.domain.where.items():
            if (key := f"where.{name}") not in cells:
                continue
            values = cells.pop(key)
            matches = where.passes(
                values, conditions, text.columns[key], self.domain, text.point_is_decimal
            )
            if len(values) and not matches.any():
                common = ", ".join(values.value_counts().index[:10])[:300]
                found = (
                    f"No row of {self._name(setting)} has {name} '{', '.join(conditions)}'. That "
                    f"column holds {common}."
                )
                if not self.later:
                    raise InputError(
                        f"{found} Correct 'where' of the domain {self.domain.dataset}."
                    )
                self.notices.append(found)
            cells = self._without(cells, ~matches, f"another {name}{suffix}")
        return cells

    def _name(self, setting: str) -> str:
        later = ", ".join(map(str, self.later.get(setting, ())))[:300]
        return later or self.domain.describe(setting)

    def _without(self, table: pd.DataFrame, unwanted: pd.Series, reason: str) -> pd.DataFrame:
        self.dropped[reason] += int(unwanted.sum())
        return table[~unwanted].copy() if unwanted.any() else table


def _layout(domain: DomainSettings, setting: str) -> Layout:
    layout = Layout(domain.dataset, domain.encoding, domain.delimiter, domain.quoted)
    if setting == "items":
        return replace(layout, header=domain.item_header, sheet=domain.item_sheet, prefix="item_")
    return replace(layout, header=domain.header, sheet=domain.sheet)


def _locate(table: Table, path: object, wanted: _Wanted, layout: Layout) -> int | None:
    name = wanted.spellings[0]
    found = next(filter(None, map(table.find, wanted.spellings)), [])
    if len(found) > 1:
        raise InputError(f"{path} has {len(found)} columns '{name}'. Rename all but one.")
    if found or not wanted.is_required:
        return found[0] if found else None
    if not any(table.header):
        raise InputError(f"{path} is empty. Add a header and rows, or name another file.")
    listed = ", ".join(table.header)[:300]
    if table.delimiter and len(table.header) == 1:
        tried = repr(layout.delimiter) if layout.delimiter else "a comma, tab, semicolon or bar"
        raise InputError(
            f"{path} has no column '{name}', since {tried} does not divide its header {listed!r}. "
            f"Set delimiter (field_separator in a RecBole config) for the domain {layout.domain}."
        )
    or_else = ", or set split.method to random" if wanted.setting == "columns.timestamp" else ""
    if any(cell[:1].isdigit() for cell in table.header):
        or_else += f". If it has no header, list its columns in {layout.prefix}header"
    cure = f"Name the right one in {wanted.setting} of the domain {layout.domain}{or_else}."
    raise InputError(
        f"{path} has no column '{name}'. Its columns are {listed}.{suggest(name, table.header)} "
        f"{cure if wanted.setting else 'Add it, or rename one.'}"
    )
