"""Baselines that are solved in their constructors, and choose their settings on validation."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType, ModelType

from recbole_multitap.data import Pair
from recbole_multitap.evaluation import Evaluation
from recbole_multitap.host.dataset import PairDataset
from recbole_multitap.host.metrics import smaller_is_better
from recbole_multitap.host.models import scorer_of
from recbole_multitap.recipe import PairRecipe
from recbole_multitap.settings import TrainingSettings
from recbole_multitap.training.trainer import Trainer

log = logging.getLogger("multitap")


class Solved(GeneralRecommender):
    input_type = InputType.POINTWISE
    type = ModelType.TRADITIONAL

    def __init__(self, config: Any, dataset: PairDataset) -> None:
        super().__init__(config, dataset.target_domain_dataset)
        self.source = dataset.source_domain_dataset.domain
        self.target = dataset.target_domain_dataset.domain


@dataclass(frozen=True)
class TunedRecipe(PairRecipe):
    """Tries every combination in `grid`. A setting that the user gave is not searched."""

    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def train(self, pair: Pair, settings: TrainingSettings, trainer: Trainer) -> Any:
        searched = {
            name: values for name, values in self.grid.items() if settings.options.get(name) is None
        }
        with trainer.timing("target"):
            if not searched:
                return self.build(pair, settings, trainer.device)
            validation = Evaluation.for_choosing(pair.target, settings)
            sign = -1 if smaller_is_better(settings.valid_metric) else 1
            best, best_score = None, float("-inf")
            for values in product(*searched.values()):
                choice = dict(zip(searched, values, strict=True))
                model = self.build(pair, settings.with_options(choice), trainer.device)
                score = sign * validation.criterion(scorer_of(model))
                if score > best_score:
                    best, best_score, trainer.chosen = model, score, choice
        log.info("Chosen on validation: %s", trainer.chosen)
        return best
