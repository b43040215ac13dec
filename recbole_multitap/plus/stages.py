"""MultiTAPPlus's stages: examples from rolling cutoffs, then a network for each penalty."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from dataset_prep.errors import InputError
from dataset_prep.personas.database import CATEGORY_CRITERIA
from recbole_multitap.data import Pair
from recbole_multitap.history import History
from recbole_multitap.host.models import restore, snapshot
from recbole_multitap.plus import windows
from recbole_multitap.plus.model import MultiTAPPlus
from recbole_multitap.plus.network import Inputs, Network, Standardiser, softmax_loss
from recbole_multitap.plus.personas import Levels
from recbole_multitap.recipe import PairRecipe
from recbole_multitap.seeding import seeded
from recbole_multitap.settings import TrainingSettings
from recbole_multitap.training.trainer import Stage, Trainer

# Part of the key of stored examples: raise it when a signal or the sampling changes.
REVISION = 1
# The network is the same size on any data, so one schedule serves: it replaces the run's own.
SCHEDULE = {"learning_rate": 0.01, "stopping_step": 2}
PENALTIES = (0.004, 0.012, 0.036)
MOST_EPOCHS = 6
DECAY = 0.5
STEPS_AN_EPOCH = 100
_SMALLEST_BATCH = 16


class Objective(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def calculate_loss(self, examples: Inputs) -> Tensor:
        return softmax_loss(self.network(examples), examples["weight"], windows.POSITIVES)

    @torch.no_grad()
    def likelihood(self, examples: Inputs, device: torch.device) -> float:
        """Far steadier than NDCG over a few hundred hits, and needs no full ranking."""
        return -self.calculate_loss({name: t.to(device) for name, t in examples.items()}).item()


@dataclass(frozen=True)
class PlusRecipe(PairRecipe):
    def train(self, pair: Pair, settings: TrainingSettings, trainer: Trainer) -> MultiTAPPlus:
        kind = settings.options.get("windows") or windows.window_kind(pair.target)
        model = self.build(pair, settings, trainer.device)
        domains = [getattr(pair, role).content_key for role in model.roles]
        inputs = [REVISION, domains, settings.seed, kind, model.new_item_prior]
        examples = trainer.reuse("examples", inputs, partial(_examples, model, kind, settings.seed))
        training, validation = (
            {name.removeprefix(part): t for name, t in examples.items() if name.startswith(part)}
            for part in ("train/", "valid/")
        )
        if not training:
            raise InputError(
                f"The training rows of {pair.target.name} cannot be divided into earlier and later "
                "ones, which MultiTAPPlus learns from. Give it more rows, or set windows to "
                "per_user."
            )
        for kind_of_signal, standardiser in model.network.standardisers.items():
            cast(Standardiser, standardiser).fit(training[kind_of_signal])
        objective, untrained = Objective(model.network), snapshot(model.network)
        likelihood = partial(objective.likelihood, validation or training, trainer.device)
        schedule = SCHEDULE | {"epochs": min(settings.epochs, MOST_EPOCHS)}
        given = settings.options.get("penalty")
        scores, weights = {}, {}
        for penalty in [given] if given else PENALTIES:
            restore(model.network, untrained)
            stage = Stage(
                name=f"penalty_{penalty:g}",
                model=objective,
                trained=model.network,
                domain=pair.target,
                settings=settings.model_copy(update=schedule | {"weight_decay": penalty}),
                inputs=[inputs, sorted(settings.options.get("without", []))],
                batches=partial(_batches, training),
                criterion=("log-likelihood", likelihood),
                decay=DECAY,
            )
            trainer.fit(stage)
            scores[penalty] = trainer.outcomes[stage.name].best_score or 0.0
            weights[penalty] = snapshot(model.network)
        best = max(scores, key=scores.__getitem__)
        restore(model.network, weights[best])
        trainer.chosen = {"windows": kind, "penalty": best}
        return model

    def profiles(self, model: MultiTAPPlus, pair: Pair) -> dict[str, pd.DataFrame]:
        profiles = {
            role: Levels.of(History.of(getattr(pair, role), pair.target)).texts()
            for role in model.roles
        }
        numbers = profiles["target"].index.to_numpy(copy=True)
        users = model.signals.user[:, None, numbers].to(model.device)
        with torch.no_grad():
            weights = model.network.attention(model.network.standardisers["user"](users))[:, 0].T
        profiles["target"]["attention"] = [
            dict(zip(CATEGORY_CRITERIA, row, strict=True)) for row in weights.tolist()
        ]
        return {
            role: table.set_axis(pair.target.users[table.index]) for role, table in profiles.items()
        }


def _examples(model: MultiTAPPlus, kind: str, seed: int) -> dict[str, Tensor]:
    with seeded(seed, "examples") as random:
        parts = {
            "train": list(windows.training_windows(model.pair, kind, random)),
            "valid": [windows.present_window(model.pair)],
        }
        sample = partial(
            windows.sample_examples,
            content=model.content,
            new_item_prior=model.new_item_prior,
            random=random,
        )
        return {
            f"{part}/{name}": tensor
            for part, found in parts.items()
            for name, tensor in _shuffled(windows.join(list(map(sample, found))), random).items()
        }


def _shuffled(examples: Inputs, random: np.random.Generator) -> Inputs:
    order = torch.from_numpy(random.permutation(examples["weight"].shape[-1] if examples else 0))
    return {name: tensor[..., order] for name, tensor in examples.items()}


def _batches(
    examples: Inputs, random: np.random.Generator, device: torch.device
) -> Iterator[Inputs]:
    count = examples["weight"].shape[-1]
    size = max(_SMALLEST_BATCH, count // STEPS_AN_EPOCH)
    # The examples are shuffled already, and slices are much cheaper than picking them one by one.
    for start in random.permutation(range(0, count, size)):
        batch = slice(start, start + size)
        yield {
            name: tensor[..., batch].contiguous().to(device) for name, tensor in examples.items()
        }


RECIPE = PlusRecipe(MultiTAPPlus)
