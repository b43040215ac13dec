"""RecBole's evaluator, fed with lists that we ranked.

Its own collector lets ties and NaN rank above chance, and builds a dense matrix for every batch.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from recbole.evaluator import Evaluator
from recbole.evaluator.collector import DataStruct
from recbole.evaluator.register import metrics_dict, smaller_metrics

from recbole_multitap.host.compat import removed_names


def measure(
    items: np.ndarray,
    hits: np.ndarray,
    wanted: np.ndarray,
    popularity: np.ndarray,
    metrics: Sequence[str],
    topk: Sequence[int],
    decimals: int,
) -> dict[str, float]:
    """`items` and `hits` are [users, max(topk)]. `wanted` [users] counts each user's held-out
    items, and `popularity` [items] each item's training rows."""
    lists = DataStruct()
    lists.set("rec.items", torch.from_numpy(items))
    lists.set("rec.topk", torch.from_numpy(np.column_stack([hits, wanted]).astype(np.int64)))
    lists.set("data.num_items", len(popularity))
    trained = np.flatnonzero(popularity)
    counts = zip(trained.tolist(), popularity[trained].tolist(), strict=True)
    lists.set("data.count_items", Counter(dict(counts)))
    config = {
        "metrics": metrics,
        "topk": list(topk),
        "metric_decimal_place": decimals,
        "tail_ratio": None,
    }
    with removed_names():
        return {name: float(value) for name, value in Evaluator(config).evaluate(lists).items()}


def measure_each_user(
    hits: np.ndarray, wanted: np.ndarray, metrics: Sequence[str]
) -> dict[str, np.ndarray]:
    """[users] for each metric, over the whole length of `hits` [users, k]."""
    config = {"topk": [hits.shape[1]], "metric_decimal_place": 0}
    values = {}
    with removed_names():
        for name in metrics:
            arguments = (hits,) if name in ("hit", "mrr", "precision") else (hits, wanted)
            values[name] = metrics_dict[name](config).metric_info(*arguments)[:, -1].astype(float)
    return values


def smaller_is_better(metric: str) -> bool:
    return metric.partition("@")[0] in smaller_metrics
