"""Files that a kill cannot leave half written, and the keys that tell when they are stale."""

import errno
import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dataset_prep.errors import InputError

log = logging.getLogger("multitap")

# Working files carry our name, which is how we can tell that we wrote them.
PRIVATE_PREFIX = ".multitap-"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Libraries written in C++ or Rust give the words and no number.
NO_ROOM_WORDS = re.compile("no space left|not enough space|quota exceeded|file too large", re.I)


def fingerprint(*parts: Any) -> str:
    """A stable key for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_stamp(path: Path) -> list[int]:
    """Size and time of change, for files too large to hash at every run."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def private_path(folder: Path, name: str) -> Path:
    """The place of a working file, under a name that no file of the user's has.

    Args:
        folder: Where it lies.
        name: What it is for. `lock` and `.lock` both give `.multitap-lock`.
    """
    return folder / f"{PRIVATE_PREFIX}{name.lstrip('._')}"


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a full disk inside the block into a short error.

    Args:
        path: The file or folder that the block writes, for the message.
    """
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM and not NO_ROOM_WORDS.search(str(error)):
            raise
        raise no_room(path) from None


def no_room(path: Path) -> InputError:
    """The error for a disk that has no space for `path`."""
    return InputError(
        f"The disk is full, so {path} was not written. Free some space or choose a folder on "
        "another disk, and run the command again."
    )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` once it is whole and on disk.

    The caller holds the folder's lock. So the name can be fixed, and a kill leaves no litter that
    the next attempt does not clear.

    Args:
        path: A file that the caller knows to be ours. `store.ownership` tells.
    """
    partial = private_path(path.parent, f"partial-{path.name}")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            _move(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def _move(partial: Path, path: Path) -> None:
    try:
        partial.replace(path)
    except PermissionError:
        # Windows replaces no file that is open or mapped.
        raise InputError(
            f"{path} cannot be replaced. Close any program that has it open, and check that you "
            "may write to it."
        ) from None


def write_json(path: Path, content: Any) -> None:
    """Write `content` to `path`, whole or not at all."""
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
def scratch_folder(parent: Path, name: str) -> Iterator[Path]:
    """Yield an empty folder, which is removed afterwards. The caller holds the lock on `parent`.

    Args:
        parent: Where it lies.
        name: As for `private_path`. The next use of the name clears what a kill left.
    """
    folder = private_path(parent, name)
    shutil.rmtree(folder, ignore_errors=True)
    try:
        with writing_to(parent):
            folder.mkdir(parents=True)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock, waiting for any other process. A kill releases it.

    Args:
        path: Names the lock. Its file is the `private_path` of that name, since locking can empty
            or remove a file.
    """
    lock = FileLock(private_path(path.parent, path.name))
    with writing_to(path.parent):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise InputError(f"{path.parent} cannot be a folder. Choose another path.") from None
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.warning("Waiting for another run that is writing to %s", path.parent)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
