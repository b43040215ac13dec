"""Paired tests over users."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

ALPHA = 0.05


def paired_p(one: np.ndarray, other: np.ndarray) -> float:
    """The two-sided paired t-test of two models' values for the same users."""
    differences = one - other
    if len(differences) < 2 or not differences.any():
        return 1.0
    error = differences.std(ddof=1) / np.sqrt(len(differences))
    return (
        float(2 * stats.t.sf(abs(differences.mean()) / error, len(differences) - 1))
        if error
        else 0.0
    )


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjusted p-values: the chance of any false finding among them stays below ALPHA."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted
