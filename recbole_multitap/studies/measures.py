"""A finished run's tested lists, measured user by user so that runs can be tested in pairs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from recbole_multitap.config.settings import METRICS_BY_USER, TrainingSettings
from recbole_multitap.data.split import OVERLAPPING, Split
from recbole_multitap.evaluation.full_ranking import NEW, REPEATS, Evaluation, find_hits
from recbole_multitap.evaluation.protocol import evaluation_of
from recbole_multitap.evaluation.segments import APART, tested_name
from recbole_multitap.host.metrics import measure_each_user
from recbole_multitap.runs.contents import Contents
from recbole_multitap.runs.folder import RunFolder

# The paper's two. Charts and verdicts give them at the shortest list length, whatever is asked.
HEADLINE = ("hit", "ndcg")


@dataclass(frozen=True)
class Measured:
    """One run.

    Attributes:
        figures: Of the overlapping users, unless a name starts with another test's. A metric with
            no `@k` is at the shortest list length.
        users: Each overlapping test user's part of each metric at each length.
        seconds: By stage.
    """

    figures: dict[str, float]
    users: pd.DataFrame
    seconds: dict[str, float]


def requested(settings: TrainingSettings) -> list[str]:
    """Every metric of `settings` at every list length, as in `hit@5`."""
    return [f"{name}@{k}" for k in sorted(set(settings.topk)) for name in settings.metrics]


def tests_of(split: Split, settings: TrainingSettings) -> dict[str, Evaluation]:
    """Those with any user: of each segment, and of the overlapping users' repeats and new items."""
    segments = split.segments()
    if split.evaluated_segment != OVERLAPPING:
        # The first test is over these users already.
        del segments[split.evaluated_segment]
    tests = {name: (users, "") for name, users in segments.items()}
    if split.target.repeats:
        tests |= {APART[only]: (segments[OVERLAPPING], only) for only in (REPEATS, NEW)}
    every = {
        name: evaluation_of(split.target, "test", settings, users, only or None)
        for name, (users, only) in tests.items()
    }
    return {name: test for name, test in every.items() if len(test.users)}


def tested_lists(path: Path) -> dict[str, np.ndarray]:
    """Those of the run folder `path`, by the names that `tests_of` gives."""
    stored = Contents(path, RunFolder(path).open()).tensors("tested")
    names = {tested_name(OVERLAPPING, only): name for only, name in APART.items()}
    return {names.get(name, name): lists.numpy().copy() for name, lists in stored.items()}


def measure_lists(
    lists: np.ndarray, truth: sparse.csr_array, metrics: Sequence[str]
) -> pd.DataFrame:
    """The `metrics` of each of `lists` [rows, k] that has any item in the ground `truth`."""
    hits, relevant = find_hits(lists, truth)
    return pd.DataFrame(measure_each_user(hits[relevant > 0], relevant[relevant > 0], metrics))


def measure_run(
    path: Path, split: Split, tests: Mapping[str, Evaluation], settings: TrainingSettings
) -> Measured:
    """Measure the run in `path` on the `tests` of `split`, by the measures in `settings`."""
    folder, target, shortest = RunFolder(path), split.dataset.target, min(settings.topk)
    record, result = folder.open(), json.loads(folder.result.read_bytes())
    reported, tested = {**result, **result["segments"], OVERLAPPING: result}, tested_lists(path)
    metrics = [name for name in METRICS_BY_USER if name in {*HEADLINE, *settings.metrics}]

    def by_row(test: str, k: int, items: np.ndarray | int = 1) -> pd.DataFrame:
        return measure_lists(
            tested[test][:, :k], (tests[test].ground_truth * items).tocsr(), metrics
        )

    # These lead the table's columns.
    figures, rows = dict.fromkeys(HEADLINE, 0.0) | {"valid": record["valid_score"]}, {}
    for name in tests:
        each_k = (by_row(name, k).add_suffix(f"@{k}") for k in sorted(set(settings.topk)))
        rows[name] = pd.concat(each_k, axis=1)
        # result.json has the metrics of all lists together, and the others rounded.
        own = reported[name]["test"] | rows[name].mean().to_dict() | _shares(reported[name])
        own |= {metric: own[f"{metric}@{shortest}"] for metric in HEADLINE}
        figures |= {column_name(name, column): value for column, value in own.items()}
    is_warm = np.pad(target.popularity > 0, (0, len(split.target.items) - target.n_items))
    for prefix, items in (("warm_", is_warm), ("cold_", ~is_warm)):
        means = by_row(OVERLAPPING, shortest, items)[list(HEADLINE)].mean()
        figures |= means.add_prefix(prefix).to_dict()
    listed = np.setdiff1d(tested[OVERLAPPING][:, :shortest], [0])
    figures["coverage"] = len(listed) / split.dataset.candidates.sum()
    # Sampled ranking has a row for each interaction, and a user's rows are not independent.
    users = rows[OVERLAPPING].groupby(tests[OVERLAPPING].users).sum()
    return Measured(figures, users * (len(users) / len(rows[OVERLAPPING])), record["stage_seconds"])


def column_name(test: str, figure: str) -> str:
    """What a table calls a `figure` of one `test`."""
    return figure if test == OVERLAPPING else f"{test}_{figure}"


def _shares(segment: Mapping[str, Any]) -> dict[str, float]:
    """Of the test users and test interactions of a `segment` of result.json."""
    counts = segment["counts"]
    return {
        "fallback": segment["fallback"] / segment["test_users"],
        "unreachable": counts["unreachable"] / counts["test"],
    }
