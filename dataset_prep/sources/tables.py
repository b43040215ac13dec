"""A user's own tables, read with DuckDB."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from dataset_prep.errors import InputError
from dataset_prep.sources.raw import ITEM_COLUMNS, ROW_COLUMNS, RawDomain
from dataset_prep.sources.settings import DomainSettings
from dataset_prep.storage import file_digest

MILLISECONDS_FROM = 10**11


def describe_inputs(domain: DomainSettings) -> dict[str, Any]:
    files = {"interactions": domain.interactions, "items": domain.items}
    for role, path in files.items():
        if path and not path.is_file():
            raise InputError(
                f"{path} does not exist. Correct '{role}' of the domain {domain.dataset}; "
                "a relative path starts at the working directory."
            )
    return {role: file_digest(path) for role, path in files.items() if path}


def read(domain: DomainSettings) -> RawDomain:
    assert domain.interactions is not None
    rows = _read_table(domain.interactions, ROW_COLUMNS, ["user_id", "item_id", "timestamp"])
    complete = rows.dropna(subset=["user_id", "item_id", "timestamp"])
    if complete.empty:
        raise InputError(f"{domain.interactions} has no rows. Add some, or name another file.")
    if complete.timestamp.max() > MILLISECONDS_FROM:
        complete = complete.assign(timestamp=complete.timestamp // 1000)
    items = pd.DataFrame()
    if domain.items:
        items = _read_table(domain.items, ITEM_COLUMNS, ["item_id"]).dropna(subset="item_id")
        items = items.sort_values(list(items.columns)).drop_duplicates("item_id")
    dropped = {"no user, item or time": len(rows) - len(complete)}
    return RawDomain(domain.dataset, complete, items, dropped)


def _read_table(path: Path, columns: Mapping[str, str], required: Sequence[str]) -> pd.DataFrame:
    try:
        with duckdb.connect() as connection:
            table = connection.read_csv(str(path), header=True, all_varchar=True).df()
    except duckdb.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from None
    for name in required:
        if name not in table:
            raise InputError(
                f"{path} has no column '{name}'. Its columns are {', '.join(table.columns)}."
            )
    table = table[[name for name in columns if name in table]]
    for name in table:
        if columns[name] == "float":
            numbers = pd.to_numeric(table[name], errors="coerce")
            bad = table[name][numbers.isna() & table[name].notna()]
            if not bad.empty:
                raise InputError(
                    f"{path}, row {bad.index[0] + 1}: {name} '{bad.iloc[0]}' is not a number. "
                    "Correct it or leave it empty."
                )
            table[name] = numbers
    return table
