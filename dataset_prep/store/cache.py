"""A store of results that were costly to get, keyed by what they were made from."""

import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from dataset_prep.errors import InputError
from dataset_prep.store.files import check_format

FORMAT_VERSION = 1


class Cache:
    """What `put` has returned from survives a kill."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(path, timeout=60)
        try:
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} is damaged ({error}). Restore it or remove it.") from None
        if version == 0:
            self._database.executescript(
                "PRAGMA journal_mode = WAL;"
                "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL);"
                f"PRAGMA user_version = {FORMAT_VERSION};"
            )
        else:
            check_format(version, FORMAT_VERSION, path)
        # Every reply is a commit of its own, and a wait for the disk at each would set the pace.
        self._database.execute("PRAGMA synchronous = NORMAL")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def __contains__(self, key: str) -> bool:
        found = self._database.execute("SELECT 1 FROM entries WHERE key = ?", (key,))
        return found.fetchone() is not None

    def __getitem__(self, key: str) -> bytes:
        found = self._database.execute("SELECT value FROM entries WHERE key = ?", (key,))
        return found.fetchone()[0]

    def put(self, entries: Mapping[str, bytes]) -> None:
        with self._database:
            self._database.executemany(
                "INSERT OR REPLACE INTO entries VALUES (?, ?)", entries.items()
            )
