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
    if isinstance(matrix, np.ndarray):
        lengths = (abs(matrix) ** norm).sum(1) ** (1 / norm)
        return matrix / np.where(lengths > 0, lengths, 1)[:, None]
    rows = matrix.tocsr()
    sums = with_values(rows, abs(rows.data) ** norm).sum(1)
    return weighted_rows(rows, np.where(sums > 0, sums, 1) ** (-1 / norm))


def with_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """`matrix` with other `values`. SciPy's own arithmetic sorts or converts it first."""
    return sparse.csr_array((values, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)


def weighted_rows(matrix: sparse.csr_array, weights: np.ndarray) -> sparse.csr_array:
    """Each row of `matrix` times its one of `weights`."""
    return with_values(matrix, matrix.data * weights.repeat(np.diff(matrix.indptr)))


def weighted_columns(matrix: sparse.csr_array, weights: np.ndarray) -> sparse.csr_array:
    """Each column of `matrix` times its one of `weights`."""
    return with_values(matrix, matrix.data * weights[matrix.indices])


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
