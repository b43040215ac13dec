"""Scores for every user of a pair, including those that the model was not trained on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recbole_multitap.ranking import Scorer

# What a user's list rests on.
TRAINED, TARGET_ONLY, SOURCE_ONLY, POPULAR = "trained", "target_only", "source_only", "popular"


@dataclass(frozen=True)
class Serving:
    """`model` scores the users whose `basis` [all users] is not POPULAR."""

    model: Scorer
    basis: np.ndarray
    popularity: np.ndarray

    def __call__(self, users: Tensor) -> Tensor:
        popular = torch.from_numpy(self.basis[users.numpy()] == POPULAR)
        if popular.all():
            return torch.tensor(self.popularity).repeat(len(users), 1)
        scores = self.model(users.masked_fill(popular, 1))
        if popular.any():
            scores[popular] = torch.tensor(self.popularity, device=scores.device)
        return scores
