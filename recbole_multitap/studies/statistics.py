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


def difference_interval(one: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """The 95% interval of the mean of `one` less that of `other`, for the same users."""
    differences = one - other
    margin = _margin(differences)
    return differences.mean() - margin, differences.mean() + margin


def ratio_interval(one: np.ndarray, other: np.ndarray) -> tuple[float, float, float] | None:
    """The mean of `one` over that of `other`, for the same users, and the ends of its 95% interval
    by the delta method on the logarithm. None if a mean is zero, or there is only one user."""
    if len(one) < 2 or not (one.any() and other.any()):
        return None
    ratio = one.mean() / other.mean()
    factor = np.exp(_margin(one / one.mean() - other / other.mean()))
    return ratio, ratio / factor, ratio * factor


def _margin(values: np.ndarray) -> float:
    if len(values) < 2:
        return np.inf
    return stats.t.ppf(1 - ALPHA / 2, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values))


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjusted p-values: the chance of any false finding among them stays below ALPHA."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted
