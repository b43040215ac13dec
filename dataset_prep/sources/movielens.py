"""The MovieLens-100K that RecBole ships, divided into domains by genre."""

from typing import Any

import pandas as pd
from duckdb import DuckDBPyConnection

from dataset_prep.config.domain import DomainSettings
from dataset_prep.errors import InputError, suggest
from dataset_prep.sources.paths import movielens_file
from dataset_prep.sources.raw import RawDomain
from dataset_prep.store.files import file_digest


def _read(suffix: str) -> pd.DataFrame:
    table = pd.read_csv(movielens_file(suffix), sep="\t", dtype=str)
    return table.rename(columns=lambda header: header.partition(":")[0])


def describe_inputs(domain: DomainSettings) -> dict[str, Any]:
    digests = {suffix: file_digest(movielens_file(suffix)) for suffix in ("inter", "item")}
    return {"movielens_genres": sorted(domain.movielens_genres), **digests}


def read(database: DuckDBPyConnection, domain: DomainSettings) -> RawDomain:
    """A film's category is its rarest genre, which says most about it and puts it in one domain."""
    films = _read("item").rename(columns={"movie_title": "title"})
    genres = films["class"].str.split()
    frequency = genres.explode().value_counts()
    for genre in domain.movielens_genres:
        if genre not in frequency:
            raise InputError(f"MovieLens has no genre '{genre}'.{suggest(genre, frequency.index)}")
    films["category"] = genres.map(lambda names: min(names, key=lambda g: (frequency[g], g)))
    films = films[films.category.isin(domain.movielens_genres)]
    rows = _read("inter")
    rows = rows[rows.item_id.isin(films.item_id)]
    return RawDomain.from_frames(database, domain.dataset, rows, films, {})
