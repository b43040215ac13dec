"""A run's metrics for overlapping, target-only and source-only users, each apart."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dataset_prep.store.folder import PARTS
from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.evaluation.full_ranking import Evaluation, lists_in_turn
from recbole_multitap.evaluation.serving import POPULAR, Serving


@dataclass(frozen=True)
class SegmentResult:
    """What one segment's lists came to.

    Attributes:
        summary: Its entry in `result.json`.
        valid_score: The unrounded `valid_metric`, or None with no validation user.
        tested: [test users, the longest of `topk`] items.
    """

    summary: dict[str, Any]
    valid_score: float | None
    tested: np.ndarray


def evaluate_segments(serving: Serving, settings: TrainingSettings) -> dict[str, SegmentResult]:
    """Validate and test the lists of `serving`, by the measures in `settings`."""
    segments = serving.split.segments()
    return {name: _evaluate(serving, settings, users) for name, users in segments.items()}


def _evaluate(serving: Serving, settings: TrainingSettings, users: np.ndarray) -> SegmentResult:
    target, longest = serving.split.target, max(settings.topk)
    valid, test = (Evaluation(target, part, settings, users) for part in ("valid", "test"))
    validated, tested = lists_in_turn(serving, [valid, test], max(longest, valid.criterion_k))
    has_interaction = np.diff(target.matrix(PARTS).indptr) > 0
    summary = {
        "users": int(has_interaction[users].sum()),
        "test_users": len(test.users),
        "fallback": int((serving.basis[test.users] == POPULAR).sum()),
        "valid": valid.report_on(validated),
        "test": test.report_on(tested),
        "counts": {
            "valid": valid.ground_truth.nnz,
            "test": test.ground_truth.nnz,
            "unreachable": test.unreachable,
        },
    }
    score = valid.criterion_on(validated) if len(validated) else None
    return SegmentResult(summary, score, tested[:, :longest].copy())


def evaluate_hidden_users(serving: Serving, settings: TrainingSettings) -> dict[str, Any]:
    """The lists of `serving` against popularity, for the users whose target interactions
    `split.hidden_users` hid: on that history, and on their later interactions."""
    target = serving.split.target
    users = np.unique(target.interactions["user"][target.interactions.hidden])
    by_popularity = replace(serving, basis=np.full_like(serving.basis, POPULAR))
    report = {}
    for name, part in (("history", "train"), ("valid", "valid"), ("test", "test")):
        evaluation = Evaluation(target, part, settings, users)
        if len(evaluation.users):
            report[name] = {
                "users": len(evaluation.users),
                "model": evaluation.report(serving),
                "popularity": evaluation.report(by_popularity),
            }
    return report
