"""DuckDB, held to a fixed amount of memory, and the quoting that keeps users' text out of SQL."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from dataset_prep.errors import InputError
from dataset_prep.store.files import NO_ROOM_WORDS, no_room, scratch_folder

MEMORY_LIMIT = "1500MB"
# Each thread has buffers outside that limit.
MOST_THREADS = 4


@contextmanager
def open_database(scratch: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a database that spills to disk. The caller holds the lock on that folder's parent.

    Args:
        scratch: Names the `scratch_folder` to spill into. A folder of that very name is not used.
    """
    with scratch_folder(scratch.parent, scratch.name) as folder:
        config: dict[str, Any] = {
            "memory_limit": MEMORY_LIMIT,
            "threads": min(MOST_THREADS, os.cpu_count() or 1),
            "temp_directory": str(folder),
            "autoinstall_known_extensions": False,
        }
        try:
            with duckdb.connect(config=config) as database:
                # Its bar would go to standard output, among a command's results.
                database.execute("SET enable_progress_bar = false")
                yield database
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            if NO_ROOM_WORDS.search(str(error)):
                raise no_room(scratch.parent) from None
            raise InputError(
                f"The work stopped: {first_line(error)} Free some disk space where data_path and "
                "raw_dir lie, and run the command again."
            ) from None


def memory_database() -> duckdb.DuckDBPyConnection:
    """A database that writes nothing, for tables that are read into memory anyway."""
    database = _memory_engine(os.getpid()).cursor()
    database.execute("SET enable_progress_bar = false")
    return database


@cache
def _memory_engine(process: int) -> duckdb.DuckDBPyConnection:
    """Starting one takes longer than a request. A forked `process` lacks its parent's threads."""
    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})


def sql_text(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def sql_file(path: Path) -> str:
    """A file to read. Unescaped, DuckDB would take `data[1].csv` for a pattern."""
    return sql_text(glob.escape(str(path.absolute())))


def first_row(database: duckdb.DuckDBPyConnection, query: str) -> tuple[Any, ...]:
    return database.execute(query).fetchall()[0]


def fetch(database: duckdb.DuckDBPyConnection, query: str, types: dict[str, str]) -> pd.DataFrame:
    """The result of `query`, with the pandas `types` of its columns."""
    return database.sql(query).to_arrow_table().to_pandas().astype(types)


def first_line(error: Exception) -> str:
    """The cause in a library's message, without its advice on options that users cannot set."""
    return str(error).strip().partition("\n")[0].rstrip(". ")[:300] + "."
