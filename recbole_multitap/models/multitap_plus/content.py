"""What the titles and brands of a domain's items say, in terms of the target's items."""

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from recbole_multitap.data.dataset import Domain
from recbole_multitap.models.layers.sparse import csr_from_tensors, csr_tensors, unit_rows
from recbole_multitap.models.layers.whitening import whitened_titles
from recbole_multitap.models.multitap_plus.terms import UNSPACED, Terms


@dataclass(frozen=True)
class Content:
    """A row for each item: its whitened title vector, its title's words by TF-IDF, its brand.

    The vocabulary and the brands are those of the target's `known` items.
    """

    vectors: np.ndarray
    words: sparse.csr_array
    brands: sparse.csr_array

    @classmethod
    def of(cls, domains: Sequence[Domain], terms: Sequence[Terms]) -> list[Self]:
        """That of each of `domains`, of which the first is the target, from their `terms`."""
        parts = whitened_titles(*domains), _words(domains[0], terms), _brands(*domains)
        return list(map(cls, *parts))

    def tensors(self) -> dict[str, Tensor]:
        matrices = csr_tensors(self.words, "words") | csr_tensors(self.brands, "brands")
        return matrices | {"vectors": torch.from_numpy(self.vectors)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        words, brands = (csr_from_tensors(tensors, name) for name in ("words", "brands"))
        return cls(tensors["vectors"].numpy(), words, brands)


def _words(target: Domain, terms: Sequence[Terms]) -> list[sparse.csr_array]:
    known = terms[0].rows[target.known]
    used, counts = np.unique(known.indices, return_counts=True)
    # A term of one title links it to no other. Column 0 is kept, so that there is always one.
    keep = np.union1d(used[counts > 1], [0])
    rarity = 1 + np.log(known.shape[0] / known[:, keep].sum(0).clip(min=1))
    weights = sparse.diags_array(rarity.astype("f4"))
    return [unit_rows(own.rows[:, keep] @ weights) for own in terms]


def _brands(target: Domain, *others: Domain) -> list[sparse.csr_array]:
    words = [_brand_words(domain) for domain in (target, *others)]
    known = pd.Index(words[0][target.known].dropna().unique())

    def marked(columns: np.ndarray) -> sparse.csr_array:
        (rows,) = np.nonzero(columns >= 0)
        entries = (np.ones(len(rows), "f4"), (rows, columns[rows]))
        return sparse.csr_array(entries, (len(columns), len(known) + 1))

    return [marked(known.get_indexer(own)) for own in words]


def _brand_words(domain: Domain) -> pd.Series:
    """The first word of the brand, or else of the title, which in shops usually is the brand."""
    names = domain.items.brand.fillna(domain.items.title).fillna("").map(html.unescape)
    # With no spaces to go by, a change of script ends the word, or else its second character.
    first = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]+|$")
    words = [next(first.finditer(name.lower()))[0] for name in names.tolist()]
    return pd.Series(["".join(filter(str.isalnum, word)) or None for word in words], dtype=object)
