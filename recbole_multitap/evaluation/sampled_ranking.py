"""Sampled ranking, as much of the field publishes it. Its figures are far above full ranking's."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from dataset_prep.store.folder import PARTS
from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.data.split import DomainSplit
from recbole_multitap.evaluation.full_ranking import REPEATS, Evaluation, join_shares
from recbole_multitap.evaluation.ranking import Ranker, Scorer, scores_at
from recbole_multitap.runtime.process_group import GROUP

_DRAWS_BY_REJECTION = 3


class SampledEvaluation(Evaluation):
    """Ranks each item of the ground truth on its own, among its user's sampled negatives. So
    `users`, the `ground_truth` and the lists have a row for each such item.

    The negatives depend on the data and on `eval_args` alone, and so are the same for every model.
    """

    def __init__(
        self,
        domain: DomainSplit,
        part: str,
        settings: TrainingSettings,
        users: np.ndarray,
        only: str | None = None,
    ) -> None:
        super().__init__(domain, part, settings, users, only)
        self._part, self._only = PARTS.index(part), only
        self._distinct, self._truth = self.users, self.ground_truth
        self._owners, self._positives = self._truth.nonzero()
        self.users, rows = self._distinct[self._owners], np.arange(len(self._owners))
        entries = (np.ones(len(rows), "f4"), (rows, self._positives))
        self.ground_truth = sparse.csr_array(entries, (len(rows), self._truth.shape[1]))

    @cached_property
    def negatives(self) -> np.ndarray:
        """[distinct users, N] candidates that full ranking would set against the user's ground
        truth, each at most once. Item 0 pads where there are too few."""
        arguments, n_items = self._settings.eval_args, len(self._candidates)
        is_popular = arguments.mode.startswith("pop")
        weights = self._candidates * (self._popularity if is_popular else 1.0)
        cumulative = weights.cumsum()
        negatives = np.zeros((len(self._distinct), arguments.negatives), np.int32)
        for place, user in enumerate(self._distinct):
            seen, truth = _row(self.seen, user), _row(self._truth, place)
            is_free = np.full(max(n_items, self.seen.shape[1]), self._only != REPEATS)
            is_free[seen], is_free[truth] = self._only == REPEATS, False
            random = np.random.default_rng([arguments.seed, self._part, user])
            drawn = _draw(weights, cumulative, is_free[:n_items], arguments.negatives, random)
            negatives[place, : len(drawn)] = drawn
        return negatives

    @staticmethod
    def lists_of(scorer: Scorer, parts: Sequence[Evaluation], k: int) -> list[np.ndarray]:
        return [part.lists(scorer, k) for part in parts]

    @torch.no_grad()
    def lists(self, scorer: Scorer, k: int | None = None) -> np.ndarray:
        k, count = k or max(self._settings.topk), len(self.users)
        is_offered = np.pad(self._candidates, (0, self.seen.shape[1] - len(self._candidates)))
        positives = self._positives * is_offered[self._positives]
        # It ranks places in a row of the sample, and breaks their ties as it does those of items.
        width = 1 + self.negatives.shape[1]
        ranker = Ranker(np.ones(width, bool), sparse.csr_array((count, width)), self._settings.seed)
        own, lists = np.arange(count)[GROUP.share], [np.zeros((0, min(k, width)), np.int64)]
        for start in range(0, len(own), self.ranker.batch):
            rows = own[start : start + self.ranker.batch]
            items = np.column_stack([positives[rows], self.negatives[self._owners[rows]]])
            scores = scores_at(scorer, self.users[rows], items)
            scores[torch.from_numpy(items == 0)] = -torch.inf
            top, best = ranker.top_of_scores(scores, rows, min(k, width))
            lists.append(np.take_along_axis(items, top, 1) * (best > -np.inf))
        return join_shares(np.concatenate(lists), count, k)

    def quick_criterion(self, scorer: Scorer) -> float:
        return self.criterion(scorer)


def _row(matrix: sparse.csr_array, row: int) -> np.ndarray:
    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]


def _draw(
    weights: np.ndarray,
    cumulative: np.ndarray,
    is_free: np.ndarray,
    count: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Up to `count` distinct items that are free, with chances in proportion to their `weights`."""
    drawn = np.zeros(0, np.int64)
    for _ in range(_DRAWS_BY_REJECTION):
        more = cumulative.searchsorted(random.random(count * 5 // 4) * cumulative[-1], "right")
        drawn = pd.unique(np.append(drawn, more[is_free[more]]))
        if len(drawn) >= count:
            return drawn[:count]
    # Rejection would take too long where few are left.
    left = np.setdiff1d(np.flatnonzero(weights * is_free), drawn)
    order = (random.exponential(size=len(left)) / weights[left]).argsort()
    return np.append(drawn, left[order])[:count]
