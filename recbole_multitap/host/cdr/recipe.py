"""How a RecBole-CDR model is built and trained: a stage for each of its phases."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from dataset_prep.errors import InputError
from recbole_multitap.data import Pair
from recbole_multitap.host.cdr.batches import PhaseBatches
from recbole_multitap.host.cdr.dataset import FIELDS, JointDataset
from recbole_multitap.host.cdr.finding import model_class
from recbole_multitap.host.cdr.hosted import Hosted, host
from recbole_multitap.host.cdr.options import DIGEST, Definition, Phase
from recbole_multitap.host.compat import removed_names
from recbole_multitap.host.config import recbole_config
from recbole_multitap.recipe import Recipe
from recbole_multitap.seeding import seeded
from recbole_multitap.settings import TrainingSettings
from recbole_multitap.training.trainer import Stage, Trainer

log = logging.getLogger("multitap")

# The width for which RecBole-CDR's defaults are written.
_PUBLISHED_SIZE = 64


@dataclass(frozen=True, kw_only=True)
class CrossDomainRecipe(Recipe):
    definition: Definition

    def values(self, settings: TrainingSettings) -> dict[str, Any]:
        # So that `embedding_size` makes every model equally wide, whatever it calls its widths.
        widths = {
            key: size * settings.embedding_size // _PUBLISHED_SIZE
            for key, size in self.defaults.items()
            if key.endswith("_embedding_size")
        }
        values = {"overlap_batch_size": 100} | super().values(settings) | widths | settings.options
        if self.definition.base == "EMCDR":
            # It picks its loss by one setting and its batches by another.
            values["loss_type"] = "CE" if values["latent_factor_model"] == "MF" else "BPR"
        return values | contract_values(self.definition.phases(settings))

    def build(self, pair: Pair, settings: TrainingSettings, device: torch.device) -> Hosted:
        """The untrained model in its last phase, which is the one that it is tested in."""
        if settings.options.get(DIGEST, self.definition.digest) != self.definition.digest:
            log.warning(
                "The code of %s has changed since this run, so its lists may differ from those "
                "that result.json measured.",
                settings.model,
            )
        return self.finish(self._construct(pair, settings, device), settings)

    def finish(self, model: Hosted, settings: TrainingSettings) -> Hosted:
        """Take `model` through its phases without training, since some models count them."""
        for phase in self.definition.phases(settings):
            model.set_phase(phase.kind)
        return model

    def train(self, pair: Pair, settings: TrainingSettings, trainer: Trainer) -> Hosted:
        phases = self.definition.phases(settings)
        validates_source = any(phase.kind == "SOURCE" for phase in phases)
        if validates_source and not trainer.fixed_epochs and not pair.source.counts["valid"]:
            raise InputError(
                f"Phase SOURCE stops early on validation rows, and {pair.source.name} has none. "
                "Choose a split that leaves it some."
            )
        with trainer.timing(phases[0].name):
            model = self._construct(pair, settings, trainer.device)
            batches = PhaseBatches(model.dataset, settings)
        inputs = [settings.model, self.values(settings), pair.source.key, pair.target.key]
        for phase in phases:
            model.set_phase(phase.kind)
            stage = Stage(
                name=phase.name,
                model=model,
                trained=model,
                domain=model.half.domain,
                settings=settings.model_copy(update={"epochs": phase.epochs}),
                inputs=inputs,
                stream=phase.name,
                batches=partial(batches.epoch, phase.kind),
                validated=phase.validated,
            )
            inputs = [trainer.fit(stage)]
        return model

    def _construct(self, pair: Pair, settings: TrainingSettings, device: torch.device) -> Hosted:
        values = self.values(settings)
        if not hasattr(self.model_class, "input_type") and not values.get("loss_type"):
            raise InputError(f"Give {settings.model} an input_type: POINTWISE or PAIRWISE.")
        with seeded(settings.seed, "build"), removed_names():
            config = recbole_config(self.model_class, values, device)
            dataset = JointDataset(config, pair)
            try:
                return host(self.model_class(config, dataset).to(device), dataset)
            except AssertionError as error:
                reason = str(error).strip() or "one of its own checks failed"
                raise InputError(f"{settings.model} refuses its settings: {reason}") from error


def cross_domain_recipe(model: str) -> CrossDomainRecipe:
    definition = Definition.of(model)
    # A user's class may look up any setting, and finds the run's value.
    reads = tuple(TrainingSettings.model_fields.keys() - {"model", "options", "train_epochs"})
    return CrossDomainRecipe(model_class(model), definition.defaults, reads, definition=definition)


def contract_values(phases: Sequence[Phase]) -> dict[str, Any]:
    """What RecBole-CDR's base classes read from a config."""
    block = FIELDS | {"NEG_PREFIX": "neg_"}
    return {
        "source_domain": dict(block),
        "target_domain": dict(block),
        "train_epochs": [f"{phase.kind}:{phase.epochs}" for phase in phases],
        "train_modes": [phase.kind for phase in phases],
        "epoch_num": [phase.epochs for phase in phases],
        "source_split": any(phase.kind == "SOURCE" for phase in phases),
    }
