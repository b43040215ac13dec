"""The one level function behind Eq. 1, 5 and 7."""

import numpy as np
import pandas as pd

LEVEL_NAMES = {1: "Low", 2: "Middle", 3: "High"}
# Part of the key of prepared personas: raise it when a value can get another level.
REVISION = 2


def tertile_levels(
    values: pd.Series,
    groups: pd.Series | None = None,
    reference: pd.Series | None = None,
    *,
    pin_ends: bool = True,
) -> pd.Series:
    """Each value's tertile (1, 2 or 3) within its group. A missing value or group gives NaN.

    On untied values this is the paper's comparison with the 1/3 and 2/3 quantiles. A group's
    highest value is High and its lowest is Low, however many share it. Other tied values get the
    level of their middle rank. A group of one, or of equal values, is all Middle.

    Args:
        values: What is ranked.
        groups: Each value's group. Without them, all are one.
        reference: Marks the entries that set the thresholds. A group with none marked uses all.
        pin_ends: False gives the ends the level of their middle rank too.
    """
    group = np.zeros(len(values), int) if groups is None else pd.factorize(groups)[0]
    rank = pd.factorize(values, sort=True)[0]
    known = (group >= 0) & (rank >= 0)
    marked = known if reference is None else known & reference.to_numpy(bool)
    marked = marked | (known & ~np.isin(group, group[marked]))

    # One sorted array serves every group: each has its own range of keys.
    keys = group.astype(np.int64) * len(values) + rank.clip(min=0)
    ladder = np.sort(keys[marked])
    # Most values are tied, so each distinct one is placed once.
    entries, keys = pd.factorize(keys)
    first_key = keys - keys % max(len(values), 1)
    start = ladder.searchsorted(first_key)
    size = ladder.searchsorted(first_key + len(values)) - start
    below = ladder.searchsorted(keys) - start
    above = start + size - ladder.searchsorted(keys, "right")
    twice_mid_rank = below + size - above - 1

    # Whole numbers, because a rank can fall exactly on a threshold.
    position, third = 3 * twice_mid_rank, 2 * (size - 1)
    levels = 1 + (position >= third) + (position >= 2 * third)
    if pin_ends:
        levels[above == 0] = 3
        levels[below == 0] = 1
    levels[(above == 0) & (below == 0)] = 2
    return pd.Series(levels[entries], index=values.index).where(known)
