"""EASE (Steck, 2019): each item regressed on all others, in closed form."""

from typing import Any

import torch
from scipy import sparse
from torch import Tensor

from dataset_prep.errors import InputError
from recbole_multitap.baselines.tuned import Solved, TunedRecipe
from recbole_multitap.history import History
from recbole_multitap.model.bags import SparseMatrix

# The solution holds three square matrices of this side: 11 GB.
LARGEST_SIDE = 30_000
_ITEMS_A_BLOCK = 1024


class EASE(Solved):
    """With P = (XᵀX + λI)⁻¹, a user's row x scores x - xP / diag(P).

    With fewer users than items, λP = I - XᵀKX for K = (XXᵀ + λI)⁻¹, and P is never formed.
    A `source_weight` above 0 adds the source's items as further columns of X.
    """

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self._rows = History.of(self.target, self.target).by_user()
        self.reads_source = bool(config["source_weight"])
        if self.reads_source:
            source = History.of(self.source, self.target).by_user(config["source_weight"])
            self._rows = sparse.hstack([self._rows, source], format="csr")
        known = self._rows[: self.n_users]
        if min(known.shape) > LARGEST_SIDE:
            raise InputError(
                f"EASE takes at most {LARGEST_SIDE:,} users or {LARGEST_SIDE:,} items, and this "
                "data has more of both. Set split.sample_users, or choose iALS."
            )
        self._by_users = known.shape[0] < known.shape[1]
        gram = torch.from_numpy((known @ known.T if self._by_users else known.T @ known).toarray())
        gram.diagonal().add_(config["ridge"])
        # Symmetric, so the transpose is the same matrix in the order that row look-ups want.
        self._inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).T.contiguous()
        self._known, self._buyers = known, known.T.tocsr()[: self.n_items]
        if self._by_users:
            self._diagonal = 1 - torch.cat(
                list(map(self._leverage, range(0, self.n_items, _ITEMS_A_BLOCK)))
            )
        else:
            self._diagonal = self._inverse.diagonal()[: self.n_items]

    def _leverage(self, start: int) -> Tensor:
        """diag(XᵀKX) for a block of items."""
        buyers = self._buyers[start : start + _ITEMS_A_BLOCK]
        return (SparseMatrix(buyers)(self._inverse) * torch.from_numpy(buyers.toarray())).sum(1)

    def score_anyone(self, users: Tensor) -> Tensor:
        rows = self._rows[users.numpy()]
        own = torch.from_numpy(rows[:, : self.n_items].toarray())
        if self._by_users:
            weights = SparseMatrix(rows @ self._known.T)(self._inverse)
            product = own - SparseMatrix(self._buyers)(weights.T.contiguous()).T
        else:
            product = SparseMatrix(rows)(self._inverse)[:, : self.n_items]
        return own - product / self._diagonal


_RIDGES = [3, 15, 75, 375, 2000]
TARGET_ONLY = TunedRecipe(EASE, grid={"ridge": _RIDGES})
BOTH_DOMAINS = TunedRecipe(EASE, grid={"ridge": _RIDGES, "source_weight": [0.4, 1.0]})
