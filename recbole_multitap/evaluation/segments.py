"""A run's metrics for overlapping, target-only and source-only users, each apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dataset_prep.store.folder import PARTS
from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.evaluation.full_ranking import NEW, REPEATS, Evaluation
from recbole_multitap.evaluation.protocol import evaluation_of
from recbole_multitap.evaluation.serving import POPULAR, Serving

# What result.json calls the metrics of each kind of list, where repeats are kept.
APART: dict[str | None, str] = {REPEATS: "repeats", NEW: "new_items"}


@dataclass(frozen=True)
class SegmentResult:
    """What one segment's lists came to.

    Attributes:
        summary: Its entry in `result.json`.
        valid_score: The unrounded `valid_metric`, or None with no validation user.
        tested: [test users, the longest of `topk`] items, by what the lists were limited to.
    """

    summary: dict[str, Any]
    valid_score: float | None
    tested: dict[str | None, np.ndarray]


def tested_name(segment: str, only: str | None) -> str:
    """What a run folder calls the lists of a `segment` that are limited to `only` one kind."""
    return f"{segment}/{only}" if only else segment


def evaluate_segments(serving: Serving, settings: TrainingSettings) -> dict[str, SegmentResult]:
    """Validate and test the lists of `serving`, by the measures in `settings`."""
    segments = serving.split.segments()
    return {name: _evaluate(serving, settings, users) for name, users in segments.items()}


def _evaluate(serving: Serving, settings: TrainingSettings, users: np.ndarray) -> SegmentResult:
    target, longest = serving.split.target, max(settings.topk)
    # In this order, each leaves out all that those before it do.
    kinds = (None, REPEATS, NEW) if target.repeats else (None,)
    parts = [
        evaluation_of(target, part, settings, users, only) for only in kinds for part in PARTS[1:]
    ]
    valid = parts[0]
    lists = valid.lists_of(serving, parts, max(longest, valid.criterion_k))
    has_interaction = np.diff(target.matrix(PARTS).indptr) > 0
    summary, *apart = (
        _summary(serving, parts[start : start + 2], lists[start : start + 2])
        for start in range(0, len(parts), 2)
    )
    summary = {"users": int(has_interaction[users].sum()), **summary}
    summary |= dict(zip(map(APART.__getitem__, kinds[1:]), apart, strict=True))
    score = valid.criterion_on(lists[0]) if len(lists[0]) else None
    tested = {
        only: found[:, :longest].copy() for only, found in zip(kinds, lists[1::2], strict=True)
    }
    return SegmentResult(summary, score, tested)


def _summary(
    serving: Serving, parts: Sequence[Evaluation], lists: Sequence[np.ndarray]
) -> dict[str, Any]:
    valid, test = parts
    return {
        "test_users": test.n_users,
        "fallback": int((serving.basis[np.unique(test.users)] == POPULAR).sum()),
        "valid": valid.report_on(lists[0]),
        "test": test.report_on(lists[1]),
        "counts": {
            "valid": valid.interactions,
            "test": test.interactions,
            "unreachable": test.unreachable,
        },
    }


def evaluate_hidden_users(serving: Serving, settings: TrainingSettings) -> dict[str, Any]:
    """The lists of `serving` against popularity, for the users whose target interactions
    `split.hidden_users` hid: on that history, and on their later interactions."""
    target = serving.split.target
    users = np.unique(target.interactions["user"][target.interactions.hidden])
    popularity = torch.tensor(serving.split.dataset.target.popularity)
    report = {}
    for name, part in (("history", "train"), ("valid", "valid"), ("test", "test")):
        evaluation = evaluation_of(target, part, settings, users)
        if len(evaluation.users):
            report[name] = {
                "users": evaluation.n_users,
                "model": evaluation.report(serving),
                "popularity": evaluation.report(lambda users: popularity.repeat(len(users), 1)),
            }
    return report
