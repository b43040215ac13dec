"""Training the ensemble on examples. Its schedule is fixed, so no rounding can flip a choice."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from recbole_multitap.config.loop import LoopSettings
from recbole_multitap.data.dataset import Domain
from recbole_multitap.models.multitap_plus.config import PENALTIES, PlusConfig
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
LEARNING_RATE = 0.015
DECAY = 0.6
STEPS_AN_EPOCH = 100
_SMALLEST_BATCH = 16
# Recent popularity is the prior, and is worth this many examples.
PRIOR_EXAMPLES = 2000


class Objective(nn.Module):
    """Each member's own loss and penalty. They learn what to add to the prior.

    Args:
        network: The ensemble.
        penalties: One for each member, and one for the retriever.
        prior: The place of an item feature, and its weight in every score.
    """

    def __init__(
        self, network: Network, penalties: Sequence[float], prior: tuple[int, float]
    ) -> None:
        super().__init__()
        self.network, self._prior = network, prior
        self._penalties = network.output.weight.new_tensor(penalties)

    def calculate_loss(self, examples: Inputs) -> Tensor:
        place, weight = self._prior
        scores = self.network(examples) + weight * examples["item"][place]
        penalty = self._penalties @ self.network.squares() / 2
        return softmax_loss(scores, examples["weight"], POSITIVES) + penalty


def train_network(
    network: Network,
    examples: Inputs,
    trend: int,
    config: PlusConfig,
    trainer: Trainer,
    target: Domain,
    inputs: Sequence[Any],
) -> None:
    """Leave the trained weights in `network`. The fewer the examples, the closer it stays to
    recent popularity.

    Args:
        network: Untrained.
        examples: From `sample_examples`.
        trend: The place of that popularity among the item features.
        config: It gives the epochs, and any penalty.
        trainer: Runs the stage.
        target: The domain.
        inputs: All that decided the examples.
    """
    for kind, standardiser in network.standardisers.items():
        cast(Standardiser, standardiser).fit(examples[kind])
    count = examples["weight"].shape[-1]
    prior = PRIOR_EXAMPLES / (PRIOR_EXAMPLES + count)
    penalties = [config.penalty or penalty / (1 - prior) for penalty in PENALTIES]
    penalties.append(min(penalties))
    stage = Stage(
        name="network",
        model=Objective(network, penalties, (trend, prior)),
        trained=network,
        domain=target,
        loop=LoopSettings(learning_rate=LEARNING_RATE, epochs=config.epochs),
        inputs=[inputs, penalties],
        batches=partial(_batches, examples),
        validated=False,
        decay=DECAY,
    )
    trainer.fit(stage)
    network.add_to_score(trend, prior)
    network.drop_user_shifts()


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
