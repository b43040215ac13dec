"""The contract that every model keeps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from torch import Tensor

from recbole_multitap.config.settings import Settings, TrainingSettings
from recbole_multitap.data.dataset import Dataset
from recbole_multitap.data.query import Query
from recbole_multitap.evaluation.ranking import Shortlist
from recbole_multitap.models.config import ModelConfig
from recbole_multitap.training.trainer import Trainer

# Groups of tensors by name. A run folder keeps each group as a file.
State = Mapping[str, Mapping[str, Tensor]]


class Recommender(ABC):
    """A model: it learns from a `Dataset`, and scores the target's items for a `Query`.

    Args:
        settings: The model's name and seed. Their `options` are the values of its `Config`.

    Attributes:
        Config: Its own settings, their defaults and its search space.
        version: Enters the key of every stage and run. Raise it when the same settings and data
            would give other scores.
        has_id_weights: Whether its weights belong to particular users and items.
        reads_history: Whether a user's scores follow the `history` of the query.
        may_use_index: False for a stored run that was tested without one.
        data: What it was last fitted on, updated with or loaded for.
        chosen: The settings that `fit` chose from the data.

    Example:
        `create_model(settings).fit(split.dataset, trainer).score(split.query(np.array([1, 2])))`
    """

    Config: type[ModelConfig] = ModelConfig
    version: ClassVar[int] = 1
    has_id_weights: ClassVar[bool] = False
    reads_history: bool = True
    may_use_index: bool = True
    data: Dataset

    def __init__(self, settings: TrainingSettings) -> None:
        self.settings = settings
        self.config: Any = self.Config.model_validate(settings.options)
        self.chosen: dict[str, Any] = {}

    @classmethod
    def lacks(cls, data: Dataset, settings: Settings) -> str | None:
        """Why `data` gives the model of `settings` nothing to go by, if that is so. `compare` then
        leaves it out."""
        return None

    @abstractmethod
    def fit(self, data: Dataset, trainer: Trainer) -> Self:
        """Learn from `data`. `trainer` runs the stages, and measures on validation."""

    @abstractmethod
    def covers(self, query: Query) -> np.ndarray:
        """[users], true for those of `query` whom it can score. The others get popular items."""

    @abstractmethod
    def score_all(self, query: Query) -> Tensor:
        """[users, the target's items], in new memory."""

    def score(self, query: Query, items: Tensor | None = None) -> Tensor:
        """Score items for users whom the model `covers`. A higher score is better.

        Args:
            query: The users and their histories.
            items: Numbers of the target's items. By default, all.

        Returns:
            Scores [users, items].
        """
        scores = self.score_all(query)
        return scores if items is None else scores[:, items.to(scores.device)]

    @property
    def retrieves(self) -> bool:
        """Whether its lists come from `shortlist`, because scoring every item would take long."""
        return False

    def shortlist(self, query: Query, items: np.ndarray | None = None) -> Shortlist:
        """Each user's own few items with their scores, if it `retrieves`.

        Args:
            query: The users, whom it `covers`, and their histories.
            items: [users, any number] to score. By default, those that it retrieves.
        """
        raise NotImplementedError

    def popular_scores(self) -> Tensor | None:
        """[the target's items], for users whom it does not cover. None stands for the number of
        each item's interactions."""
        return None

    def update(self, data: Dataset) -> Self:
        """Serve from `data` from now on, with the settings and weights that `fit` found. A model
        that `has_id_weights` does that through `Frozen`."""
        raise NotImplementedError

    def state(self) -> State:
        """All that `load` needs beside the settings and the data."""
        return {}

    @abstractmethod
    def load(self, data: Dataset, state: State) -> Self:
        """Become the model that was fitted on `data` and gave `state`, on the CPU."""

    def load_weights(self, state: State) -> Self:
        """Take from `state` only what `update` needs."""
        return self

    def similarity(self, items: np.ndarray) -> Tensor | None:
        """[items, the target's items] for the numbers `items`, or None if it has no such notion.
        Higher is more alike, and -inf is for a pair that it cannot compare."""
        return None

    def vectors(self, query: Query) -> tuple[Tensor, Tensor] | None:
        """Those of the users of `query` and of all items, where scores are their inner products."""
        return None

    def profiles(self, query: Query) -> dict[str, pd.DataFrame]:
        """For `explain`, by domain name: the writer, levels, personas and attention by user id."""
        return {}
