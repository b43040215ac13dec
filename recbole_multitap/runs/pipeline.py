"""A run from settings to a finished folder. What is cheap to check is checked before the rest."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dataset_prep.encoders.cached import TextVectors
from dataset_prep.errors import InputError
from dataset_prep.llm.budget import spending
from dataset_prep.persona_stage import persona_key
from dataset_prep.split.stage import split_key
from dataset_prep.store.files import fingerprint, locked
from recbole_multitap.own_models import traits
from recbole_multitap.runs.folder import RunFolder
from recbole_multitap.config.settings import Settings
from recbole_multitap.runtime.process_group import GROUP


def execute(settings: Settings, runs_path: Path = Path("runs")) -> Path:
    """Finish the run that `settings` describe, from wherever it stands, and return its folder.
    Without an `output_dir`, that lies in `runs_path`."""
    source, target = settings.source_domain.dataset, settings.target_domain.dataset
    key = fingerprint(source, target, split_key(settings), vector_keys(settings), settings.training)
    default = runs_path / f"{source}-{target}-{settings.model.replace(':', '.')}-{key[:8]}"
    folder = RunFolder(settings.output_dir or default)
    if folder.path.resolve() == settings.data_path.resolve():
        raise InputError("output_dir and data_path are one folder. Give each its own.")
    with ExitStack() as stack:
        stack.enter_context(spending(settings.budget))
        if GROUP.is_rank_zero:
            stack.enter_context(locked(folder.path / ".lock"))
        if GROUP.on_rank_zero(lambda: settings.overwrite or not folder.holds(key)):
            # Only now, since RecBole takes seconds to import.
            from recbole_multitap.runs.experiment import train_and_save

            train_and_save(settings, folder, key)
        if GROUP.is_rank_zero:
            folder.tidy()
    return folder.path


def vector_keys(settings: Settings) -> list[Any]:
    """All that decides the vectors that the model reads, given the split."""
    model = traits(settings.model)
    return [
        persona_key(settings) if model.personas else None,
        TextVectors.of(settings).identity if model.titles else None,
    ]
