"""An Amazon category, or some of its sub-categories, as a domain."""

import logging
import os
from pathlib import Path
from typing import Any

import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation, InvalidInputException

from dataset_prep.config.domain import ITEM_COLUMNS, DomainSettings
from dataset_prep.config.preparation import PrepSettings
from dataset_prep.errors import InputError, suggest
from dataset_prep.sources.amazon import scan
from dataset_prep.sources.amazon.files import is_synthetic, locate
from dataset_prep.sources.engine import sql_file, sql_text
from dataset_prep.sources.raw import RawDomain, as_relation
from dataset_prep.store.files import file_stamp, fingerprint, locked

log = logging.getLogger("multitap")


def describe_inputs(domain: DomainSettings, raw_dir: Path) -> dict[str, Any]:
    files = {kind: path for kind, path in locate(domain, raw_dir).items() if path}
    return {
        "amazon_release": domain.amazon_release,
        "subcategories": sorted(domain.subcategories),
        "scan_version": scan.FORMAT_VERSION,
        "synthetic": is_synthetic(files["reviews"]),
        **{kind: [path.name, *file_stamp(path)] for kind, path in files.items()},
    }


def read(database: DuckDBPyConnection, domain: DomainSettings, settings: PrepSettings) -> RawDomain:
    files = {kind: path for kind, path in locate(domain, settings.raw_dir).items() if path}
    scanned = {
        kind: _scanned(database, path, kind, domain.amazon_release, settings)
        for kind, path in files.items()
    }
    reviews = scanned["reviews"]
    rows = reviews.filter("user_id != '' AND item_id != '' AND timestamp IS NOT NULL")
    complete = len(rows)
    if not complete:
        raise InputError(
            f"{files['reviews']} holds no reviews of the {domain.amazon_release} release. Fetch "
            "it again, or set amazon_release to the release that it comes from."
        )
    dropped = {"no user, item or time": len(reviews) - complete}
    if "metadata" not in scanned:
        items = as_relation(database, pd.DataFrame(), ITEM_COLUMNS)
    elif domain.subcategories:
        items = _of_subcategories(scanned["metadata"], domain)
        rows = rows.join(items.select("item_id").set_alias("chosen"), "item_id", how="semi")
        dropped["items of other sub-categories"] = complete - len(rows)
        if not len(rows):
            raise InputError(
                f"{files['reviews']} has no reviews in {', '.join(domain.subcategories)}. "
                "Choose other subcategories."
            )
    else:
        items = scanned["metadata"]
    return RawDomain(domain.dataset, rows, items.select(*ITEM_COLUMNS), dropped, on_disk=True)


def _of_subcategories(items: DuckDBPyRelation, domain: DomainSettings) -> DuckDBPyRelation:
    """These items' category is the next entry of their path, since this one names the domain."""
    sizes = items.filter("category IS NOT NULL").aggregate("category, count(*) AS size")
    known = [name for name, _ in sizes.order("size DESC, category").fetchall()]
    for name in domain.subcategories:
        if name not in known:
            raise InputError(
                f"{domain.amazon} has no sub-category '{name}'.{suggest(name, known)} Its largest "
                f"are: {'; '.join(known[:15]) or 'none'}."
            )
    chosen = items.filter(f"category IN ({', '.join(map(sql_text, domain.subcategories))})")
    return chosen.select("* REPLACE (coalesce(finer_category, category) AS category)")


def _scanned(
    database: DuckDBPyConnection, path: Path, kind: str, release: str, settings: PrepSettings
) -> DuckDBPyRelation:
    """Scans lie beside the raw files, where every pair finds them whatever its `data_path`."""
    key = fingerprint(release, file_stamp(path))[:16]
    prefix = f"{path.name}.v"
    target = settings.raw_dir / "_scanned" / f"{prefix}{scan.FORMAT_VERSION}.{key}.parquet"
    if not target.is_file() and not os.access(settings.raw_dir, os.W_OK):
        target = settings.cache_path / "scanned" / target.name
    if not target.is_file():
        with locked(target.parent / ".lock"):
            # Another run may have made it while this one waited.
            if not target.is_file():
                log.info("Scanning %s (%s MB), once", path, f"{path.stat().st_size / 1e6:,.0f}")
                scanner = scan.scan_reviews if kind == "reviews" else scan.scan_metadata
                scanner(database, path, release, target)
                for earlier in target.parent.iterdir():
                    if earlier.name.startswith(prefix) and earlier != target:
                        earlier.unlink()
    try:
        return database.sql(f"FROM read_parquet({sql_file(target)}, hive_partitioning = false)")
    except InvalidInputException:
        raise InputError(f"{target} is damaged. Remove it, and it is made again.") from None
