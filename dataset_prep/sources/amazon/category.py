"""An Amazon category, or some of its sub-categories, as a domain."""

from pathlib import Path
from typing import Any

import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from dataset_prep.config.domain import ITEM_COLUMNS, DomainSettings
from dataset_prep.config.preparation import PrepSettings
from dataset_prep.errors import InputError, suggest
from dataset_prep.sources.amazon import scan
from dataset_prep.sources.amazon.files import is_synthetic, locate
from dataset_prep.sources.amazon.scanned import read_scanned
from dataset_prep.sources.engine import sql_text
from dataset_prep.sources.raw import RawDomain, as_relation
from dataset_prep.store.files import file_stamp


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
        kind: read_scanned(database, path, kind, domain.amazon_release, settings)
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
