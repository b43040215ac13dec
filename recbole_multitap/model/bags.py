"""Sparse products by `embedding_bag`, which beats `torch.sparse.mm` on CPUs."""

from typing import Any

import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

# Few enough to stay in a processor's cache.
_VALUES_A_GATHER = 2**18


class SparseMatrix(nn.Module):
    """A fixed matrix, which multiplies dense ones."""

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
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = functional.pad(lengths.cumsum(0), (1, 0))
        entries = (self.starts[rows] - starts[:-1]).repeat_interleave(lengths)
        entries += torch.arange(len(entries), device=entries.device)
        return _bags(self.columns[entries], starts, self.values[entries], dense)


def margins(users: Tensor, items: Tensor, triples: Tensor) -> Tensor:
    """`users[u] · (items[i] - items[j])` for each row (u, i, j) of `triples`."""
    return _Margins.apply(users, items, triples)


def gather_blocks(rows: Tensor, table: Tensor) -> tuple[Tensor, ...]:
    """`rows`, in blocks that each gather little enough of `table`. A GPU takes all at once."""
    return rows.split(max(1, _VALUES_A_GATHER // table.shape[1])) if table.is_cpu else (rows,)


class _Margins(torch.autograd.Function):
    """It holds no vector for each triple, and the gradients are two sparse products."""

    @staticmethod
    def forward(ctx: Any, users: Tensor, items: Tensor, triples: Tensor) -> Tensor:
        ctx.save_for_backward(users, items, triples)

        def of(user: Tensor, better: Tensor, worse: Tensor) -> Tensor:
            gaps = items.index_select(0, better).sub_(items.index_select(0, worse))
            return gaps.mul_(users.index_select(0, user)).sum(1)

        return torch.cat([of(*block.T) for block in gather_blocks(triples, items)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        users, items, triples = ctx.saved_tensors
        user, item = triples[:, 0].repeat(2), triples[:, 1:].T.flatten()
        signed = torch.cat([gradient, -gradient])
        of_items = None
        if ctx.needs_input_grad[1]:
            of_items = _product(item, user, signed, users, len(items))
        return _product(user, item, signed, items, len(users)), of_items, None


def _product(rows: Tensor, columns: Tensor, values: Tensor, dense: Tensor, height: int) -> Tensor:
    """`dense`, multiplied by the sparse matrix that has these entries, in any order."""
    rows, order = rows.sort(stable=True)
    starts = torch.searchsorted(rows, torch.arange(height + 1, device=rows.device))
    return _bags(columns[order], starts, values[order], dense.detach())


def _bags(columns: Tensor, starts: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    return functional.embedding_bag(
        columns, dense, starts, mode="sum", per_sample_weights=values, include_last_offset=True
    )
