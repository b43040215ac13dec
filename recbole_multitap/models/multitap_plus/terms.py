"""Words and pairs of words in titles. They catch a product line where an encoder sees a kind."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from recbole_multitap.data.dataset import Domain
from recbole_multitap.data.titles import plain_titles
from recbole_multitap.models.layers.sparse import csr_from_tensors, csr_tensors

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words. So each character is a token,
# and the pairs of tokens catch most words.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f"
# The vowel signs of India's scripts are part of a word, though `\w` leaves them out.
_TOKEN = rf"[{UNSPACED}]|(?:[^\W{UNSPACED}]|[\u0900-\u0963\u0966-\u0dff]){{2,}}"


@dataclass(frozen=True)
class Terms:
    """For each item of a domain, a hash of its title, and a row that marks the title's terms."""

    hashes: np.ndarray
    rows: sparse.csr_array

    @classmethod
    def of(cls, domain: Domain, earlier: Self | None = None) -> Self:
        """Those of `domain`. Titles that `earlier` holds are not split into words again."""
        titles = plain_titles(domain).fillna("").to_numpy(object)
        hashes = pd.util.hash_array(titles, categorize=False).view(np.int64)
        if earlier is None:
            return cls(hashes, _marked(titles))
        is_new = ~np.isin(hashes, earlier.hashes)
        rows = earlier.rows
        if is_new.any():
            rows = sparse.vstack([rows, _marked(titles[is_new])], format="csr")
        known, first = np.unique(np.hstack([earlier.hashes, hashes[is_new]]), return_index=True)
        return cls(hashes, sparse.csr_array(rows[first[known.searchsorted(hashes)]]))

    def tensors(self) -> dict[str, Tensor]:
        return csr_tensors(self.rows, "rows") | {"hashes": torch.from_numpy(self.hashes)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        return cls(tensors["hashes"].numpy(), csr_from_tensors(tensors, "rows"))


def _marked(titles: np.ndarray) -> sparse.csr_array:
    # Only now, since it takes a second and serving does not need it.
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(
        token_pattern=_TOKEN,
        binary=True,
        ngram_range=(1, 2),
        norm=None,
        alternate_sign=False,
        n_features=2**22,
        dtype=np.float32,
    )
    return sparse.csr_array(hasher.transform(titles))
