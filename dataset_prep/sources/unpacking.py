"""From a user's file to plain bytes or UTF-8 text, within the limits for a table."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import charset_normalizer
import pyarrow as pa

from dataset_prep.errors import InputError
from dataset_prep.sources.paths import is_hidden
from dataset_prep.sources.table import Layout

MOST_BYTES = 4 * 10**9
MOST_ROWS = 30_000_000
_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}
# What Excel writes. Among all encodings, a few accented letters fit too many.
_LIKELY_ENCODINGS = ["utf_16", "cp1252"]


def check_size(name: object, size: int) -> None:
    """Refuse the table called `name` if its `size` in bytes is past the limit."""
    if size > MOST_BYTES:
        raise InputError(
            f"{name} holds over {MOST_BYTES // 10**9} GB, the limit for a table. Export fewer "
            "columns or users, or save it as Parquet."
        )


def check_rows(name: object, rows: int) -> None:
    """Refuse the table called `name` if its number of `rows` is past the limit."""
    if rows > MOST_ROWS:
        raise InputError(
            f"{name} has over {MOST_ROWS:,} rows, the limit for a table. Export fewer users."
        )


def format_suffix(path: Path) -> str:
    """The suffix of the table itself, in lower case: `.csv` for `a.CSV.gz` or a zip of it."""
    outer = path.suffix.lower()
    if outer == ".zip":
        with _reading(path), zipfile.ZipFile(path) as archive:
            return PurePath(_only_member(path, archive)).suffix.lower()
    return PurePath(path.stem).suffix.lower() if outer in _DECOMPRESSORS else outer


def unpacked(path: Path, copy: Path) -> Path:
    """The file at `path`, or if that is compressed its content, which is written to `copy`."""
    if path.suffix.lower() not in (".zip", *_DECOMPRESSORS):
        return path
    with _open_bytes(path) as file, copy.open("wb") as target:
        while block := _read_block(path, file):
            target.write(block)
            check_size(path, target.tell())
    return copy


def decode(path: Path, copy: Path, layout: Layout) -> str | None:
    """Write a plain copy of some text, since DuckDB takes few encodings and one kind of line end.

    Args:
        path: The user's file.
        copy: Where to write.
        layout: It may give the encoding.

    Returns:
        The encoding, if it was not given and is not UTF-8.
    """
    try:
        try:
            _copy_text(path, copy, layout.encoding or "utf-8")
        except UnicodeDecodeError as error:
            found = charset_normalizer.from_bytes(error.object, cp_isolation=_LIKELY_ENCODINGS)
            if layout.encoding or not (best := found.best()):
                raise
            _copy_text(path, copy, best.encoding)
            return best.encoding.replace("_", "-")
    except UnicodeError as error:
        cause = "" if isinstance(error, UnicodeDecodeError) else f" ({error})"
        raise InputError(
            f"{path} is not {layout.encoding or 'utf-8'} text{cause}. Save it as UTF-8"
            + layout.or_set("encoding (such as cp1252, utf-16-le, gbk or shift_jis)")
        ) from None
    return None


def _copy_text(path: Path, copy: Path, encoding: str) -> None:
    rows = -1
    with _open_bytes(path) as raw, copy.open("wb") as target:
        file = io.TextIOWrapper(raw, encoding)
        while block := _read_block(path, file):
            if "\0" in block:
                raise UnicodeError("it holds null characters")
            target.write(block.replace("\ufeff", "").encode())
            check_size(path, target.tell())
            rows += block.count("\n")
            check_rows(path, rows)


def _read_block(path: Path, file: Any) -> Any:
    with _reading(path):
        return file.read(2**20)


@contextmanager
def _open_bytes(path: Path) -> Iterator[BinaryIO]:
    suffix = path.suffix.lower()
    with _reading(path):
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                file: Any = archive.open(_only_member(path, archive))
        else:
            file = _DECOMPRESSORS[suffix](path) if suffix in _DECOMPRESSORS else path.open("rb")
    with file:
        yield file


def _only_member(path: Path, archive: zipfile.ZipFile) -> str:
    names = [
        member.filename
        for member in archive.infolist()
        if not member.is_dir() and not is_hidden(PurePath(member.filename))
    ]
    if len(names) != 1:
        raise InputError(
            f"{path} holds {len(names)} files ({', '.join(names)[:200]}), not one. Unpack it, and "
            "name the files or their folder."
        )
    return names[0]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Round reads alone, so that a full disk is not taken for a damaged file."""
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its path.") from None
    except RuntimeError as error:
        # zipfile's word for a password, or for a method that it lacks.
        raise InputError(f"{path} cannot be unpacked here: {error}. Unpack it first.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is a damaged archive: {error}. Copy it again.") from None
