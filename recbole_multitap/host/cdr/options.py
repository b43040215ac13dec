"""What a cross-domain model can be set to: its defaults, its own settings and its phases."""

import re
import sys
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, BeforeValidator, PositiveInt

from dataset_prep.errors import InputError
from dataset_prep.store.files import file_digest, fingerprint
from recbole_multitap.host.cdr import finding
from recbole_multitap.settings import TrainingSettings

# The option that ties a run to the code that trained it.
DIGEST = "source_digest"
# A model takes any other word for its last choice, or fails far into training.
_CHOICES: dict[str, Any] = {
    # DTCDR's other choice, DMF, indexes out of bounds and never trains its target layers.
    "base_model": Literal["NeuMF"],
    "connect_way": Literal["concat", "mean"],
    "latent_factor_model": Literal["MF", "BPR"],
    "loss_type": Literal["CE", "BPR"],
    "mapping_function": Literal["linear", "non_linear"],
}


@dataclass(frozen=True)
class Phase:
    """`name` is the stage's: it tells a second TARGET from the first."""

    name: str
    kind: str
    epochs: int
    validated: bool


@dataclass(frozen=True)
class Definition:
    """`files` hold the model's code. `base` is the one of the ten that it is or derives from."""

    model: str
    files: tuple[Path, ...]
    base: str | None
    digest: str

    @classmethod
    def of(cls, model: str, *, trusted: bool = False) -> Self:
        if model in finding.CDR_MODELS:
            source = (finding.model_file(model),)
            return cls(model, source, model, _digest(model, source))
        lineage = finding.model_class(model, trusted=trusted).__mro__
        own = [kind for kind in lineage if not _is_library(kind)]
        files = [getattr(sys.modules.get(kind.__module__), "__file__", None) for kind in own]
        if not all(files):
            raise InputError(f"model: define {model} in a .py file, so that a run can refer to it.")
        published = [kind.__name__ for kind in own if kind.__module__.startswith("recbole_cdr.")]
        paths = tuple(dict.fromkeys(Path(str(file)) for file in files))
        return cls(model, paths, published[0] if published else None, _digest(lineage[0], paths))

    @property
    def defaults(self) -> dict[str, Any]:
        path = finding.require_package(self.model) / f"properties/model/{self.base}.yaml"
        found = yaml.safe_load(path.read_bytes()) if path.is_file() else None
        return {key: _plain(value) for key, value in (found or {}).items()}

    def option_types(self) -> dict[str, Any]:
        """The types that the defaults do not show. A user's class takes each key that its code
        looks up by name, so that it needs no declaration and a typo is still refused."""
        types: dict[str, Any] = {DIGEST: str}
        if self.model not in finding.CDR_MODELS:
            code = "".join(file.read_text("utf-8", "replace") for file in self.files)
            keys = re.findall(r"""(?:\[|\.get\()\s*["']([A-Za-z]\w*)["']""", code)
            free = {key for key in keys if key not in self.defaults and not hasattr(BaseModel, key)}
            types |= dict.fromkeys(free, Annotated[Any, BeforeValidator(_plain)])
            types["overlap_batch_size"] = PositiveInt
        for key, default in self.defaults.items():
            if key in _CHOICES and self.model == self.base:
                types[key] = _CHOICES[key]
            elif key.endswith(("_size", "_length")) and key != "share_embedding_size":
                types[key] = list[PositiveInt] if isinstance(default, list) else PositiveInt
        return types

    def phases(self, settings: TrainingSettings) -> list[Phase]:
        """Those of `train_epochs`, or else the model's own with at most `epochs` each."""
        own = _parse(self.defaults.get("train_epochs", [f"BOTH:{settings.epochs}"]))
        given = _parse(settings.train_epochs)
        if given:
            self._check([kind for kind, _ in given], [kind for kind, _ in own])
        phases: list[Phase] = []
        for kind, epochs in given or own:
            # DCDCSR fits its mapping in phase BOTH, and cannot score until the phase after it.
            validated = not (self.base == "DCDCSR" and kind == "BOTH")
            if not given:
                epochs = settings.epochs if validated else min(epochs, settings.epochs)
            turn = 1 + sum(earlier.kind == kind for earlier in phases)
            name = kind.lower() + (f"_{turn}" if turn > 1 else "")
            phases.append(Phase(name, kind, epochs, validated))
        return phases

    def _check(self, given: list[str], own: list[str]) -> None:
        if self.model in finding.CDR_MODELS:
            # Without its mapping, a model still ranks by what TARGET learnt.
            if given not in (own, own[:2]):
                example = ", ".join(f"{kind}:50" for kind in own)
                raise InputError(
                    f"train_epochs: give {self.model} its own phases, as in [{example}], or leave "
                    "the setting out."
                )
        elif given[-1] == "SOURCE":
            raise InputError(
                "train_epochs: the model is tested in its last phase, so end with TARGET, BOTH "
                "or OVERLAP."
            )


def check_own_phases(settings: TrainingSettings) -> None:
    """For our models, `train_epochs` can only limit the two phases that they always have."""
    kinds = [kind for kind, _ in _parse(settings.train_epochs)]
    if kinds not in ([], ["SOURCE"], ["TARGET"], ["SOURCE", "TARGET"]):
        raise InputError(
            f"train_epochs: {settings.model} trains in SOURCE and then in TARGET, as in "
            "[SOURCE:50, TARGET:100]."
        )


@cache
def _digest(loaded: Hashable, files: tuple[Path, ...]) -> str:
    """Taken once for a `loaded` class: an edit to its files does not reach it until a reload."""
    return fingerprint(*map(file_digest, files))


def _parse(train_epochs: Sequence[str]) -> list[tuple[str, int]]:
    return [(kind, int(epochs)) for kind, epochs in (entry.split(":") for entry in train_epochs)]


def _is_library(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    return (
        package in {"recbole", "torch", *sys.stdlib_module_names}
        or kind.__module__ == "recbole_cdr.model.crossdomain_recommender"
    )


def _plain(value: Any) -> Any:
    """Text as the number or truth value that it spells, inside lists and blocks too."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"[-+.\deE]+", value):
        for number in (int, float):
            with suppress(ValueError):
                return number(value)
    return {"true": True, "false": False}.get(value.lower(), value)
