"""Models that give everyone the same scores."""

from typing import Any

import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType, ModelType
from torch import Tensor

from recbole_multitap.recipe import Recipe


class Pop(GeneralRecommender):
    """Training rows an item. RecBole's counts an item once a batch, and counts negatives too."""

    input_type = InputType.POINTWISE
    type = ModelType.TRADITIONAL
    item_scores: Tensor

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.register_buffer("item_scores", torch.tensor(dataset.domain.popularity))

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.item_scores.new_ones(self.n_users, 1), self.item_scores[:, None]


class Random(Pop):
    """Every item ties, so the ranker's lots decide. RecBole's gives a whole batch one list."""

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.item_scores.zero_()


POP = Recipe(Pop, personal=False)
RANDOM = Recipe(Random, personal=False)
