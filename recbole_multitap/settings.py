"""The settings of a run. They keep RecBole's names where it has one."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from dataset_prep.config.preparation import PrepSettings
from dataset_prep.config.section import Section, UserPath
from dataset_prep.errors import suggest

# RecBole's metrics that need only each user's top items.
METRICS = (
    *("hit", "ndcg", "recall", "precision", "mrr", "map"),
    *("itemcoverage", "averagepopularity", "shannonentropy", "giniindex", "tailpercentage"),
)


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [entry.strip() for entry in value.split(",")]
    return [value] if isinstance(value, int) else value


Listed = BeforeValidator(_as_list)
Criterion = Literal["price", "quality", "popularity", "familiarity", "diversity"]


class NegativeSampling(Section):
    distribution: Literal["uniform", "popularity"] = "uniform"
    sample_num: int = Field(default=3, ge=1, le=1000)


class Pretraining(Section):
    """Where MultiTAP's LightGCN stages differ from the run's own settings."""

    epochs: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    reg_weight: NonNegativeFloat | None = None
    # Left out while unset, so that stored runs and studies keep their keys.
    train_batch_size: PositiveInt | None = Field(default=None, exclude_if=lambda size: size is None)


class TrainingSettings(Section):
    """All that decides a model, given its data."""

    model: str = "MultiTAP"
    seed: int = Field(default=2020, ge=0, lt=2**32)
    refit: bool = False

    epochs: PositiveInt = 100
    stopping_step: PositiveInt = 5
    train_batch_size: PositiveInt = 1024
    train_neg_sample_args: NegativeSampling = NegativeSampling()
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.0
    embedding_size: PositiveInt = 128
    # Unset, these take each model's own default.
    n_layers: NonNegativeInt | None = None
    reg_weight: NonNegativeFloat | None = None
    dropout_prob: Annotated[float, Field(ge=0, lt=1)] | None = None

    metrics: Annotated[list[str], Listed, Field(min_length=1)] = ["hit", "ndcg"]
    topk: Annotated[list[PositiveInt], Listed, Field(min_length=1)] = [5, 10, 20]
    valid_metric: str = "ndcg@20"
    eval_batch_size: PositiveInt | None = None

    train_epochs: Annotated[list[str], Listed] = []
    pretrain: Pretraining = Pretraining()
    transfer_weight: NonNegativeFloat = 1.3
    temperature: PositiveFloat = 0.4
    doppelganger: Literal["all_users", "same_user"] = "all_users"
    transfer: Literal["doppelganger", "direct_id", "direct_persona", "direct_both"] = "doppelganger"
    aggregation: Literal["attention", "mean", "concat"] = "attention"
    masked_criteria: Annotated[list[Criterion], Listed] = []
    ffn_size: PositiveInt = 256

    # Past these sizes, the parts whose cost would grow with their square are bounded.
    exact_rows: PositiveInt = 150_000
    exact_users: PositiveInt = 10_000
    bfloat16: bool = True

    # Filled from the top-level keys that only the chosen model has, such as `hidden_size_list`.
    options: dict[str, Any] = {}

    def with_options(self, options: dict[str, Any]) -> Self:
        return self.model_copy(update={"options": self.options | options})

    def phase_epochs(self, phase: str) -> int:
        """The most epochs that MultiTAP's SOURCE or TARGET phase takes."""
        limits = dict(entry.split(":") for entry in self.train_epochs)
        return int(limits.get(phase, self.epochs))

    @field_validator("metrics")
    @classmethod
    def _known_metrics(cls, names: list[str]) -> list[str]:
        return [_metric(name) for name in names]

    @field_validator("valid_metric")
    @classmethod
    def _metric_at_k(cls, text: str) -> str:
        found = re.fullmatch(r"(\w+)@([1-9]\d*)", text)
        if not found:
            raise ValueError(f"write a metric and a list length, such as NDCG@20, not '{text}'")
        return f"{_metric(found[1])}@{found[2]}"

    @field_validator("train_epochs")
    @classmethod
    def _known_phases(cls, entries: list[str]) -> list[str]:
        for entry in entries:
            if not re.fullmatch(r"(SOURCE|TARGET|BOTH|OVERLAP):[1-9]\d*", entry):
                raise ValueError(f"write phases such as [SOURCE:50, TARGET:100], not '{entry}'")
        return entries


class Settings(TrainingSettings, PrepSettings):
    output_dir: UserPath | None = None
    overwrite: bool = False
    use_gpu: bool = True
    gpu_id: NonNegativeInt = 0

    @property
    def training(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(TrainingSettings.model_fields))

    @model_validator(mode="after")
    def _masked_criteria_exist(self) -> Self:
        if self.masked_criteria and self.persona.style != "multi":
            raise ValueError("masked_criteria needs a persona for each: set persona.style to multi")
        return self

    @model_validator(mode="before")
    @classmethod
    def _encoder_follows_use_gpu(cls, values: dict[str, Any]) -> dict[str, Any]:
        encoder = values.get("encoder", {})
        if "use_gpu" in values and isinstance(encoder, dict):
            return values | {"encoder": {"use_gpu": values["use_gpu"]} | encoder}
        return values


def _metric(name: str) -> str:
    if name.lower() not in METRICS:
        raise ValueError(
            f"'{name}' is unknown.{suggest(name, METRICS)} Choose from {', '.join(METRICS)}"
        )
    return name.lower()
