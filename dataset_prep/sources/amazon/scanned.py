"""Where the scans of Amazon's files are kept, so that each file is scanned once."""

import logging
import os
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection, DuckDBPyRelation, InvalidInputException

from dataset_prep.config.preparation import PrepSettings
from dataset_prep.errors import InputError
from dataset_prep.sources.amazon import scan
from dataset_prep.sources.amazon.files import locate
from dataset_prep.sources.engine import sql_file
from dataset_prep.store.files import file_stamp, fingerprint, locked

log = logging.getLogger("multitap")

_FIRST_COLUMNS = {
    "reviews": ["user_id", "item_id", "timestamp", "rating"],
    "metadata": ["item_id", "title", "category", "finer_category"],
}


def read_scanned(
    database: DuckDBPyConnection, path: Path, kind: str, release: str, settings: PrepSettings
) -> DuckDBPyRelation:
    """The scan of a raw file, which is made if there is none.

    Args:
        database: The one that the result belongs to.
        path: The raw file.
        kind: `reviews` or `metadata`.
        release: The one that the file comes from.
        settings: Its `raw_dir` holds the scans, or its `data_path` if that is read-only.
    """
    target = _scan_path(path, release, settings)
    if not target.is_file():
        with locked(target.parent / ".lock"):
            # Another run may have made it while this one waited.
            if not target.is_file():
                log.info("Scanning %s (%s MB), once", path, f"{path.stat().st_size / 1e6:,.0f}")
                scanner = scan.scan_reviews if kind == "reviews" else scan.scan_metadata
                scanner(database, path, release, target)
    try:
        return database.sql(f"FROM read_parquet({sql_file(target)}, hive_partitioning = false)")
    except InvalidInputException:
        raise InputError(f"{target} is damaged. Remove it, and it is made again.") from None


def remove_stale_scans(settings: PrepSettings) -> None:
    """Delete our earlier scans of the Amazon files that `settings` name. They can take many GB."""
    for domain in (domain for domain in settings.domains if domain.amazon):
        for kind, path in locate(domain, settings.raw_dir).items():
            if path is None:
                continue
            current = _scan_path(path, domain.amazon_release, settings)
            if current.is_file() and os.access(current.parent, os.W_OK):
                for other in set(current.parent.iterdir()) - {current}:
                    if _is_scan_of(other, path, kind):
                        other.unlink(missing_ok=True)


def _scan_path(path: Path, release: str, settings: PrepSettings) -> Path:
    """Scans lie beside the raw files, where every pair finds them whatever its `data_path`."""
    key = fingerprint(release, file_stamp(path))[:16]
    target = settings.raw_dir / "_scanned" / f"{path.name}.v{scan.FORMAT_VERSION}.{key}.parquet"
    if target.is_file() or os.access(settings.raw_dir, os.W_OK):
        return target
    return settings.cache_path / "scanned" / target.name


def _is_scan_of(file: Path, raw: Path, kind: str) -> bool:
    """Whether this release or an earlier one wrote `file`, by its name, columns and writer."""
    name = re.fullmatch(rf"{re.escape(raw.name)}\.v(\d+)\.[0-9a-f]{{16}}\.parquet", file.name)
    if not name or int(name[1]) > scan.FORMAT_VERSION or file.is_symlink():
        return False
    try:
        footer = pq.read_metadata(file)
    except (OSError, pa.ArrowException):
        return False
    has_our_columns = footer.schema.names[:4] == _FIRST_COLUMNS[kind]
    return has_our_columns and footer.created_by.startswith("DuckDB")
