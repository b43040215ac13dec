"""Models that give everyone the same scores."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_multitap.baselines.tuned import Solved, TunedRecipe
from recbole_multitap.history import History


class Pop(Solved):
    """Training rows an item. RecBole's counts an item once a batch, and counts negatives too."""

    def item_scores(self) -> np.ndarray:
        return self.target.popularity

    def vectors(self) -> tuple[Tensor, Tensor]:
        return torch.ones(self.n_users, 1), torch.tensor(self.item_scores())[:, None]


class RecentPop(Pop):
    """Popularity in which a row counts half after `half_life`."""

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.half_life = config["half_life"]

    def item_scores(self) -> np.ndarray:
        return History.of(self.target, self.target).trend(self.half_life)


class Random(Pop):
    """Every item ties, so the ranker's lots decide. RecBole's gives a whole batch one list."""

    def item_scores(self) -> np.ndarray:
        return np.zeros(self.n_items, np.float32)


POP = TunedRecipe(Pop, personal=False)
RECENT_POP = TunedRecipe(
    RecentPop, personal=False, grid={"half_life": [2.0**n for n in range(-7, 3)]}
)
RANDOM = TunedRecipe(Random, personal=False)
