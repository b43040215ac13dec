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
        self.register_buffer("starts", torch.tensor(rows.indptr).long(), persistent=False)
        self.register_buffer("values", torch.tensor(rows.data).float(), persistent=False)

    def forward(self, dense: Tensor) -> Tensor:
        """The product, with no gradient."""
        return _bags(self.columns, self.starts, self.values, dense.detach())

    def rows_of_product(self, rows: Tensor, dense: Tensor) -> Tensor:
        """`(matrix @ dense)[rows]`, with its gradient, at the cost of those rows alone."""
        distinct, places = rows.unique(return_inverse=True)
        lengths = self.starts[distinct + 1] - self.starts[distinct]
        starts = functional.pad(lengths.cumsum(0), (1, 0))
        entries = (self.starts[distinct] - starts[:-1]).repeat_interleave(lengths)
        entries += torch.arange(len(entries), device=entries.device)
        product = _bags(self.columns[entries], starts, self.values[entries], dense)
        return product.index_select(0, places)


def _bags(columns: Tensor, starts: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    return functional.embedding_bag(
        columns, dense, starts, mode="sum", per_sample_weights=values, include_last_offset=True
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
    items. So users_{k+2} = R·Rᵀ·users_k, and the items' layers sum to items_0 + Rᵀ(users_0 + ... +
    users_{n-1}). Only the users' layers need computing, and there are usually far more items.
    """

    loops: Tensor

    def __init__(self, interactions: sparse.sparray, n_layers: int) -> None:
        super().__init__()
        edges = sparse.csr_array(interactions, dtype=np.float64)
        user_scale, item_scale = (
            sparse.diags_array(np.maximum(edges.sum(axis), 1) ** -0.5) for axis in (1, 0)
        )
        normalised = user_scale @ edges @ item_scale
        self.to_users, self.to_items = SparseMatrix(normalised), SparseMatrix(normalised.T)
        # Most items have one user, and add only to the diagonal of R·Rᵀ.
        is_link = edges.sum(0) > 1
        links = normalised[:, is_link]
        self.from_links, self.to_links = SparseMatrix(links), SparseMatrix(links.T)
        loops = torch.tensor(normalised[:, ~is_link].power(2).sum(1)).float()
        self.register_buffer("loops", loops[:, None], persistent=False)
        self.n_layers = n_layers

    def forward(
        self, users: Tensor, items: Tensor, chosen: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """From layer 0, [users, d] and [items, d], to the final vectors of every user and of the
        `chosen` items (all by default)."""
        layers = [users, _Product.apply(items, self.to_users, self.to_items)]
        while len(layers) <= self.n_layers:
            linked = _Product.apply(layers[-2], self.to_links, self.from_links)
            linked = _Product.apply(linked, self.from_links, self.to_links)
            layers.append(linked.addcmul(self.loops, layers[-2]))
        early = sum(layers[: self.n_layers], torch.zeros_like(users))
        if chosen is None or not items.is_cpu:
            # A GPU would have to stop and count the chosen rows' entries.
            item_sums = items + _Product.apply(early, self.to_items, self.to_users)
            item_sums = item_sums if chosen is None else self.pick(item_sums, chosen)
        else:
            item_sums = self.pick(items, chosen) + self.to_items.rows_of_product(chosen, early)
        count = self.n_layers + 1
        return (early + layers[self.n_layers]) / count, item_sums / count

    def pick(self, items: Tensor, chosen: Tensor) -> Tensor:
        """`items[chosen]`. Its gradient is sparse where the graph's dense one will absorb it."""
        return functional.embedding(chosen, items, sparse=items.is_cpu and self.n_layers > 0)
