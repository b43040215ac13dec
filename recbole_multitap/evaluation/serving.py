"""Scores for every user of a split: the model's, or popularity where it has nothing to go by."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from recbole_multitap.data.query import Query
from recbole_multitap.data.split import SOURCE_ONLY, TARGET_ONLY, Split

# With TARGET_ONLY and SOURCE_ONLY, what a user's list can rest on.
TRAINED, HISTORY, POPULAR = "trained", "history", "popular"


class Scoring(Protocol):
    """What ranking needs of a `Recommender`."""

    def covers(self, query: Query) -> np.ndarray: ...

    def score(self, query: Query, items: Tensor | None = None) -> Tensor: ...

    def popular_scores(self) -> Tensor | None: ...


@dataclass(frozen=True)
class Serving:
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
        basis = np.resize(self.basis.astype(object), len(split.target.users))
        basis[users] = np.where(self.model.covers(split.query(users)), HISTORY, POPULAR)
        return Serving(self.model, split, basis)

    @cached_property
    def _popular(self) -> Tensor:
        own = self.model.popular_scores()
        return torch.tensor(self.split.dataset.target.popularity) if own is None else own

    def __call__(self, users: Tensor) -> Tensor:
        covered = self.basis[users.numpy()] != POPULAR
        if not covered.any():
            return self._popular.repeat(len(users), 1)
        own = self.model.score(self.split.query(users.numpy()[covered]))
        if covered.all():
            return own
        scores = self._popular.to(own.device).repeat(len(users), 1)
        return scores.index_copy_(0, torch.tensor(np.flatnonzero(covered), device=own.device), own)
