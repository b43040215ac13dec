"""Items whose titles are like those of the user's target items."""

from typing import Any

import torch
from sklearn.preprocessing import normalize
from torch import Tensor

from recbole_multitap.baselines.tuned import Solved, TunedRecipe
from recbole_multitap.history import History
from recbole_multitap.titles import catalogue_titles, whiten


class TextKNN(Solved):
    """The cosine between a title and the mean of the user's titles, recent ones weighing more."""

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        titles = catalogue_titles(self.target)
        self._titles = whiten(titles, self.target) if config["whiten"] else titles
        history = History.of(self.target, self.target)
        weights = 0.5 ** (history.age_for_user / config["half_life"])
        self._profiles = normalize(history.shared(weights) @ self._titles)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self._profiles), torch.from_numpy(self._titles)


RECIPE = TunedRecipe(
    TextKNN, grid={"whiten": [True, False], "half_life": [1 / 32, 1 / 8, 1 / 2, 2, 32]}
)
