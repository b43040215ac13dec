"""Sparse products by `embedding_bag`, which beats `torch.sparse.mm` on CPUs."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

Matrix = TypeVar("Matrix", np.ndarray, sparse.csr_array)
_CSR = ("data", "indices", "indptr")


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


def unit_rows(matrix: Matrix, norm: int = 2) -> Matrix:
    """Scale each row of `matrix` to length 1 in the 1- or 2-`norm`. A row of zeros stays.

    It spares serving the second that importing scikit-learn takes.

    Example:
        >>> unit_rows(np.array([[3.0, 4.0], [0.0, 0.0]])).tolist()
        [[0.6, 0.8], [0.0, 0.0]]
    """
    lengths = (abs(matrix) ** norm).sum(1) ** (1 / norm)
    scaled = matrix / np.where(lengths > 0, lengths, 1)[:, None]
    return scaled if isinstance(matrix, np.ndarray) else sparse.csr_array(scaled)


def cosines(vectors: Tensor, items: np.ndarray, is_meant: np.ndarray | bool = True) -> Tensor:
    """[items, all]: the cosines of the rows `items` of `vectors` with every row.

    A pair is -inf if either vector is zero, or is not marked in `is_meant`.

    Example:
        >>> cosines(torch.tensor([[0.0, 0], [1, 0], [0, 2]]), np.array([1])).tolist()
        [[-inf, 1.0, 0.0]]
    """
    units = functional.normalize(vectors.detach().float().cpu(), dim=1)
    is_void = torch.from_numpy(~(units.any(1).numpy() & is_meant))
    return (units[items] @ units.T).masked_fill_(is_void[items, None] | is_void, -torch.inf)


def csr_tensors(matrix: sparse.csr_array, name: str) -> dict[str, Tensor]:
    """`matrix` as tensors whose names start with `name`."""
    return {f"{name}/{part}": torch.tensor(getattr(matrix, part)) for part in (*_CSR, "shape")}


def csr_from_tensors(tensors: Mapping[str, Tensor], name: str) -> sparse.csr_array:
    """The inverse of `csr_tensors`."""
    arrays = tuple(tensors[f"{name}/{part}"].numpy() for part in _CSR)
    return sparse.csr_array(arrays, tuple(tensors[f"{name}/shape"].tolist()))


def _bags(columns: Tensor, starts: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    return functional.embedding_bag(
        columns, dense, starts, mode="sum", per_sample_weights=values, include_last_offset=True
    )
