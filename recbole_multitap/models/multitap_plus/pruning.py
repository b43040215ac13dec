"""Pair features at a cost for each user that does not grow with the data.

Each product on the way from a history to the items keeps only its largest entries, and the last is
computed only for the items that are asked for.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from sparse_dot_topn import sp_matmul_topn
from torch import Tensor

from recbole_multitap.data.lookup import padded, values_at

# How many users, items or words a walk keeps at each step.
BEAM = 48
# How many of an item's users, or of a user's items, it goes on to.
FAN_OUT = 64
# How many of a history's items it starts from.
LONGEST_HISTORY = 128
_MOST_ENTRIES_AN_ITEM = 24
_USERS_A_PASS = 16


def top_product(left: sparse.csr_array, right: sparse.csr_array, count: int) -> sparse.csr_array:
    """The `count` largest positive entries in each row of `left @ right`."""
    if left.nnz < right.shape[0]:
        # The library copies the indices of `right` at each call.
        used, columns = np.unique(left.indices, return_inverse=True)
        left = sparse.csr_array((left.data, columns, left.indptr), (left.shape[0], len(used)))
        right = right[used]
    if not (left.nnz and right.nnz):
        return sparse.csr_array((left.shape[0], right.shape[1]), dtype="f4")
    factors = (sparse.csr_matrix(factor, dtype="f4") for factor in (left, right))
    threads = torch.get_num_threads() if left.shape[0] > _USERS_A_PASS else 1
    return sparse.csr_array(sp_matmul_topn(*factors, count, threshold=0, n_threads=threads))


def top_of_rows(matrix: sparse.sparray, count: int) -> sparse.csr_array:
    """`matrix`, with at most the `count` largest entries in each row."""
    # In order, so that which of tied entries stay does not depend on the other rows.
    rows = _in_order(sparse.csr_array(matrix, dtype="f4"))
    if np.diff(rows.indptr).max(initial=0) <= count:
        return rows
    return _in_order(top_product(sparse.eye_array(rows.shape[0], format="csr"), rows, count))


def _in_order(rows: sparse.csr_array) -> sparse.csr_array:
    return rows if rows.has_sorted_indices else rows.sorted_indices()


class PrunedProduct:
    """Multiplies users' rows by the transpose of `matrix` [outputs, inputs]."""

    def __init__(self, matrix: np.ndarray | sparse.sparray) -> None:
        self._matrix = matrix

    @cached_property
    def _by_input(self) -> sparse.csr_array:
        return top_of_rows(self._matrix.T, FAN_OUT)

    @cached_property
    def _by_item(self) -> tuple[np.ndarray, np.ndarray]:
        rows = top_of_rows(self._matrix, _MOST_ENTRIES_AN_ITEM)
        return padded(rows, rows.indices.astype("i4")), padded(rows, rows.data)

    def spread(self, rows: sparse.csr_array, is_last: bool) -> sparse.csr_array:
        """[users, outputs], with `BEAM` entries a row at most unless the step `is_last`."""
        rows = top_of_rows(rows, LONGEST_HISTORY)
        return rows @ self._by_input if is_last else top_product(rows, self._by_input, BEAM)

    def at(self, profiles: Sequence[np.ndarray | sparse.csr_array], items: np.ndarray) -> Tensor:
        """[profiles, users, items], where the outputs are items and `items` are each user's."""
        if sparse.issparse(self._matrix):
            columns, weights = (table.take(items, 0) for table in self._by_item)
            flat = columns.reshape(len(items), -1)
            found = (values_at(profile, flat).reshape(columns.shape) for profile in profiles)
            return torch.from_numpy(np.stack([np.einsum("uiw,uiw->ui", f, weights) for f in found]))
        table, queries = torch.from_numpy(self._matrix), torch.from_numpy(np.stack(profiles, 1))
        passes = (t.split(_USERS_A_PASS) for t in (queries.float(), torch.from_numpy(items)))
        products = [
            some @ torch.embedding(table, own).transpose(1, 2)
            for some, own in zip(*passes, strict=True)
        ]
        return torch.cat(products).transpose(0, 1)
