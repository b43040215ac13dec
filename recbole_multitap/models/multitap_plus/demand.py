"""Whether an item's demand will last: how it is spread over time, and whom it comes from.

A burst from one campaign ends. Orders that come week after week from returning users go on.
"""

import numpy as np
import pandas as pd

from recbole_multitap.data.history import History
from recbole_multitap.models.multitap_plus.feature_table import STEADY_HALF_LIVES

# In the units of `Clock`.
_PERIOD = 1 / 32
_HALF_LIFE = 1 / 8
_YOUNGEST = 0.01
# The whole domain's mean counts as this many of an item's latest interactions.
_PRIOR_WEIGHT = 0.3


def demand_features(history: History) -> dict[str, np.ndarray]:
    """Each is [items], from the `history` of all users. It is void for an item with none."""
    users, items, age, n_items = history.users, history.items, history.age, history.shape[1]
    weights = 1 / (1 + age / _HALF_LIFE)

    def log_age(ages: pd.Series) -> np.ndarray:
        return np.log(ages.reindex(range(n_items)).fillna(0.3).to_numpy() + _YOUNGEST)

    def mean(values: np.ndarray) -> np.ndarray:
        total = np.bincount(items, weights * values, n_items)
        prior = _PRIOR_WEIGHT * total.sum() / weights.sum()
        return (total + prior) / (np.bincount(items, weights, n_items) + _PRIOR_WEIGHT)

    def trend(items: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log1p(3 * np.bincount(items, weights, n_items))

    by_item, recency = history.ages_by("item"), 0.5 ** (age / _HALF_LIFE)
    periods = pd.DataFrame({"item": items, "age": age // _PERIOD * _PERIOD}).drop_duplicates()
    is_first_visit = age >= history.ages_by("user").transform("max").to_numpy()
    return {
        "age_spread": log_age(by_item.std()),
        "median_age": log_age(by_item.median()),
        "recent_age": log_age(by_item.quantile(0.2)),
        "newcomers": mean(is_first_visit),
        "basket": mean(np.log(pd.Series(age).groupby([users, age]).transform("size").to_numpy())),
        "buyers_stayed": mean(np.log(history.age_for_user + _YOUNGEST)),
        "buyers_idle": mean(np.log(age - history.age_for_user + _YOUNGEST)),
        "user_trend": trend(items, recency / np.sqrt(np.bincount(users)[users])),
        "returning_trend": trend(items, recency * ~is_first_visit),
    } | {
        # A period counts once, however many interactions it has.
        f"steady_{life:g}": trend(
            periods["item"].to_numpy(), 0.5 ** (periods.age.to_numpy() / life)
        )
        for life in STEADY_HALF_LIVES
    }
