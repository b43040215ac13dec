"""What `tune` searches: the model's own space, or the user's."""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from dataset_prep.config.section import Section
from dataset_prep.errors import InputError
from recbole_multitap.config.files import ConfigFiles, merge, read_files
from recbole_multitap.config.settings import Settings, TrainingSettings
from recbole_multitap.models.registry import config_class, model_config
from recbole_multitap.runs.settings import check, gather, load_settings, model_block, require_read
from recbole_multitap.studies.entries import plan_entry

if TYPE_CHECKING:
    from optuna import Trial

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
        self.base = plan_entry("", 1, load_settings(config_files, overrides)).runs[0]
        # Read once: a file may change during the search, or be the preset that it writes.
        self._values, self._overrides = gather(config_files, overrides), overrides
        self._earlier = model_block(read_files(config_files), self.base.model)
        if given is None:
            fixed, default = dict(flatten(overrides)), model_config(self.base).search_space()
            given = {key: values for key, values in default.items() if key not in fixed}
        if not given or not isinstance(given, Mapping):
            raise InputError(
                f"{self.base.model} has nothing to search. Name settings and their values, as in "
                "--space='{learning_rate: [0.001, 0.01]}'."
            )
        self.dimensions = {key: self._checked(key, values) for key, values in flatten(given)}

    def settings(self, changes: Mapping[str, Any]) -> Settings:
        """The run's settings with `changes`, each of which the model must read."""
        checked = check(merge(self._values, changes))
        require_read(checked, merge({}, changes))
        return checked.settings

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
        model = self.base.model
        own = {*self.base.training, *config_class(model).model_fields} - {"model"}
        typed = {key: value for key, value in merge({}, self._overrides).items() if key in own}
        block = merge(merge(self._earlier, typed), changes)
        # A user's class goes as module:Class, since a dot in a key reaches into a block.
        return {"model": model, "models": {":".join(model.rsplit(".", 1)): block}}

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
