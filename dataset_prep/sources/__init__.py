"""Where a domain's rows come from."""

from typing import Any

from dataset_prep.sources import movielens, tables
from dataset_prep.sources.raw import RawDomain
from dataset_prep.sources.settings import DomainSettings


def describe_inputs(domain: DomainSettings) -> dict[str, Any]:
    """All that decides what `read_domain` returns, without reading the rows."""
    source = movielens if domain.movielens_genres else tables
    return source.describe_inputs(domain)


def read_domain(domain: DomainSettings) -> RawDomain:
    source = movielens if domain.movielens_genres else tables
    return source.read(domain)
