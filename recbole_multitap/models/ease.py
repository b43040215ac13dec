"""EASE (Steck, "Embarrassingly Shallow Autoencoders", WWW 2019): each item regressed on all
others, in closed form."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from dataset_prep.errors import InputError
from recbole_multitap.data.dataset import Dataset
from recbole_multitap.data.query import Query
from recbole_multitap.models.closed_form import ClosedFormModel
from recbole_multitap.models.config import ModelConfig
from recbole_multitap.models.layers.columns import Columns
from recbole_multitap.models.layers.recency import (
    HALF_LIFE_SPACE,
    HALF_LIVES,
    decayed_matrix,
    grid_for,
)
from recbole_multitap.models.layers.sparse import SparseMatrix

# The solution holds three square matrices of this side: 11 GB.
LARGEST_SIDE = 30_000
_ITEMS_A_BLOCK, _PRODUCTS_A_BLOCK = 1024, 2**23


class EASEConfig(ModelConfig):
    """EASE's settings.

    Attributes:
        ridge: λ, the weight of the penalty.
        half_life: The age at which an interaction of Y counts half, in units of the median age.
        history_half_life: How long before the user's latest interaction another counts half in
            their history, in the same units.
    """

    ridge: PositiveFloat | None = None
    half_life: PositiveFloat | None = None
    history_half_life: PositiveFloat | None = None

    grid = {
        "half_life": HALF_LIVES,
        "history_half_life": HALF_LIVES,
        "ridge": [3, 15, 75, 375, 2000, 10_000, 50_000],
    }
    space = {
        "ridge": {"low": 1, "high": 100_000, "log": True},
        "half_life": HALF_LIFE_SPACE,
        "history_half_life": HALF_LIFE_SPACE,
    }
    seeded = False


class EASE(ClosedFormModel):
    """Regresses Y, the target's columns of X with old interactions counting less, on X. With
    P = (XᵀX + λI)⁻¹, a user's row x scores xPXᵀY - xP diag(PXᵀY) / diag(P). Where Y = X, that is
    the paper's x - xP / diag(P).

    With fewer users than items, PXᵀ = XᵀK and λP = I - XᵀKX for K = (XXᵀ + λI)⁻¹, and P is never
    formed.
    """

    Config: type[ModelConfig] = EASEConfig
    version = 2
    reach = 1

    def grid(self, data: Dataset) -> Mapping[str, Sequence[Any]]:
        return grid_for(data.target, self.config.grid)

    @property
    def _columns(self) -> Columns:
        """Those of X."""
        return Columns(self.data)

    def update(self, data: Dataset) -> Self:
        return self.solve(data, None)

    def solve(self, data: Dataset, other: Self | None) -> Self:
        self.data, n_items = data, data.target.n_items
        known = self._columns.known()
        has_row = np.diff(known.indptr) > 0
        known = known[has_row]
        if min(known.shape) > LARGEST_SIDE:
            raise InputError(
                f"EASE takes at most {LARGEST_SIDE:,} users or {LARGEST_SIDE:,} items, and this "
                "data has more of both. Set split.sample_users and split.other_users=false, or "
                "choose iALS."
            )
        self._by_users = known.shape[0] < known.shape[1]
        self._known, self._buyers = known, known.T.tocsr()[:n_items]
        self._labels = decayed_matrix(data.target, self.config.half_life)[has_row].T.tocsr()
        graph = sparse.block_array([[None, known.T], [known, None]])
        self._components = connected_components(graph, directed=False)
        # The inverse is most of the work, and no half-life enters it.
        self._inverse_key = self.config.ridge, self._columns.source_weight
        if other is not None and other._inverse_key == self._inverse_key:
            self._inverse: Tensor = other._inverse
        else:
            self._inverse = self._inverted()
        if self._by_users:
            blocks = range(0, n_items, _ITEMS_A_BLOCK)
            self._multipliers = torch.cat(list(map(self._multipliers_from, blocks)))
        else:
            self._weights = self._item_weights()
        return self

    def _inverted(self) -> Tensor:
        """K or P."""
        known = self._known
        gram = torch.from_numpy((known @ known.T if self._by_users else known.T @ known).toarray())
        gram.diagonal().add_(self.config.ridge)
        # Symmetric, so the transpose is the same matrix in the order that row look-ups want.
        return torch.cholesky_inverse(torch.linalg.cholesky(gram)).T.contiguous()

    def _multipliers_from(self, start: int) -> Tensor:
        """diag(XᵀKY) / diag(λP) for a block of items."""
        block = slice(start, start + _ITEMS_A_BLOCK)
        buyers, labels = self._buyers[block], self._labels[block]
        weights = SparseMatrix(buyers)(self._inverse)
        return _row_products(labels, weights) / (1 - _row_products(buyers, weights))

    def _item_weights(self) -> Tensor:
        """[the columns of X, items], from P."""
        known, labels = SparseMatrix(self._known), SparseMatrix(self._labels)
        n_items, inverse = self.data.target.n_items, self._inverse
        weights = inverse.new_empty(len(inverse), n_items)
        # By way of the users, since XᵀY has far more entries than X and Y.
        size = max(1, _PRODUCTS_A_BLOCK // self._known.shape[0])
        for rows, out in zip(inverse.split(size), weights.split(size), strict=True):
            out.copy_(labels(known(rows.T.contiguous())).T)
        multipliers = weights.diagonal() / inverse.diagonal()[:n_items]
        return weights.addcmul_(inverse[:, :n_items], multipliers, value=-1).fill_diagonal_(0)

    def covers(self, query: Query) -> np.ndarray:
        """Every score is 0 unless a chain of shared users leads to a target item that is new."""
        count, labels = self._components
        columns, target = np.arange(self._known.shape[1]), self.data.target
        component = sparse.csr_array(
            (np.ones(len(columns)), (columns, labels[columns])), (len(columns), count)
        )
        sizes = np.bincount(labels[: target.n_items], minlength=count)
        return (self._columns.rows(query) @ component > 0) @ sizes > query.matrix(target).sum(1)

    def score_all(self, query: Query) -> Tensor:
        return self._scores(self._columns.rows(query, self.config.history_half_life))

    def similarity(self, items: np.ndarray) -> Tensor:
        """The weight of each of `items` in every item's regression, where that is positive."""
        weights = self._scores(sparse.eye_array(self._known.shape[1], dtype="f4").tocsr()[items])
        return weights.masked_fill_(weights <= 1e-7, -torch.inf)

    def _scores(self, rows: sparse.csr_array) -> Tensor:
        if not self._by_users:
            return SparseMatrix(rows)(self._weights)
        weights = SparseMatrix(rows @ self._known.T)(self._inverse).T.contiguous()
        own = torch.from_numpy(rows[:, : self.data.target.n_items].toarray())
        product = own - SparseMatrix(self._buyers)(weights).T
        return (SparseMatrix(self._labels)(weights).T - product * self._multipliers).contiguous()


def _row_products(rows: sparse.csr_array, dense: Tensor) -> Tensor:
    """The inner product of each of `rows` with that row of `dense`."""
    return torch.from_numpy(rows.multiply(dense.numpy()).sum(1).astype("f4"))


class CrossEASEConfig(EASEConfig):
    """CrossEASE's further setting.

    Attributes:
        source_weight: The value of a source interaction in X, where a target one is 1.
    """

    source_weight: NonNegativeFloat | None = None

    grid = {**EASEConfig.grid, "source_weight": [0.15, 0.4, 1.0]}
    space = {**EASEConfig.space, "source_weight": {"low": 0, "high": 2}}

    def without_source(self) -> dict[str, Any]:
        return {} if self.source_weight == 0 else {"source_weight": 0}


class CrossEASE(EASE):
    """EASE with the sources' items as further columns of X."""

    Config = CrossEASEConfig

    @property
    def _columns(self) -> Columns:
        return Columns(self.data, self.config.source_weight)
