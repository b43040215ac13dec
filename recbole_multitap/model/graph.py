"""LightGCN's propagation over the user-item graph."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional


class SparseMatrix(nn.Module):
    """A fixed matrix that multiplies by `embedding_bag`, which beats `torch.sparse.mm` on CPUs."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    def __init__(self, matrix: sparse.sparray) -> None:
        super().__init__()
        rows = matrix.tocsr()
        self.register_buffer("columns", torch.tensor(rows.indices).long(), persistent=False)
        self.register_buffer("starts", torch.tensor(rows.indptr[:-1]).long(), persistent=False)
        self.register_buffer("values", torch.tensor(rows.data).float(), persistent=False)

    def forward(self, dense: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.columns, dense.detach(), self.starts, mode="sum", per_sample_weights=self.values
        )


class _Product(torch.autograd.Function):
    """The gradient of a sparse product is one more, by the transpose."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: SparseMatrix, transpose: SparseMatrix) -> Tensor:
        ctx.transpose = transpose
        return matrix(dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(gradient.contiguous()), None, None


class Propagation(nn.Module):
    """The mean of layers 0 to `n_layers` of D^-1/2 A D^-1/2.

    With R the normalised user-item block, layer k+1 is R·items_k for users and Rᵀ·users_k for
    items. So the items' layers sum to items_0 + Rᵀ(users_0 + ... + users_{n-1}), and no sum or
    stack of item-sized tensors is needed: there are usually far more items than users.
    """

    def __init__(self, interactions: sparse.sparray, n_layers: int) -> None:
        super().__init__()
        edges = sparse.csr_array(interactions, dtype=np.float64)
        user_scale, item_scale = (
            sparse.diags_array(np.maximum(edges.sum(axis), 1) ** -0.5) for axis in (1, 0)
        )
        normalised = user_scale @ edges @ item_scale
        self.to_users, self.to_items = SparseMatrix(normalised), SparseMatrix(normalised.T)
        self.n_layers = n_layers

    def forward(
        self, users: Tensor, items: Tensor, chosen: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """From layer 0, [users, d] and [items, d], to the final vectors of every user and of the
        `chosen` items (all by default)."""
        layers = [users]
        for depth in range(self.n_layers):
            previous = self._spread(layers[depth - 1]) if depth else items
            layers.append(_Product.apply(previous, self.to_users, self.to_items))
        early = sum(layers[:-1], torch.zeros_like(users))
        spread = self._spread(early)
        if chosen is not None:
            items, spread = items.index_select(0, chosen), spread.index_select(0, chosen)
        return (early + layers[-1]) / len(layers), (items + spread) / len(layers)

    def _spread(self, users: Tensor) -> Tensor:
        return _Product.apply(users, self.to_items, self.to_users)
