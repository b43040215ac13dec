"""What a model hands the trainer."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from recbole_multitap.config.loop import LoopSettings
from recbole_multitap.data.dataset import Domain
from recbole_multitap.evaluation.ranking import Scorer


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One run of the training loop, with early stopping and checkpoints of its own.

    Attributes:
        name: For logs and results.
        model: A module with `calculate_loss(batch)`.
        trained: The part of it that changes.
        domain: The domain that it is validated in.
        loop: The optimizer's settings and the limits on epochs.
        inputs: All else that the outcome depends on, the model's `version` included.
        batches: Gives an epoch's batches, from a generator and on a device.
        scorer: Gives a scorer of `domain` with the weights of the moment, for `valid_metric`.
        bfloat16: Whether that type may shortlist the items of such a ranking.
        criterion: The name and function of a score to raise, in place of `valid_metric`.
        validated: If not, it runs all its epochs and keeps the last.
        stream: Keeps the random draws of a model's stages apart.
        decay: Multiplies the learning rate after each epoch.
        reusable: Whether other runs may take its outcome.
        prunable: Whether its scores tell enough of the final model's for a search to give up.
    """

    name: str
    model: Any
    trained: nn.Module
    domain: Domain
    loop: LoopSettings
    inputs: Sequence[Any]
    batches: Callable[[np.random.Generator, torch.device], Iterable[Any]]
    scorer: Callable[[], Scorer] | None = None
    bfloat16: bool = False
    criterion: tuple[str, Callable[[], float]] | None = None
    validated: bool = True
    stream: str = ""
    decay: float = 1.0
    reusable: bool = False
    prunable: bool = False
