"""What `tune` searches: each model's default space, or the user's. Nothing heavy is imported."""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from dataset_prep.config.section import Section
from dataset_prep.errors import InputError
from recbole_multitap.config import ConfigFiles, gather, merge, model_block, validate
from recbole_multitap.config.settings import Settings, TrainingSettings
from recbole_multitap.studies.entries import plan_entry

if TYPE_CHECKING:
    from optuna import Trial

_NEGATIVES = {"train_neg_sample_args.sample_num": [1, 3, 5]}
_BY_GRADIENT = {
    "learning_rate": {"low": 3e-4, "high": 2e-2, "log": True},
    "weight_decay": [0, 1e-7, 1e-6, 1e-5],
    **_NEGATIVES,
}
_RIDGE = {"ridge": {"low": 1, "high": 5000, "log": True}}
_HALF_LIFE = {"half_life": {"low": 2**-8, "high": 32, "log": True}}
_DEFAULTS: dict[str, dict[str, Any]] = {
    # The paper's appendix A.1.
    "MultiTAP": {
        "dropout_prob": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7],
        "reg_weight": [1e-4, 5e-4, 1e-3, 5e-3],
        **_NEGATIVES,
    },
    "MultiTAPPlus": {
        "penalty": {"low": 1e-3, "high": 0.1, "log": True},
        "without": [[], ["source"], ["personas"], ["neighbours"]],
    },
    "LightGCN": _BY_GRADIENT | {"n_layers": [1, 2, 3, 4]},
    "NGCF": _BY_GRADIENT | {"message_dropout": [0, 0.1, 0.3, 0.5]},
    "RecentPop": _HALF_LIFE,
    "TextKNN": _HALF_LIFE | {"whiten": [True, False]},
    "EASE": _RIDGE,
    "CrossEASE": _RIDGE | {"source_weight": {"low": 0, "high": 2}},
    "iALS": _RIDGE | {"confidence": {"low": 1, "high": 500, "log": True}},
    "ItemKNN": {"k": [5, 10, 20, 50, 100, 200, 400], "shrink": [0, 1, 10, 100]},
    **{name: {} for name in ("Pop", "Random", "ADMMSLIM", "SLIMElastic", "NCEPLRec", "AsymKNN")},
}
# These would change the data or the measure, so that trials could not be compared.
_FIXED = {"model", "seed", "refit", "metrics", "topk", "valid_metric", "exact_users"}


class Range(Section):
    low: float
    high: float
    log: bool = False
    # Set where both ends are read as whole numbers.
    is_whole: bool = False

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("not a range")
        return self


_DIMENSION: TypeAdapter[Any] = TypeAdapter(Range | Annotated[list[Any], Field(min_length=1)])


class Space:
    """By dotted setting, a list of choices or a `Range`, over the run's other settings."""

    def __init__(
        self, config_files: ConfigFiles, overrides: Mapping[str, Any], given: Any = None
    ) -> None:
        self.base = plan_entry("", 1, config_files, overrides).runs[0]
        # Read once: a file may change during the search, or be the preset that it writes.
        self._values, self._overrides = gather(config_files, overrides), overrides
        self._earlier = model_block(config_files, self.base.model)
        if given is None:
            fixed, default = dict(flatten(overrides)), _DEFAULTS.get(self.base.model, _BY_GRADIENT)
            given = {key: values for key, values in default.items() if key not in fixed}
            if "without" in given:
                left_out = self.base.options.get("without", [])
                given["without"] = [sorted({*left_out, *parts}) for parts in given["without"]]
        if not given or not isinstance(given, Mapping):
            raise InputError(
                f"{self.base.model} has nothing to search. Name settings and their values, as in "
                "--space='{learning_rate: [0.001, 0.01]}'."
            )
        self.dimensions = {key: self._checked(key, values) for key, values in flatten(given)}

    def settings(self, changes: Mapping[str, Any]) -> Settings:
        return validate(merge(self._values, changes))

    def draw(self, trial: "Trial") -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, found in self.dimensions.items():
            if isinstance(found, Range) and found.is_whole:
                values[key] = trial.suggest_int(key, int(found.low), int(found.high), log=found.log)
            elif isinstance(found, Range):
                drawn = trial.suggest_float(key, found.low, found.high, log=found.log)
                values[key] = float(f"{drawn:.3g}")
            else:
                # Optuna stores no lists, so every choice goes through it as JSON.
                values[key] = json.loads(
                    trial.suggest_categorical(key, list(map(json.dumps, found)))
                )
        return values

    def preset(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """An overlay with `changes`, the command line's settings and the model's earlier block."""
        own = (self.base.training.keys() | self.base.options.keys()) - {"model"}
        typed = {key: value for key, value in merge({}, self._overrides).items() if key in own}
        block = merge(merge(self._earlier, typed), changes)
        return {"model": self.base.model, "models": {self.base.model: block}}

    def _checked(self, key: str, values: Any) -> Range | list[Any]:
        block = key.partition(".")[0]
        if block in _FIXED | (Settings.model_fields.keys() - TrainingSettings.model_fields.keys()):
            raise InputError(f"space: {key} is not the model's to choose. Use `multitap compare`.")
        try:
            found = _DIMENSION.validate_python(values)
        except ValidationError:
            raise InputError(
                f"space: give {key} a list, or a range like {{low: 0.001, high: 0.1, log: true}}."
            ) from None
        if isinstance(found, Range):
            ends = [_written(end) for end in (found.low, found.high)]
            is_whole = all(isinstance(self._as_read(key, end), int) for end in ends)
            return found.model_copy(update={"is_whole": is_whole})
        return [self._as_read(key, value) for value in found]

    def _as_read(self, key: str, value: Any) -> Any:
        """`value` in its setting's own type, since YAML's scalars arrive as text."""
        settings = self.settings({key: value})
        values = dict(flatten(settings.training | settings.options))
        if key not in values:
            raise InputError(f"space: {key} is a block. Name a setting in it, as {key}.NAME.")
        return values[key]


def _written(number: float) -> int | float:
    return int(number) if number.is_integer() else number


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under its dotted name. A range is one value, not a block."""
    for key, value in values.items():
        if isinstance(value, Mapping) and not value.keys() & Range.model_fields.keys():
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
