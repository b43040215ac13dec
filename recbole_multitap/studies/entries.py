"""The rows of a comparison, and the runs behind each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dataset_prep.errors import InputError
from recbole_multitap.config import ConfigFiles, load_settings, merge, parse_arguments
from recbole_multitap.own_models import traits
from recbole_multitap.settings import Settings


@dataclass(frozen=True)
class Entry:
    """A model with its settings for each seed. `control` labels the same without its source."""

    label: str
    runs: Sequence[Settings]
    control: str | None = None


def plan_entries(
    names: Sequence[str],
    seeds: int,
    config_files: ConfigFiles,
    overrides: Mapping[str, Any],
    source_check: bool = True,
) -> list[Entry]:
    """Check every model's settings before any runs. A name is `MODEL` or `MODEL/key=value/...`."""

    def entry(
        label: str, model: str, changes: Mapping[str, Any], control: str | None = None
    ) -> Entry:
        settings = load_settings(config_files, merge(overrides, {**changes, "model": model}))
        if settings.refit or settings.overwrite:
            raise InputError(
                "compare takes neither refit nor overwrite. Use `multitap run` for those."
            )
        count = seeds if traits(settings.model).seeded else 1
        runs = [settings.model_copy(update={"seed": settings.seed + n}) for n in range(count)]
        return Entry(label, runs, control)

    entries, controls = {}, {}
    for name in names:
        model, *parts = re.split(r"/(?=[\w.]+=)", name)
        changes = parse_arguments([f"--{part}" for part in parts])
        model = entry(name, model, changes).runs[0].model
        label = "/".join([model, *parts])
        cut_off = traits(model).without_source if source_check and not parts else None
        control = f"{model} without source" if cut_off else None
        entries[label] = entry(label, model, changes, control)
        if control and cut_off:
            controls[control] = entry(control, model, cut_off)
    return [*entries.values(), *controls.values()]
