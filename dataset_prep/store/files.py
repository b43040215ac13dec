"""Files that a kill cannot leave half written, and the keys that tell when they are stale."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dataset_prep.errors import InputError

log = logging.getLogger("multitap")


def fingerprint(*parts: Any) -> str:
    """A stable key for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_stamp(path: Path) -> list[int]:
    """Size and time of change, for files too large to hash at every run."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` once it is whole and on disk.

    The caller holds the folder's lock. So the name can be fixed, and a kill leaves no litter that
    the next attempt does not clear.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as partial:
        text = json.dumps(content, indent=2, ensure_ascii=False, default=str)
        partial.write_text(text + "\n", encoding="utf-8")


def check_format(found: Any, latest: int, where: Path) -> None:
    """Refuse what a later release wrote, before anything misreads or replaces it."""
    if found not in range(1, latest + 1):
        raise InputError(
            f"{where} has format version {found}, and this release reads up to {latest}. "
            "Upgrade recbole-multitap to open it."
        )


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock file at `path`, waiting for any other process. A kill releases it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.warning("Waiting for another run that is writing to %s", path.parent)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
