"""Title vectors, and a form of them whose cosines tell items apart."""

import html
import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from dataset_prep.config.preparation import PrepSettings
from dataset_prep.encoders.cached import TextVectors, encode_item_texts
from dataset_prep.llm.fetch import Estimate
from recbole_multitap.data import Domain, TextFeatures

log = logging.getLogger("multitap")

WHITENED_WIDTH = 192


def _distinct_titles(domain: Domain) -> tuple[np.ndarray, pd.Index]:
    """Shops' exports often leave HTML entities in."""
    titles = domain.items.title.iloc[: domain.n_items].map(html.unescape, na_action="ignore")
    return pd.factorize(titles, sort=True)


def estimate_titles(domain: Domain, settings: PrepSettings) -> list[Estimate]:
    """The calls that `with_titles` would make."""
    texts = list(_distinct_titles(domain)[1])
    return TextVectors.of(settings).estimate(texts, f"{domain.name} titles", for_items=True)


def with_titles(domain: Domain, settings: PrepSettings) -> Domain:
    """`domain` with its catalogue's titles encoded."""
    index, distinct = _distinct_titles(domain)
    table = np.zeros((1, 1), np.float32)
    if len(distinct):
        table = encode_item_texts(list(distinct), settings, f"{domain.name} titles")
    else:
        log.warning("%s: no titles, so nothing is learnt from text", domain.name)
    return replace(domain, titles=TextFeatures(table, index[:, None]))


def catalogue_titles(domain: Domain) -> np.ndarray:
    """Unit vectors [n_items, width]. An item with no title has zeros."""
    assert domain.titles is not None
    return domain.titles.rows(domain.n_items)


def whiten(vectors: np.ndarray, target: Domain) -> np.ndarray:
    """`vectors` on the leading axes of the titles of the target's training items, each axis with
    equal variance. What all titles of a domain share would otherwise swamp what sets one apart."""
    known = catalogue_titles(target)[target.popularity > 0]
    known = known[known.any(1)].astype(float)
    if len(known) < 2:
        return np.zeros((len(vectors), 1), np.float32)
    centre = known.mean(0)
    variances, axes = np.linalg.eigh((known - centre).T @ (known - centre) / len(known))
    # With as many axes as titles, whitening would put every title equally far from every other.
    width = min(WHITENED_WIDTH, (len(known) + 1) // 2)
    projection = axes[:, -width:] / np.sqrt(variances[-width:].clip(min=1e-8))
    if not vectors.any():
        return np.zeros((len(vectors), projection.shape[1]), np.float32)
    projected = (vectors - centre.astype("f4")) @ projection.astype("f4")
    lengths = np.linalg.norm(projected, axis=1, keepdims=True).clip(min=1e-12)
    return projected * (vectors.any(1, keepdims=True) / lengths)
