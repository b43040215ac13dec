"""The models that `--model` can name, and their own settings. Nothing heavy is imported."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, create_model

from dataset_prep.errors import InputError, suggest
from recbole_multitap.own_models import OWN_MODELS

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
    return sorted({*OWN_MODELS, *_recbole_defaults()} - _UNSUPPORTED)


def resolve_model(name: str) -> str:
    """The model's proper name, in whatever case it was typed."""
    names = {known: known for known in [*model_names(), *_UNSUPPORTED]} | ALIASES
    found = {typed.lower(): proper for typed, proper in names.items()}.get(name.lower())
    choices = f"The models are {', '.join(model_names())}."
    if found is None:
        raise InputError(f"Unknown model '{name}'.{suggest(name, names)} {choices}")
    if found in _UNSUPPORTED:
        raise InputError(f"{found} needs a trainer of its own, which only RecBole has. {choices}")
    return found


def model_options(model: str) -> type[BaseModel]:
    """The settings that only this model has. Those from RecBole's files are each typed like its default."""
    if model in OWN_MODELS:
        return OWN_MODELS[model].options
    path = _recbole_defaults().get(model)
    defaults = (yaml.safe_load(path.read_bytes()) if path else None) or {}
    fields: dict[str, Any] = {key: (_type_of(value), None) for key, value in defaults.items()}
    return create_model(f"{model}Options", **fields)


def _type_of(default: Any) -> Any:
    if isinstance(default, list):
        return list[_type_of(default[0])]  # type: ignore[misc]
    if isinstance(default, bool):
        return bool
    try:
        # YAML 1.1 reads 1e-3 as text. And a default of 1 does not rule out 0.5.
        float(default)
    except (TypeError, ValueError):
        return str | None
    return int | float
