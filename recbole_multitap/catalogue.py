"""The models that `--model` can name, and their own settings. Nothing heavy is imported."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, create_model

from dataset_prep.errors import InputError, suggest
from recbole_multitap.host.cdr.finding import CDR_MODELS, import_path, is_cross_domain
from recbole_multitap.host.cdr.options import DIGEST, Definition, check_own_phases
from recbole_multitap.own_models import OWN_MODELS, traits
from recbole_multitap.settings import TrainingSettings

ALIASES = {"BPRMF": "BPR"}
# RecBole's general models that need a trainer of their own.
_UNSUPPORTED = {"NCL", "RaCT", "RecVAE"}


@cache
def _recbole_folder() -> Path:
    return Path(str(distribution("recbole").locate_file("recbole")))


@cache
def _recbole_defaults() -> dict[str, Path]:
    """Each of RecBole's general models, with the file of its default settings."""
    modules = {path.stem for path in (_recbole_folder() / "model/general_recommender").glob("*.py")}
    files = (_recbole_folder() / "properties/model").glob("*.yaml")
    return {path.stem: path for path in files if path.stem.lower() in modules}


def model_names() -> list[str]:
    """The models that run without RecBole-CDR."""
    return sorted({*OWN_MODELS, *_recbole_defaults()} - _UNSUPPORTED)


def resolve_model(name: str) -> str:
    """The model's proper name, in whatever case it was typed, or the import path of a class."""
    if path := import_path(name):
        return path
    names = {known: known for known in [*model_names(), *CDR_MODELS, *_UNSUPPORTED]} | ALIASES
    found = {typed.lower(): proper for typed, proper in names.items()}.get(name.lower())
    choices = (
        f"The models are {', '.join(model_names())}. RecBole-CDR adds {', '.join(CDR_MODELS)}, "
        "and your own as module.Class."
    )
    if found is None:
        raise InputError(f"Unknown model '{name}'.{suggest(name, names)} {choices}")
    if found in _UNSUPPORTED:
        raise InputError(f"{found} needs a trainer of its own, which only RecBole has. {choices}")
    return found


def model_options(model: str) -> type[BaseModel]:
    """The settings that only this model has. Those from a host's files are typed like their
    defaults. A user's class is imported, so `model` must come from the user."""
    if model in OWN_MODELS:
        return OWN_MODELS[model].options
    types: dict[str, Any] = {}
    if is_cross_domain(model):
        definition = Definition.of(model, trusted=True)
        defaults, types = definition.defaults, definition.option_types()
    else:
        path = _recbole_defaults().get(model)
        defaults = (yaml.safe_load(path.read_bytes()) if path else None) or {}
    types = {key: _type_of(value) for key, value in defaults.items()} | types
    fields: dict[str, Any] = {key: (kind, None) for key, kind in types.items()}
    return create_model(f"{model}Options", **fields)


def checked_options(settings: TrainingSettings, given: dict[str, Any]) -> dict[str, Any]:
    """The run's `options`, once its phases are known to suit the model."""
    if traits(settings.model).phases:
        check_own_phases(settings)
    if not is_cross_domain(settings.model):
        return given
    definition = Definition.of(settings.model)
    definition.phases(settings)
    # This code is in a checkout or is the user's, so it can change between runs.
    return given | {DIGEST: definition.digest}


def _type_of(default: Any) -> Any:
    if isinstance(default, list):
        return list[_type_of(default[0] if default else 0)]  # type: ignore[misc]
    if isinstance(default, bool):
        return bool
    try:
        # YAML 1.1 reads 1e-3 as text. And a default of 1 does not rule out 0.5.
        float(default)
    except (TypeError, ValueError):
        return str | None
    return int | float
