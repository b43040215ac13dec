"""RecBole's evaluator, fed with lists that we ranked.

Its own collector lets ties and NaN rank above chance, and builds a dense matrix for every batch.
It is imported on first use, since that takes seconds and serving needs none of it.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from recbole_multitap.host.compat import removed_names

# These count the items of all lists together, and would take the padding for one.
_OF_ALL_LISTS = ("itemcoverage", "giniindex", "shannonentropy")


def measure(
    items: np.ndarray,
    hits: np.ndarray,
    relevant: np.ndarray,
    popularity: np.ndarray,
    n_candidates: int,
    metrics: Sequence[str],
    topk: Sequence[int],
    decimals: int,
) -> dict[str, float]:
    """Each of `metrics` at each of `topk`, to `decimals` places.

    Args:
        items: The lists, [users, max(topk)]. Item 0 pads one that runs short.
        hits: Which of their entries are in the ground truth.
        relevant: [users], how many items the ground truth has for each.
        popularity: [items], each item's training interactions.
        n_candidates: How many items could be listed.
    """
    from recbole.evaluator import Evaluator
    from recbole.evaluator.collector import DataStruct

    lists = DataStruct()
    lists.set("rec.topk", torch.from_numpy(np.column_stack([hits, relevant]).astype(np.int64)))
    lists.set("data.num_items", n_candidates)
    trained = np.flatnonzero(popularity)
    counts = zip(trained.tolist(), popularity[trained].tolist(), strict=True)
    lists.set("data.count_items", Counter(dict(counts)))

    def evaluate(name: str, listed: np.ndarray, lengths: Sequence[int]) -> list[float]:
        lists.set("rec.items", torch.from_numpy(listed))
        config = {"metrics": [name], "topk": list(lengths), "metric_decimal_place": decimals}
        with removed_names():
            found = Evaluator(config | {"tail_ratio": None}).evaluate(lists)
        return [float(found[f"{name}@{k}"]) for k in lengths]

    values: dict[str, float] = {}
    for name in metrics:
        if name in _OF_ALL_LISTS:
            columns = (items[:, :k][items[:, :k] > 0][:, None] for k in topk)
            found = [evaluate(name, listed, [1])[0] if len(listed) else 0.0 for listed in columns]
        else:
            found = evaluate(name, items, topk)
        values |= {f"{name}@{k}": value for k, value in zip(topk, found, strict=True)}
    return values


def measure_each_user(
    hits: np.ndarray, relevant: np.ndarray, metrics: Sequence[str]
) -> dict[str, np.ndarray]:
    """[users] for each of `metrics`, over the whole length of `hits` [users, k]."""
    from recbole.evaluator.register import metrics_dict

    config = {"topk": [hits.shape[1]], "metric_decimal_place": 0}
    values = {}
    with removed_names():
        for name in metrics:
            arguments = (hits,) if name in ("hit", "mrr", "precision") else (hits, relevant)
            values[name] = metrics_dict[name](config).metric_info(*arguments)[:, -1].astype(float)
    return values


def smaller_is_better(metric: str) -> bool:
    from recbole.evaluator.register import smaller_metrics

    return metric.partition("@")[0] in smaller_metrics
