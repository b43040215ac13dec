"""How a model is built and trained. The base class serves any single-domain RecBole model."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.utils import ModelType

from recbole_multitap.data import Pair
from recbole_multitap.host.cdr.finding import is_cross_domain, model_class
from recbole_multitap.host.compat import removed_names
from recbole_multitap.host.config import recbole_config
from recbole_multitap.host.dataset import DomainDataset, PairDataset
from recbole_multitap.host.models import general_model
from recbole_multitap.own_models import OWN_MODELS
from recbole_multitap.seeding import seeded
from recbole_multitap.settings import TrainingSettings
from recbole_multitap.training.trainer import Stage, Trainer

_EVERY_MODEL_READS = (
    "seed",
    "train_batch_size",
    "embedding_size",
    "n_layers",
    "reg_weight",
    "dropout_prob",
)


@dataclass(frozen=True)
class Recipe:
    """`defaults` replace RecBole's, and `reads` names further settings that the model takes.
    A `reusable` model is kept for other runs. One that is not `personal` scores all users alike."""

    model_class: type
    defaults: dict[str, Any] = field(default_factory=dict)
    reads: tuple[str, ...] = ()
    reusable: bool = False
    personal: bool = True

    def values(self, settings: TrainingSettings) -> dict[str, Any]:
        """What the model finds in its config."""
        given = settings.model_dump(include={*_EVERY_MODEL_READS, *self.reads}, exclude_none=True)
        sampling = {"train_neg_sample_args": settings.train_neg_sample_args.model_dump()}
        return self.defaults | given | sampling | settings.options

    def dataset(self, config: Any, pair: Pair) -> Any:
        return DomainDataset(config, pair.target)

    def build(self, pair: Pair, settings: TrainingSettings, device: torch.device) -> Any:
        """The untrained model. One seed gives one model, whatever its constructor draws."""
        config = recbole_config(self.model_class, self.values(settings), device)
        with seeded(settings.seed, "build"), removed_names():
            return self.model_class(config, self.dataset(config, pair)).to(device)

    def train(self, pair: Pair, settings: TrainingSettings, trainer: Trainer) -> Any:
        return self.train_on_target(pair, settings, trainer, "target")[0]

    def train_on_target(
        self, pair: Pair, settings: TrainingSettings, trainer: Trainer, name: str
    ) -> tuple[Any, str]:
        """The trained model, and the key of its one stage."""
        with trainer.timing(name):
            model = self.build(pair, settings, trainer.device)
        if type(model).type == ModelType.TRADITIONAL:
            return model, ""
        inputs = [self.model_class.__name__, self.values(settings)]
        stage = Stage(name, model, model, pair.target, settings, inputs, reusable=self.reusable)
        return model, trainer.fit(stage)

    def source_features(self, model: Any, pair: Pair) -> np.ndarray | None:
        """[all users, features] from the source alone, if the model can serve users by them."""
        return None

    def profiles(self, model: Any, pair: Pair) -> dict[str, pd.DataFrame]:
        """For `explain`, by domain: each user's writer, levels, personas and attention."""
        return {}


class PairRecipe(Recipe):
    """For a model that reads both domains."""

    def dataset(self, config: Any, pair: Pair) -> PairDataset:
        return PairDataset(config, pair)


def find_recipe(model: str) -> Recipe:
    if is_cross_domain(model):
        # RecBole-CDR is optional, so say what is missing before anything imports it.
        model_class(model)
        return import_module("recbole_multitap.host.cdr.recipe").cross_domain_recipe(model)
    if model not in OWN_MODELS:
        return Recipe(general_model(model))
    module, _, name = OWN_MODELS[model].recipe.partition(":")
    return getattr(import_module(f"recbole_multitap.{module}"), name)
