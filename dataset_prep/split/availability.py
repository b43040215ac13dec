"""Which items may be recommended. One rule serves testing, training and serving."""

import numpy as np
import pandas as pd

DATES = ["available_from", "available_until"]


def is_available(items: pd.DataFrame, has_interaction: np.ndarray, moment: float) -> np.ndarray:
    """Mark the items that are on offer at a moment.

    An item is available from its first interaction or its `available_from`, whichever is earlier,
    until its `available_until`.

    Args:
        items: A table with `available_from` and `available_until`, in seconds or NaN.
        has_interaction: For each item, whether anyone had it before the moment.
        moment: Seconds since 1970. With NaN there is no global time, and dates play no part.

    Example:
        >>> items = pd.DataFrame({"available_from": [5, 50], "available_until": np.nan})
        >>> is_available(items, np.array([False, False]), 10).tolist()
        [True, False]
    """
    start, end = items[DATES].to_numpy(float).T
    return (has_interaction | (start <= moment)) & ~(end <= moment)
