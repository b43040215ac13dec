"""Items' titles as vectors."""

import html
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dataset_prep.config.preparation import PrepSettings
from dataset_prep.encoders.cached import TextVectors
from dataset_prep.llm.fetch import Estimate
from recbole_multitap.config.settings import Role
from recbole_multitap.data.dataset import Dataset, Domain, TextFeatures

log = logging.getLogger("multitap")


def plain_titles(domain: Domain) -> pd.Series:
    """Without the HTML entities that shops' exports often leave in."""
    return domain.items.title.astype(object).map(html.unescape, na_action="ignore")


def _distinct_titles(data: Dataset, roles: Sequence[Role]) -> tuple[np.ndarray, list[str]]:
    titles = pd.concat([plain_titles(getattr(data, role)) for role in roles])
    index, distinct = pd.factorize(titles, sort=True)
    return index, list(distinct)


def estimate_titles(data: Dataset, roles: Sequence[Role], settings: PrepSettings) -> list[Estimate]:
    """The calls that `with_titles` would make for the same arguments."""
    texts = _distinct_titles(data, roles)[1] if roles else []
    return TextVectors.of(settings).estimate(texts, "titles", for_items=True) if texts else []


def with_titles(data: Dataset, roles: Sequence[Role], settings: PrepSettings) -> Dataset:
    """Encode titles, with one encoder for every domain.

    Args:
        data: The dataset to copy.
        roles: Its domains that get `titles`.
        settings: They name the encoder and its cache.
    """
    if not roles:
        return data
    domains = [getattr(data, role) for role in roles]
    index, texts = _distinct_titles(data, roles)
    table = np.zeros((1, 1), "f4")
    if texts:
        groups = (plain_titles(domain).dropna().tolist() for domain in domains)
        table = TextVectors.of(settings).suited_to(*groups).encode(texts, "titles", for_items=True)
    titled, ends = {}, np.cumsum([domain.n_items for domain in domains])
    for domain, own in zip(domains, np.split(index, ends[:-1]), strict=True):
        if (own < 0).all():
            log.warning("%s: no titles, so nothing is learnt from text", domain.name)
        titled[domain.name] = replace(domain, titles=TextFeatures(table, own[:, None]))
    sources = {name: titled.get(name, source) for name, source in data.sources.items()}
    return Dataset(titled.get(data.target.name, data.target), sources)
