"""Look-ups whose time follows what is asked, and not the size of what is searched."""

import numpy as np
import pandas as pd
from scipy import sparse

# Few enough for their table to stay in the processor's cache.
_ROWS_A_PASS = 16


def numbers_in(known: pd.Index, ids: pd.Index | pd.Series) -> np.ndarray:
    """The place of each of `ids` in `known`, or -1."""
    # With another type of text, pandas would convert and hash all of `known` at each call.
    return known.get_indexer(pd.Index(ids, dtype=known.dtype))


def values_at(matrix: sparse.csr_array, columns: np.ndarray) -> np.ndarray:
    """`matrix[row, columns[row]]` for every row, in float32.

    SciPy would first sort each row, which takes longer than the products that made them.

    Args:
        matrix: With no duplicate entries.
        columns: [rows, any number].

    Example:
        >>> values_at(sparse.csr_array([[0, 5], [7, 0]]), np.array([[1, 0], [1, 1]])).tolist()
        [[5.0, 0.0], [0.0, 0.0]]
    """
    found = np.empty(columns.shape, np.float32)
    # Each column's place in a narrow dense table. Place 0 takes those that do not matter.
    places = np.zeros(matrix.shape[1], np.int32)
    for start in range(0, len(columns), _ROWS_A_PASS):
        asked = columns[start : start + _ROWS_A_PASS]
        ends = matrix.indptr[start : start + len(asked) + 1]
        held = matrix.indices[ends[0] : ends[-1]]
        keys = held if len(held) < asked.size else asked.ravel()
        places[keys] = np.arange(1, len(keys) + 1, dtype=np.int32)
        table = np.zeros(len(asked) * (len(keys) + 1), np.float32)
        offsets = np.arange(0, len(table), len(keys) + 1)
        table[places.take(held) + offsets.repeat(np.diff(ends))] = matrix.data[ends[0] : ends[-1]]
        table.take(places.take(asked) + offsets[:, None], out=found[start : start + len(asked)])
        places[keys] = 0
    return found


def padded(matrix: sparse.csr_array, values: np.ndarray, width: int | None = None) -> np.ndarray:
    """[rows, width]: `values`, one for each entry of `matrix`, by row and then zeros.

    Args:
        matrix: No row is longer than `width`.
        values: Its `indices` or its `data`.
        width: By default, that of the longest row.
    """
    lengths = np.diff(matrix.indptr)
    is_held = np.arange(width or lengths.max(initial=1)) < lengths[:, None]
    found = np.zeros(is_held.shape, values.dtype)
    found[is_held] = values[: matrix.indptr[-1]]
    return found
