"""What RecBole expects of libraries that have since changed."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.sparse import dok_matrix


def _update(matrix: Any, entries: dict[tuple[int, int], float]) -> None:
    matrix._dict.update(entries)


_REMOVED = [(np, "float", float), (np, "NINF", -np.inf), (dok_matrix, "_update", _update)]


def put_back_removed_names() -> list[tuple[Any, str]]:
    """Put back the names that RecBole and RecBole-CDR still use. Return those that were gone."""
    missing = [entry for entry in _REMOVED if entry[1] not in vars(entry[0])]
    for owner, name, value in missing:
        setattr(owner, name, value)
    return [(owner, name) for owner, name, _ in missing]


@contextmanager
def removed_names() -> Iterator[None]:
    """Put back the removed names for this block only."""
    missing = put_back_removed_names()
    try:
        with warnings.catch_warnings():
            # Its calls to deprecated torch and scipy functions are nothing that a user can cure.
            warnings.filterwarnings("ignore", module=r"recbole(_cdr)?\.")
            yield
    finally:
        for owner, name in missing:
            delattr(owner, name)
