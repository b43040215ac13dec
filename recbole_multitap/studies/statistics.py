"""Paired tests over users."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

ALPHA = 0.05


def paired_p(one: np.ndarray, other: np.ndarray) -> float:
    """The two-sided paired t-test of two models' values for the same users."""
    differences = one - other
    # SciPy has no answer where the differences do not vary.
    if len(differences) < 2 or not np.ptp(differences):
        return float(len(differences) < 2 or not differences.any())
    return float(stats.ttest_rel(one, other).pvalue)


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjusted p-values: the chance of any false finding among them stays below ALPHA."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted
