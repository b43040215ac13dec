"""A store of results that were costly to get, keyed by what they were made from."""

import logging
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from dataset_prep.errors import InputError
from dataset_prep.store.files import check_format, no_room, private_path, writing_to

log = logging.getLogger("multitap")

# Version 1 had no checksums.
FORMAT_VERSION = 2
# A salvage ends after this many unreadable rows on end.
LONGEST_GAP = 50_000
_PUT = "INSERT OR REPLACE INTO entries VALUES (?, ?, ?)"
_COLUMNS = ["key", "value", "checksum"]
# Python raises the second where SQLite's message quotes damaged text.
_FAILURES = (sqlite3.DatabaseError, UnicodeDecodeError)

T = TypeVar("T")


class Cache:
    """What `put` has returned from survives a kill. A damaged entry counts as missing.

    Args:
        path: The SQLite file. The caller holds the lock on its `data_path`.
        is_sound: Judges a value of format version 1 by its content. One that passes is given a
            checksum.
    """

    def __init__(self, path: Path, is_sound: Callable[[bytes], bool]) -> None:
        self._path, self._is_sound = path, is_sound
        self._unsealed: dict[str, int] = {}
        self._has_warned = False
        with writing_to(path):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except (FileExistsError, NotADirectoryError):
                raise InputError(f"{path.parent} is not a folder. Set another data_path.") from None
        try:
            self._database = _open(path)
        except _FAILURES as error:
            self._salvage(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Sealing can wait for another day, so it must not fail the work.
        with closing(self._database), suppress(*_FAILURES), self._database:
            seals = ((checksum, key) for key, checksum in self._unsealed.items())
            if self._unsealed:
                self._database.executemany("UPDATE entries SET checksum = ? WHERE key = ?", seals)

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def __getitem__(self, key: str) -> bytes:
        value = self.get(key)
        if value is None:
            raise self.lost_entry()
        return value

    def lost_entry(self) -> InputError:
        """Rebuild a file that does not give back what was just put, and return the error."""
        self._database.close()
        self._salvage(sqlite3.DatabaseError())
        return InputError(f"{self._path} was damaged, and is mended. Run the command again.")

    def get(self, key: str) -> bytes | None:
        """The value under `key`, or None where there is none that can be trusted."""
        query = "SELECT value, checksum FROM entries WHERE key = ?"
        row = self._attempt(lambda: self._database.execute(query, (key,)).fetchone())
        if row is None:
            return None
        value, checksum = row
        if not self._is_whole(key, value, checksum):
            if not self._has_warned:
                log.warning("%s has damaged entries, which are not used.", self._path)
            self._has_warned = True
            return None
        if checksum is None:
            self._unsealed[key] = _checksum(key, value)
        return value

    def put(self, entries: Mapping[str, bytes]) -> None:
        """Store all of `entries`, by key, in one commit."""
        rows = [(key, value, _checksum(key, value)) for key, value in entries.items()]

        def commit() -> None:
            with self._database:
                self._database.executemany(_PUT, rows)

        self._attempt(commit)
        for key in entries:
            self._unsealed.pop(key, None)

    def _is_whole(self, key: str, value: Any, checksum: Any) -> bool:
        if not isinstance(value, bytes):
            return False
        return self._is_sound(value) if checksum is None else checksum == _checksum(key, value)

    def _attempt(self, action: Callable[[], T]) -> T:
        try:
            return action()
        except _FAILURES as error:
            self._database.close()
            self._salvage(error)
        try:
            return action()
        except _FAILURES as error:
            raise _explain(error, self._path) from None

    def _salvage(self, error: Exception) -> None:
        """Go on with a new file of the entries that are still whole, or raise."""
        path = self._path
        if _code(error) not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_CONSTRAINT):
            raise _explain(error, path) from None
        fresh = private_path(path.parent, f"salvaged-{path.name}")
        try:
            fresh.unlink(missing_ok=True)
            with closing(_open(fresh)) as database, database:
                count = database.executemany(_PUT, self._whole_rows()).rowcount
            # It may hold paid results that a better tool can recover.
            aside = private_path(path.parent, f"damaged-{path.name}")
            path.replace(aside)
            fresh.replace(path)
            self._database = _open(path)
        except _FAILURES as failure:
            fresh.unlink(missing_ok=True)
            raise _explain(failure, path) from None
        log.warning(
            "%s was damaged. Its %d whole entries stay; the old file is %s", path, count, aside
        )

    def _whole_rows(self) -> Iterator[tuple[str, bytes, int]]:
        with closing(sqlite3.connect(self._path)) as damaged:
            damaged.text_factory = _lenient_text
            # Without it, SQLite reads nothing of a file that is shorter than its header says.
            damaged.execute("PRAGMA writable_schema = ON")
            if _columns(damaged) not in (_COLUMNS, _COLUMNS[:2]):
                raise _not_a_cache(self._path)
            # Row by row, since a scan would end at the first bad page.
            number = last_read = 0
            while (number := number + 1) - last_read <= LONGEST_GAP:
                with suppress(*_FAILURES):
                    for row in damaged.execute("SELECT * FROM entries WHERE rowid = ?", (number,)):
                        key, value = row[:2]
                        checksum = row[2] if len(row) == len(_COLUMNS) else None
                        if isinstance(key, str) and self._is_whole(key, value, checksum):
                            last_read = number
                            yield key, value, _checksum(key, value)


def _open(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=60)
    try:
        database.text_factory = _lenient_text
        (version,) = database.execute("PRAGMA user_version").fetchone()
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        if tables not in ([], [("entries",)]):
            raise _not_a_cache(path)
        if version:
            check_format(version, FORMAT_VERSION, path)
        columns = _columns(database)
        if columns not in ([], _COLUMNS[:2], _COLUMNS):
            raise _not_a_cache(path)
        if columns != _COLUMNS:
            _upgrade(database)
        # Every reply is a commit of its own, and a wait for the disk at each would set the pace.
        database.execute("PRAGMA synchronous = NORMAL")
    except BaseException:
        database.close()
        raise
    return database


def _upgrade(database: sqlite3.Connection) -> None:
    database.execute("PRAGMA journal_mode = WAL")
    with database:
        database.execute("BEGIN IMMEDIATE")
        database.execute(
            "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL)"
        )
        # Another process may have been first.
        if _columns(database) != _COLUMNS:
            database.execute("ALTER TABLE entries ADD COLUMN checksum INTEGER")
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _columns(database: sqlite3.Connection) -> list[str]:
    return [name for _, name, *_ in database.execute("PRAGMA table_info(entries)")]


def _lenient_text(content: bytes) -> str:
    return content.decode(errors="replace")


def _checksum(key: str, value: bytes) -> int:
    """It covers the key, since a damaged index can lead to another key's row."""
    return zlib.crc32(value, zlib.crc32(key.encode()))


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF


def _explain(error: Exception, path: Path) -> InputError:
    if _code(error) == sqlite3.SQLITE_FULL:
        return no_room(path)
    if _code(error) == sqlite3.SQLITE_BUSY:
        return InputError(f"{path} is locked. Close the program that has it open.")
    if _code(error) in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
        return InputError(
            f"{path} cannot be written ({error}). Free some space if the disk is full, or check "
            "that you may write there."
        )
    return _not_a_cache(path)


def _not_a_cache(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged, or is not a cache of Multi-TAP's. Restore it, or move it away to "
        "make its entries again."
    )
