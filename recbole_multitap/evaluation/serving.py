"""Scores for every user of a split: the model's, or popularity where it has nothing to go by."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from recbole_multitap.data.query import Query
from recbole_multitap.data.split import SOURCE_ONLY, TARGET_ONLY, Split
from recbole_multitap.evaluation.ranking import RetrievingScorer, Shortlist

# With TARGET_ONLY and SOURCE_ONLY, what a user's list can rest on.
TRAINED, HISTORY, POPULAR = "trained", "history", "popular"
# The shortlist of a batch in which the model covers nobody.
_MOST_POPULAR = 200


class Scoring(Protocol):
    """What ranking needs of a `Recommender`."""

    def covers(self, query: Query) -> np.ndarray: ...

    def score(self, query: Query, items: Tensor | None = None) -> Tensor: ...

    def popular_scores(self) -> Tensor | None: ...

    @property
    def retrieves(self) -> bool: ...

    def shortlist(self, query: Query, items: np.ndarray | None = None) -> Shortlist: ...


@dataclass(frozen=True)
class Serving(RetrievingScorer):
    """A `Scorer`, in which `model` scores the users whose `basis` [all users] is not POPULAR."""

    model: Scoring
    split: Split
    basis: np.ndarray

    @classmethod
    def of(cls, model: Scoring, split: Split) -> Self:
        """Ask `model` which users of `split` it covers."""
        everyone = split.query()
        basis = np.where(everyone.has_history(split.dataset.target), TARGET_ONLY, SOURCE_ONLY)
        basis[np.flatnonzero(split.dataset.overlapping)] = TRAINED
        basis[~model.covers(everyone)] = POPULAR
        return cls(model, split, basis)

    def with_histories(self, split: Split, users: np.ndarray) -> "Serving":
        """On a `split` in which the numbers `users` have a history that came with the request."""
        basis = np.resize(self.basis.astype(object, copy=False), len(split.target.users))
        basis[users] = np.where(self.model.covers(split.query(users)), HISTORY, POPULAR)
        return Serving(self.model, split, basis)

    @cached_property
    def _popular(self) -> Tensor:
        own = self.model.popular_scores()
        return torch.tensor(self.split.dataset.target.popularity) if own is None else own

    def __call__(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        covered = self.basis[users.numpy()] != POPULAR
        if covered.all():
            return self.model.score(self.split.query(users.numpy()), items)
        scores = (self._popular if items is None else self._popular[items]).repeat(len(users), 1)
        if not covered.any():
            return scores
        own = self.model.score(self.split.query(users.numpy()[covered]), items)
        places = torch.tensor(np.flatnonzero(covered), device=own.device)
        return scores.to(own.device).index_copy_(0, places, own)

    @property
    def retrieves(self) -> bool:
        return self.model.retrieves

    def shortlist(self, users: np.ndarray, items: np.ndarray | None = None) -> Shortlist:
        covered = self.basis[users] != POPULAR
        if covered.all():
            return self.model.shortlist(self.split.query(users), items)
        popular, width = self._popular.numpy(), _MOST_POPULAR
        if covered.any():
            own = self.shortlist(users[covered], None if items is None else items[covered])
            width = max(width, own[0].shape[1])
        if items is None:
            offered = np.flatnonzero(self.split.dataset.candidates)
            most = offered[np.argsort(-popular[offered], kind="stable")[:_MOST_POPULAR]]
            items = np.tile(np.pad(most, (0, width - len(most))), (len(users), 1))
        found, scores = items.copy(), popular[items]
        if covered.any():
            found[covered] = 0
            found[covered, : own[0].shape[1]], scores[covered, : own[0].shape[1]] = own
        return found, scores
