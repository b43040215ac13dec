"""What the titles and brands of a domain's items say, in terms of the target's items."""

import html
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from recbole_multitap.data import Domain
from recbole_multitap.titles import catalogue_titles, whiten


@dataclass(frozen=True)
class Content:
    """A row for each item: its whitened title vector, its title's words by TF-IDF, its brand."""

    vectors: np.ndarray
    words: sparse.csr_array
    brands: sparse.csr_array

    @classmethod
    def of(cls, domain: Domain, target: Domain) -> Self:
        vectors = whiten(catalogue_titles(domain), target)
        return cls(vectors, _words(domain, target), _brands(domain, target))


def _words(domain: Domain, target: Domain) -> sparse.csr_array:
    """Words and pairs of words, which catch a product line where the encoder sees only a kind."""
    hasher = HashingVectorizer(
        binary=True,
        ngram_range=(1, 2),
        norm=None,
        alternate_sign=False,
        n_features=2**22,
        dtype=np.float32,
    )
    target_terms = sparse.csr_array(hasher.transform(_titles(target)))
    terms = (
        target_terms if domain is target else sparse.csr_array(hasher.transform(_titles(domain)))
    )
    used, counts = np.unique(target_terms.indices, return_counts=True)
    # A term of one title links it to no other. Column 0 is kept, so that there is always one.
    keep = np.union1d(used[counts > 1], [0])
    rarity = 1 + np.log(target.n_items / target_terms[:, keep].sum(0).clip(min=1))
    return sparse.csr_array(normalize(terms[:, keep] @ sparse.diags_array(rarity.astype("f4"))))


def _brands(domain: Domain, target: Domain) -> sparse.csr_array:
    known = pd.Index(_brand_words(target).dropna().unique())
    columns = known.get_indexer(_brand_words(domain))
    (rows,) = np.nonzero(columns >= 0)
    entries = (np.ones(len(rows), "f4"), (rows, columns[rows]))
    return sparse.csr_array(entries, (domain.n_items, len(known) + 1))


def _brand_words(domain: Domain) -> pd.Series:
    """The first word of the brand, or else of the title, which in shops usually is the brand."""
    names = domain.items.brand.iloc[: domain.n_items].fillna(_titles(domain)).map(html.unescape)
    words = [next(iter(name.lower().split()), "") for name in names]
    return pd.Series(["".join(filter(str.isalnum, word)) or None for word in words], dtype=object)


def _titles(domain: Domain) -> pd.Series:
    return domain.items.title.iloc[: domain.n_items].fillna("").map(html.unescape)
