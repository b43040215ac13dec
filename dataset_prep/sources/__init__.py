"""Where a domain's rows come from.

Every command imports this package for its settings, so the readers are imported when they are used.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from dataset_prep.settings import PrepSettings
    from dataset_prep.sources.raw import RawDomain
    from dataset_prep.sources.settings import DomainSettings


def describe_inputs(settings: PrepSettings) -> dict[str, dict[str, Any]]:
    """By domain, all that decides what `read_domain` returns. It reads no rows, but it does
    fetch missing Amazon files, since there is nothing to describe without them."""
    from dataset_prep.sources import movielens, tables
    from dataset_prep.sources.amazon import category, download

    # The user's own files first: a wrong path should not wait behind a download.
    inputs = {
        domain.dataset: (movielens if domain.movielens_genres else tables).describe_inputs(domain)
        for domain in settings.domains
        if not domain.amazon
    }
    download.ensure_files(settings)
    return inputs | {
        domain.dataset: category.describe_inputs(domain, settings.raw_dir)
        for domain in settings.domains
        if domain.amazon
    }


def read_domain(
    database: DuckDBPyConnection, domain: DomainSettings, settings: PrepSettings
) -> RawDomain:
    from dataset_prep.sources import movielens, tables
    from dataset_prep.sources.amazon import category

    if domain.amazon:
        return category.read(database, domain, settings)
    if domain.movielens_genres:
        return movielens.read(database, domain)
    needs_times = settings.split.method != "random" and not domain.is_presplit
    return tables.read(database, domain, needs_times)
