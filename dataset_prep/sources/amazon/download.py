"""Fetching the Amazon files that `raw_dir` lacks, once the user has agreed."""

import shutil
import sys
from collections.abc import Iterable
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import click
from tqdm import tqdm

from dataset_prep.config.preparation import PrepSettings
from dataset_prep.errors import InputError
from dataset_prep.sources.amazon.files import check_whole, locate, published_names
from dataset_prep.store.files import locked, private_path, writing_to
from dataset_prep.store.ownership import require_replaceable

FOLDERS = {"reviews": "benchmark/0core/rating_only", "metadata": "raw/meta_categories"}
TIMEOUT_SECONDS = 60
# Connections in a row that may bring nothing new.
ATTEMPTS = 3
_WITHOUT_THEM = (
    "These commands need none of them:\n"
    "  multitap run --config_files=demo    (real data that RecBole ships)\n"
    "  multitap synth                      (synthetic files, on which the Amazon presets run)"
)


def ensure_files(settings: PrepSettings) -> None:
    """Fetch the files that the domains lack. Nothing is sent anywhere before the user agrees.

    Args:
        settings: The domains, `raw_dir`, `amazon_url`, and the consent in `download`.
    """
    missing = _missing(settings)
    if not missing:
        return
    raw_dir = settings.raw_dir
    listing = f"These files are missing from {raw_dir.absolute()}:\n" + "".join(
        f"  {name}  {url}\n" for name, url in missing.items()
    )
    if not _agrees(settings.download, listing):
        raise InputError(
            f"{listing}Put them there, plain or gzipped, or add --download=true. {_WITHOUT_THEM}"
        )
    with locked(raw_dir / ".lock"):
        try:
            # Another run may have fetched some while this one waited.
            _download_all(_missing(settings), raw_dir, settings.show_progress)
        except (OSError, HTTPException) as error:
            raise InputError(
                f"The download failed: {getattr(error, 'reason', None) or error}. {listing}"
                f"Run the command again to resume, or put them there yourself. {_WITHOUT_THEM}"
            ) from None


def _missing(settings: PrepSettings) -> dict[str, str]:
    """The address of each file to fetch, by its name."""
    missing = {}
    for domain in (domain for domain in settings.domains if domain.amazon):
        for kind, path in locate(domain, settings.raw_dir).items():
            if path:
                continue
            names = published_names(domain.amazon, domain.amazon_release, kind)
            if domain.amazon_release != "2023":
                raise InputError(
                    f"{settings.raw_dir.absolute()} lacks {' or '.join(names)}, plain or gzipped. "
                    "Put it there: only the 2023 release is downloaded."
                )
            name = f"{names[0]}.gz"
            missing[name] = f"{settings.amazon_url.rstrip('/')}/{FOLDERS[kind]}/{quote(name)}"
    return missing


def _agrees(download: bool | None, listing: str) -> bool:
    if download is None and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        return click.confirm(f"{listing}Download them? They can take several GB", err=True)
    return bool(download)


def _download_all(urls: dict[str, str], raw_dir: Path, show_progress: bool) -> None:
    _require_free(raw_dir, urls)
    sizes = {name: _remote_size(url) for name, url in urls.items()}
    partials = {name: private_path(raw_dir, f"download-{name}") for name in urls}
    needed = sum((sizes[name] or 0) - _size(partials[name]) for name in urls)
    free = shutil.disk_usage(raw_dir).free
    if needed > free:
        raise InputError(
            f"The download needs {needed / 1e6:,.0f} MB, and {raw_dir} has {free / 1e6:,.0f} MB "
            "free. Free some space, or set raw_dir to a folder on a larger disk."
        )
    for name, url in urls.items():
        with tqdm(
            desc=name, total=sizes[name], unit="B", unit_scale=True, disable=not show_progress
        ) as bar:
            _download(url, partials[name], sizes[name], bar)
        try:
            check_whole(partials[name])
        except InputError:
            partials[name].unlink()
            raise InputError(
                f"{url} arrived damaged and was removed. Run the command again to fetch it anew."
            ) from None
        # The user may have put their own copy there meanwhile.
        _require_free(raw_dir, [name])
        partials[name].replace(raw_dir / name)


def _require_free(raw_dir: Path, names: Iterable[str]) -> None:
    paths = (raw_dir / name for name in names)
    require_replaceable(paths, lambda path: False, cure="Run the command again if it is whole.")


def _remote_size(url: str) -> int | None:
    try:
        with urlopen(Request(url, method="HEAD"), timeout=TIMEOUT_SECONDS) as reply:
            return int(reply.headers.get("Content-Length", 0)) or None
    except HTTPError as error:
        error.close()
        hint = " (is the category spelled as published?)" if error.code == 404 else ""
        raise ConnectionError(f"{url} answered {error.code} {error.reason}{hint}") from None


def _download(url: str, partial: Path, size: int | None, bar: tqdm) -> None:
    """Bring `partial` to its full size, picking up wherever a connection breaks."""
    if size is None or _size(partial) > size:
        partial.unlink(missing_ok=True)
    furthest, failures = _size(partial), 0
    while _size(partial) != size:
        try:
            _append_rest(url, partial, bar)
            if size is None or _size(partial) >= size:
                return
            raise ConnectionError(f"{url} ended after {_size(partial):,} of {size:,} bytes")
        except (OSError, HTTPException):
            failures = 0 if _size(partial) > furthest else failures + 1
            furthest = max(furthest, _size(partial))
            if failures == ATTEMPTS:
                raise


def _append_rest(url: str, partial: Path, bar: tqdm) -> None:
    request = Request(url, headers={"Range": f"bytes={_size(partial)}-"})
    with (
        writing_to(partial.parent),
        urlopen(request, timeout=TIMEOUT_SECONDS) as reply,
        # A server that cannot resume sends the file from its start.
        partial.open("ab" if reply.status == HTTPStatus.PARTIAL_CONTENT else "wb") as file,
    ):
        bar.n = bar.last_print_n = bar.initial = file.tell()
        while block := reply.read1(2**20):
            bar.update(file.write(block))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
