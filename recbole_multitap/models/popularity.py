"""Models that give everyone the same scores."""

from typing import Self

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from recbole_multitap.config.settings import Settings
from recbole_multitap.data.dataset import Dataset, Domain
from recbole_multitap.data.history import Clock
from recbole_multitap.data.query import Query
from recbole_multitap.models.closed_form import ClosedFormModel
from recbole_multitap.models.config import ModelConfig
from recbole_multitap.models.vectors import VectorModel


class PopConfig(ModelConfig):
    seeded = False


class Pop(ClosedFormModel, VectorModel):
    """Interactions an item. RecBole's counts an item once a batch, and counts negatives too."""

    Config: type[ModelConfig] = PopConfig

    def item_scores(self, target: Domain) -> np.ndarray:
        return target.popularity

    def update(self, data: Dataset) -> Self:
        self.data, self.item_vectors = data, torch.tensor(self.item_scores(data.target))[:, None]
        return self

    def covers(self, query: Query) -> np.ndarray:
        domains = self.data.domains.values()
        is_known = self.data.numbers(query.user_ids) > 0
        return np.any([is_known, *map(query.has_history, domains)], 0)

    def similarity(self, items: np.ndarray) -> None:
        return None

    def user_vectors(self, query: Query) -> Tensor:
        return torch.ones(len(query), 1)


class RecentPopConfig(PopConfig):
    """RecentPop's setting.

    Attributes:
        half_life: The age at which an interaction counts half, in units of the median age.
    """

    half_life: PositiveFloat | None = None

    grid = {"half_life": [2.0**n for n in range(-11, 6)]}
    space = {"half_life": {"low": 2**-12, "high": 32, "log": True}}


class RecentPop(Pop):
    """Popularity in which old interactions count less."""

    Config = RecentPopConfig
    version = 2

    @classmethod
    def lacks(cls, data: Dataset, settings: Settings) -> str | None:
        return None if data.target.has_times else f"{data.target.name} has no times"

    def item_scores(self, target: Domain) -> np.ndarray:
        return Clock.of(target).history(target).trend(self.config.half_life)

    def popular_scores(self) -> Tensor:
        return self.item_vectors[:, 0]


class Random(Pop):
    """Every item ties, so the ranker's tie-breaking decides. RecBole's gives a batch one list."""

    Config = ModelConfig

    def item_scores(self, target: Domain) -> np.ndarray:
        return np.zeros(target.n_items, np.float32)
