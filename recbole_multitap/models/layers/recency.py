"""Interaction matrices in which old interactions count less."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from recbole_multitap.data.dataset import Domain
from recbole_multitap.data.history import Clock
from recbole_multitap.data.query import Query

# In median ages. The longest leaves time out in all but name.
HALF_LIVES = [1 / 2048, 1 / 512, 1 / 128, 1 / 32, 1 / 8, 1 / 2, 2, 32]
HALF_LIFE_SPACE = {"low": 2**-12, "high": 32, "log": True}


def grid_for(target: Domain, grid: Mapping[str, Sequence[Any]]) -> Mapping[str, Sequence[Any]]:
    """`grid`, less its half-lives if `target` has no times."""
    return {n: values for n, values in grid.items() if target.has_times or "half_life" not in n}


def decayed_matrix(target: Domain, half_life: float | None) -> sparse.csr_array:
    """`target.matrix`, where an interaction counts half at the age `half_life`, if there is one."""
    if half_life is None:
        return target.matrix
    history = Clock.of(target).history(target).latest
    return history.matrix(_decay(history.age, half_life))


def decayed_history(
    query: Query, domain: Domain, clock: Clock, half_life: float
) -> sparse.csr_array:
    """`query.matrix(domain)`, where an interaction counts half if it came `half_life` before the
    user's latest."""
    history = clock.history_in(query, domain).latest
    return history.matrix(_decay(history.age_for_user, half_life))


def _decay(age: np.ndarray, half_life: float) -> np.ndarray:
    """Hyperbolic, so that old interactions still decide where there are no recent ones."""
    return 1 / (1 + age / half_life)
