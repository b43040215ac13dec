"""The settings of training by gradient, which such models take into their own."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from dataset_prep.config.section import Section
from recbole_multitap.config.settings import Listed

Share = Annotated[float, Field(ge=0, le=1)]


class NegativeSampling(Section):
    distribution: Literal["uniform", "popularity"] = "uniform"
    sample_num: int = Field(default=3, ge=1, le=1000)


class LoopSettings(Section):
    """What the training loop reads.

    Attributes:
        epochs: The most for each stage.
        stopping_step: Stop after this many epochs without a better validation score.
        train_batch_size: Interactions a step, each with all its negatives.
        train_neg_sample_args: How negatives are drawn.
        recent_share: The share of an epoch's interactions that are drawn by recency. With 0, an
            epoch has each interaction once.
        recent_half_life: The age at which one is drawn half as often, in units of the median age.
        learning_rate: Adam's.
        weight_decay: Adam's.
    """

    epochs: PositiveInt = 100
    stopping_step: PositiveInt = 5
    train_batch_size: PositiveInt = 1024
    train_neg_sample_args: NegativeSampling = NegativeSampling()
    recent_share: Share = 0.0
    recent_half_life: PositiveFloat = 1 / 16
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.0


class Shortcuts(Section):
    """For models with a vector for each id, whose training would otherwise be slow at size.

    Attributes:
        exact_rows: Past this many interactions, batches grow and their number does not.
        bfloat16: Whether the largest products may use that type, where the hardware has it.
    """

    exact_rows: PositiveInt = 150_000
    bfloat16: bool = True


def _known_phases(entries: list[str]) -> list[str]:
    for entry in entries:
        if not re.fullmatch(r"(SOURCE|TARGET|BOTH|OVERLAP):[1-9]\d*", entry):
            raise ValueError(f"write phases such as [SOURCE:50, TARGET:100], not '{entry}'")
    return entries


# RecBole-CDR's `train_epochs`.
PhaseList = Annotated[list[str], Listed, AfterValidator(_known_phases)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


def parse_phases(train_epochs: Sequence[str]) -> list[tuple[str, int]]:
    """Each entry of `train_epochs` as its phase and its most epochs.

    Example:
        >>> parse_phases(["SOURCE:50", "TARGET:100"])
        [('SOURCE', 50), ('TARGET', 100)]
    """
    return [(kind, int(epochs)) for kind, epochs in (entry.split(":") for entry in train_epochs)]
