"""The rows of a comparison, and the runs behind each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dataset_prep.errors import InputError
from recbole_multitap.models.registry import resolve_model
from recbole_multitap.config import ConfigFiles, load_settings, merge, parse_arguments
from recbole_multitap.own_models import traits
from recbole_multitap.config.settings import Settings


@dataclass(frozen=True)
class Entry:
    """A model with its settings for each seed. `control` labels the same without its source."""

    label: str
    runs: Sequence[Settings]
    control: str | None = None


def plan_entry(
    label: str, seeds: int, config_files: ConfigFiles, overrides: Mapping[str, Any]
) -> Entry:
    settings = load_settings(config_files, overrides)
    if settings.refit or settings.overwrite:
        raise InputError("A study takes neither refit nor overwrite. Use `multitap run` for those.")
    count = seeds if traits(settings.model).seeded else 1
    runs = [settings.model_copy(update={"seed": settings.seed + n}) for n in range(count)]
    return Entry(label, runs)


def plan_entries(
    names: Sequence[str],
    seeds: int,
    config_files: ConfigFiles,
    overrides: Mapping[str, Any],
    source_check: bool = True,
) -> list[Entry]:
    """Check every model's settings before any runs. A name is `MODEL` or `MODEL/key=value/...`."""
    entries, controls = {}, {}
    for name in names:
        typed, *parts = re.split(r"/(?=[\w.]+=)", name)
        model = resolve_model(typed)
        own = merge(overrides, {**parse_arguments([f"--{part}" for part in parts]), "model": model})
        label = "/".join([model, *parts])
        entries[label] = plan_entry(label, seeds, config_files, own)
        if source_check and not parts and (cut_off := traits(model).without_source):
            # A list grows, so that the control lacks all that the model itself lacks.
            first = entries[label].runs[0]
            now = first.training | first.options
            cut_off = {
                key: [*now.get(key, []), *(part for part in value if part not in now.get(key, []))]
                if isinstance(value, list)
                else value
                for key, value in cut_off.items()
            }
            if any(now.get(key) != value for key, value in cut_off.items()):
                control = f"{model} without source"
                controls[control] = plan_entry(control, seeds, config_files, merge(own, cut_off))
                entries[label] = replace(entries[label], control=control)
    return [*entries.values(), *controls.values()]
