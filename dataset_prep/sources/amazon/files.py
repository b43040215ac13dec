"""The names under which Amazon's files are published, and which of them lie in `raw_dir`."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from dataset_prep.config.domain import DomainSettings
from dataset_prep.errors import InputError

# By release and kind, best first: a rating-only CSV holds all that the method needs of a review.
NAMES = {
    "2023": {"reviews": ["{}.csv", "{}.jsonl"], "metadata": ["meta_{}.jsonl"]},
    "2018": {"reviews": ["{}.csv", "{}.json", "{}_5.json"], "metadata": ["meta_{}.json"]},
    "2014": {
        "reviews": ["ratings_{}.csv", "reviews_{}.json", "reviews_{}_5.json"],
        "metadata": ["meta_{}.json"],
    },
}
# Every generated id starts with this, so the mark survives copying and renaming.
SYNTHETIC_MARK = "SYNTHETIC-"


def published_names(category: str | None, release: str, kind: str) -> list[str]:
    return [name.format(category) for name in NAMES[release][kind]]


def present(raw_dir: Path, category: str | None, release: str, kind: str) -> list[Path]:
    names = published_names(category, release, kind)
    paths = (raw_dir / f"{name}{ending}" for name in names for ending in ("", ".gz"))
    return [path for path in paths if path.is_file()]


def locate(domain: DomainSettings, raw_dir: Path) -> dict[str, Path | None]:
    """The best file of each kind that the domain needs, or None where there is none."""
    kinds = ["reviews", "metadata"] if domain.amazon_metadata else ["reviews"]
    found = {kind: present(raw_dir, domain.amazon, domain.amazon_release, kind) for kind in kinds}
    paths = [path for candidates in found.values() for path in candidates]
    generated = [path.name for path in paths if is_synthetic(path)]
    if 0 < len(generated) < len(paths):
        raise InputError(
            f"{raw_dir} holds both real and synthetic files of {domain.amazon}. Remove the "
            f"synthetic ones: {', '.join(generated)}."
        )
    return {kind: next(iter(candidates), None) for kind, candidates in found.items()}


def is_synthetic(path: Path) -> bool:
    return SYNTHETIC_MARK.encode() in read_start(path)


def read_start(path: Path) -> bytes:
    with open_raw(path) as file:
        return file.read(4096)


def check_whole(path: Path) -> None:
    """Read an archive to its checksum. DuckDB does not, and takes a cut file for a short one."""
    if path.suffix == ".gz":
        with open_raw(path) as file:
            while file.read(2**22):
                pass


@contextmanager
def open_raw(path: Path) -> Iterator[BufferedIOBase]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} is a damaged archive ({error}). Remove it and fetch it again."
        ) from None
