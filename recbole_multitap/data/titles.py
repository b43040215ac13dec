"""Items' titles as vectors."""

import html
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dataset_prep.config.preparation import PrepSettings
from dataset_prep.encoders.cached import TextVectors, encode_item_texts
from dataset_prep.llm.fetch import Estimate
from recbole_multitap.data.dataset import Dataset, Domain, TextFeatures

log = logging.getLogger("multitap")


def plain_titles(domain: Domain) -> pd.Series:
    """Without the HTML entities that shops' exports often leave in."""
    return domain.items.title.map(html.unescape, na_action="ignore")


def _distinct_titles(domains: Sequence[Domain]) -> tuple[np.ndarray, list[str]]:
    index, distinct = pd.factorize(pd.concat(map(plain_titles, domains)), sort=True)
    return index, list(distinct)


def estimate_titles(domains: Sequence[Domain], settings: PrepSettings) -> list[Estimate]:
    """The calls that `with_titles` would make for `domains` under `settings`."""
    texts = _distinct_titles(domains)[1] if domains else []
    return TextVectors.of(settings).estimate(texts, "titles", for_items=True) if texts else []


def with_titles(data: Dataset, domains: Sequence[Domain], settings: PrepSettings) -> Dataset:
    """Encode titles, all in one call, so that one encoder serves every domain.

    Args:
        data: The dataset to copy.
        domains: Those of its domains that get `titles`.
        settings: They name the encoder and its cache.
    """
    if not domains:
        return data
    index, texts = _distinct_titles(domains)
    table = encode_item_texts(texts, settings, "titles") if texts else np.zeros((1, 1), "f4")
    titled, ends = {}, np.cumsum([domain.n_items for domain in domains])
    for domain, own in zip(domains, np.split(index, ends[:-1]), strict=True):
        if (own < 0).all():
            log.warning("%s: no titles, so nothing is learnt from text", domain.name)
        titled[domain.name] = replace(domain, titles=TextFeatures(table, own[:, None]))
    sources = {name: titled.get(name, source) for name, source in data.sources.items()}
    return Dataset(titled.get(data.target.name, data.target), sources)
