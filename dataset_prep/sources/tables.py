"""A user's own tables: which columns and rows make a domain."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Any

import pandas as pd
from duckdb import DuckDBPyConnection

from dataset_prep.config.domain import (
    INTERACTION_COLUMNS,
    ITEM_COLUMNS,
    TIME_COLUMNS,
    DomainSettings,
)
from dataset_prep.errors import InputError, suggest
from dataset_prep.sources.files import Table, check_size, open_table
from dataset_prep.sources.raw import RawDomain
from dataset_prep.sources.values import Column, read_ids, read_numbers, read_times
from dataset_prep.store.files import file_digest

# In the order of PARTS.
_ROW_FILES = ("interactions", "valid_interactions", "test_interactions")


def describe_inputs(domain: DomainSettings) -> dict[str, Any]:
    inputs = domain.model_dump(mode="json", exclude_defaults=True, exclude={"dataset"})
    for role in (*_ROW_FILES, "items"):
        if path := getattr(domain, role):
            if not path.is_file():
                raise InputError(
                    f"{path} {'is a folder' if path.is_dir() else 'does not exist'}. Correct "
                    f"'{role}' of the domain {domain.dataset}; a relative path starts at the "
                    "working directory."
                )
            check_size(path, path.stat().st_size)
            inputs[role] = file_digest(path)
    return inputs


def read(database: DuckDBPyConnection, domain: DomainSettings, needs_times: bool) -> RawDomain:
    reader = _Reader(database, domain)
    paths = [path for role in _ROW_FILES if (path := getattr(domain, role))]
    parts = [reader.rows(path, needs_times) for path in paths]
    if domain.is_presplit:
        parts = [rows.assign(part=part) for part, rows in enumerate(parts)]
    rows = pd.concat(parts)
    if parts[0].empty:
        causes = "".join(f" ({count:,}: {why})" for why, count in (+reader.dropped).items())
        raise InputError(
            f"{paths[0]} has no complete rows{causes}. Add some, or name another file."
        )
    items = pd.DataFrame()
    if domain.items:
        items = reader.items(domain.items)
        if not items.item_id.isin(rows.item_id.unique()).any():
            raise InputError(
                f"{domain.items} lists none of the items in {paths[0]}, such as "
                f"'{rows.item_id.iloc[0]}'. Use the same ids in both, or leave out 'items'."
            )
    return RawDomain.from_frames(database, domain.dataset, rows, items, dict(reader.dropped))


@dataclass
class _Reader:
    database: DuckDBPyConnection
    domain: DomainSettings
    dropped: Counter[str] = field(default_factory=Counter)

    def rows(self, path: Path, needs_times: bool) -> pd.DataFrame:
        mapping = self.domain.columns
        names = {name: [mapping.get(name, name)] for name in INTERACTION_COLUMNS}
        required = ["user_id", "item_id", *mapping, *(["timestamp"] if needs_times else [])]
        rows = self._read(path, names, required, "columns")
        return self._without(rows, rows.timestamp.isna(), "no time") if needs_times else rows

    def items(self, path: Path) -> pd.DataFrame:
        mapping = self.domain.item_columns
        names = {name: [mapping.get(name, name)] for name in ITEM_COLUMNS}
        if "item_id" in self.domain.columns and "item_id" not in mapping:
            names["item_id"].insert(0, self.domain.columns["item_id"])
        items = self._read(path, names, ["item_id", *mapping], "item_columns")
        self.dropped["repeated ids in the item file"] += int(items.item_id.duplicated().sum())
        return items

    def _read(
        self, path: Path, names: Mapping[str, list[str]], required: Sequence[str], setting: str
    ) -> pd.DataFrame:
        """`names` gives what the file may call each of our columns, and `setting` changes that."""
        domain, holds_rows = self.domain, setting == "columns"
        expected = [name for spellings in names.values() for name in spellings]
        with open_table(self.database, path, domain, expected) as table:
            found = {
                name: self._locate(table, path, spellings, name in required, f"{setting}.{name}")
                for name, spellings in names.items()
            }
            for name in domain.where:
                found[f"where.{name}"] = self._locate(table, path, [name], holds_rows, "where")
            positions = {name: at for name, at in found.items() if at is not None}
            cells = table.cells(positions)
        suffix = "" if holds_rows else " in the item file"
        cells = self._without(cells, cells.isna().all(axis=1), f"blank{suffix}")
        # By column, since pandas compares a whole table at many times its size.
        matches = [cells[name].isin([table.header[at].strip()]) for name, at in positions.items()]
        cells = self._without(cells, reduce(and_, matches), f"repeats of the header{suffix}")
        cells = self._of_this_domain(cells, path, suffix)
        ids = [name for name in ("user_id", "item_id") if name in cells]
        cells = self._without(cells, cells[ids].isna().any(axis=1), f"no id{suffix}")
        for name in cells:
            column = Column(path, table.header[positions[name]].strip(), domain.dataset)
            if name in ids:
                cells[name] = read_ids(cells[name], column)
            elif name in TIME_COLUMNS:
                cells[name] = read_times(cells[name], column, domain.date_format)
            elif (INTERACTION_COLUMNS | ITEM_COLUMNS)[name] == "float":
                cells[name] = read_numbers(
                    cells[name], column, domain.decimal, table.point_is_decimal
                )
        return cells

    def _locate(
        self, table: Table, path: Path, spellings: Sequence[str], required: bool, setting: str
    ) -> int | None:
        found = next(filter(None, map(table.find, spellings)), [])
        if len(found) > 1:
            raise InputError(
                f"{path} has {len(found)} columns '{spellings[0]}'. Rename all but one."
            )
        if found or not required:
            return found[0] if found else None
        if not any(table.header):
            raise InputError(f"{path} is empty. Add a header and rows, or name another file.")
        listed = ", ".join(table.header)[:300]
        or_else = ", or set split.method to random" if setting == "columns.timestamp" else ""
        raise InputError(
            f"{path} has no column '{spellings[0]}'. Its columns are {listed}."
            f"{suggest(spellings[0], table.header)} Name the right one in {setting} of the domain "
            f"{self.domain.dataset}{or_else}."
        )

    def _of_this_domain(self, cells: pd.DataFrame, path: Path, suffix: str) -> pd.DataFrame:
        for name, wanted in self.domain.where.items():
            if f"where.{name}" not in cells:
                continue
            values = cells.pop(f"where.{name}")
            matches = values.str.lower().isin([value.strip().lower() for value in wanted])
            if len(values) and not matches.any():
                common = ", ".join(values.value_counts().index[:10])[:300]
                raise InputError(
                    f"No row of {path} has {name} '{' or '.join(wanted)}'. That column holds "
                    f"{common}. Correct 'where' of the domain {self.domain.dataset}."
                )
            cells = self._without(cells, ~matches, f"another {name}{suffix}")
        return cells

    def _without(self, table: pd.DataFrame, unwanted: pd.Series, reason: str) -> pd.DataFrame:
        self.dropped[reason] += int(unwanted.sum())
        return table[~unwanted].copy() if unwanted.any() else table
