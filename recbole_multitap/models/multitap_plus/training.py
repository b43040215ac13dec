"""Training the network on examples: one stage for each penalty."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from recbole_multitap.config.loop import LoopSettings
from recbole_multitap.data.dataset import Domain
from recbole_multitap.host.state import restore, snapshot
from recbole_multitap.models.multitap_plus.config import PlusConfig
from recbole_multitap.models.multitap_plus.examples import POSITIVES
from recbole_multitap.models.multitap_plus.network import (
    Inputs,
    Network,
    Standardiser,
    softmax_loss,
)
from recbole_multitap.training.stage import Stage
from recbole_multitap.training.trainer import Trainer

# The network is the same size on any data, so one schedule serves.
SCHEDULE = LoopSettings(learning_rate=0.01, stopping_step=2)
DECAY = 0.5
STEPS_AN_EPOCH = 100
_SMALLEST_BATCH = 16


class Objective(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def calculate_loss(self, examples: Inputs) -> Tensor:
        return softmax_loss(self.network(examples), examples["weight"], POSITIVES)

    @torch.no_grad()
    def likelihood(self, examples: Inputs, device: torch.device) -> float:
        """Far steadier than NDCG over a few hundred hits, and needs no full ranking."""
        return -self.calculate_loss({name: t.to(device) for name, t in examples.items()}).item()


def train_network(
    network: Network,
    examples: tuple[Inputs, Inputs],
    config: PlusConfig,
    trainer: Trainer,
    target: Domain,
    inputs: Sequence[Any],
) -> float:
    """Leave the best weights in `network`, and return the penalty that gave them.

    Args:
        network: Untrained.
        examples: For training and for validation. Without the second, the first serve as both.
        config: It gives the epochs, and the penalty if that is not to be chosen.
        trainer: Runs the stages.
        target: The domain.
        inputs: All that decided the examples.
    """
    training, validation = examples
    for kind, standardiser in network.standardisers.items():
        cast(Standardiser, standardiser).fit(training[kind])
    objective, untrained = Objective(network), snapshot(network)
    likelihood = partial(objective.likelihood, validation or training, trainer.device)
    scores, weights = {}, {}
    for penalty in [config.penalty] if config.penalty else config.grid["penalty"]:
        restore(network, untrained)
        stage = Stage(
            name=f"penalty_{penalty:g}",
            model=objective,
            trained=network,
            domain=target,
            loop=SCHEDULE.model_copy(update={"epochs": config.epochs, "weight_decay": penalty}),
            inputs=[inputs, config.without],
            batches=partial(_batches, training),
            criterion=("log-likelihood", likelihood),
            decay=DECAY,
        )
        trainer.fit(stage)
        scores[penalty] = trainer.outcomes[stage.name].best_score or 0.0
        weights[penalty] = snapshot(network)
    best = max(scores, key=scores.__getitem__)
    restore(network, weights[best])
    return best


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
