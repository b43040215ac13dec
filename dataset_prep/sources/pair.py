"""Choosing each domain's reader."""

from typing import Any

from duckdb import DuckDBPyConnection

from dataset_prep.config.domain import DomainSettings
from dataset_prep.config.preparation import PrepSettings
from dataset_prep.sources import movielens, tables
from dataset_prep.sources.amazon import category, download
from dataset_prep.sources.matching import match_ids
from dataset_prep.sources.raw import RawDomain


def describe_inputs(settings: PrepSettings) -> dict[str, dict[str, Any]]:
    """By domain, all that decides what `read_pair` returns. It reads no rows, but it does
    fetch missing Amazon files, since there is nothing to describe without them."""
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


def read_pair(database: DuckDBPyConnection, settings: PrepSettings) -> list[RawDomain]:
    """Read the source and the target into `database`, with their ids matched as `settings` say."""
    pair = [_read_domain(database, domain, settings) for domain in settings.domains]
    return match_ids(database, pair, settings.domains, settings.id_matching)


def _read_domain(
    database: DuckDBPyConnection, domain: DomainSettings, settings: PrepSettings
) -> RawDomain:
    if domain.amazon:
        return category.read(database, domain, settings)
    if domain.movielens_genres:
        return movielens.read(database, domain)
    needs_times = settings.split.method != "random" and not domain.is_presplit
    return tables.read(database, domain, needs_times)
