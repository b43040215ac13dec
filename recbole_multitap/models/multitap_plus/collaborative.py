"""What one graph of all the domains' interactions says: its spectrum, and its nearest items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_multitap.data.history import History
from recbole_multitap.models.layers.sparse import csr_from_tensors, csr_tensors, weighted_columns
from recbole_multitap.models.multitap_plus.feature_table import RANKS
from recbole_multitap.models.multitap_plus.pruning import top_product

NEAREST_ITEMS = 64
# A longer history says little of any two of its items, and its pairs would take most of the time.
_LONGEST_HISTORY = 1000


@dataclass(frozen=True)
class Collaborative:
    """A row for each item of each domain, the target's first.

    Attributes:
        factors: [all items, axes], from a truncated SVD.
        cosines: [all items, the target's], of their sets of users, for the nearest pairs.
    """

    factors: np.ndarray
    cosines: sparse.csr_array

    @classmethod
    def of(cls, histories: Sequence[History]) -> Self:
        """From `histories` of all users, with each pair of a user and an item once."""
        recent = sparse.hstack([h.matrix(1 / (1 + h.age)) for h in histories], format="csr")
        return cls(_factors(recent), _cosines(recent.sign(), histories[0].shape[1]))

    def tensors(self) -> dict[str, Tensor]:
        return csr_tensors(self.cosines, "cosines") | {"factors": torch.from_numpy(self.factors)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        return cls(tensors["factors"].numpy(), csr_from_tensors(tensors, "cosines"))


def _factors(recent: sparse.csr_array) -> np.ndarray:
    # Only now, since it takes a second and serving does not need it.
    from sklearn.utils.extmath import randomized_range_finder

    by_user, by_item = (
        sparse.diags_array((recent.sign().sum(axis) + prior) ** -0.35)
        for axis, prior in ((1, 1), (0, 3))
    )
    weighted = (by_user @ recent @ by_item).astype("f4")
    basis = randomized_range_finder(weighted, size=RANKS[-1] + 10, n_iter=2, random_state=0)
    projected = weighted.T @ basis
    # The library's last step, an SVD of this long matrix, takes several times all the rest.
    turn = np.linalg.eigh(projected.T.astype(float) @ projected)[1][:, ::-1][:, : RANKS[-1]]
    # Weighted by item once more, so that a plain sum of rows folds a history in.
    return by_item.astype("f4") @ projected @ turn.astype("f4")


def _cosines(chosen: sparse.csr_array, n_target: int) -> sparse.csr_array:
    chosen = chosen[chosen.sum(1) <= _LONGEST_HISTORY]
    users = chosen.sum(0).astype(float)
    units = weighted_columns(chosen, (users + 0.5) ** -0.5)
    nearest = top_product(units[:, :n_target].T.tocsr(), units, NEAREST_ITEMS)
    # Which of the tied last ones a full row holds is chance, so it keeps none of them.
    lengths = np.diff(nearest.indptr)
    least = np.minimum.reduceat(np.append(nearest.data, np.inf), nearest.indptr[:-1])
    nearest.data *= nearest.data > np.where(lengths == NEAREST_ITEMS, least + 1e-6, 0).repeat(
        lengths
    )
    nearest.eliminate_zeros()
    # Whoever asks is one of their own item's users, and none of the candidate's.
    without_own = np.sqrt((users + 0.5) / (users - 0.5).clip(min=0.5))
    return sparse.csr_array(sparse.diags_array(without_own) @ nearest.T, dtype="f4")
