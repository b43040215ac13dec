"""A run from settings to a finished folder. What is cheap to check is checked before the rest."""

from pathlib import Path

from dataset_prep.persona_stage import persona_key
from dataset_prep.split_stage import split_key
from dataset_prep.storage import fingerprint, locked
from recbole_multitap.own_models import needs_personas
from recbole_multitap.runs.folder import RunFolder
from recbole_multitap.settings import Settings


def execute(settings: Settings) -> Path:
    """Finish the run that `settings` describe, from wherever it stands, and return its folder."""
    source, target = settings.source_domain.dataset, settings.target_domain.dataset
    personas = persona_key(settings) if needs_personas(settings.model) else None
    key = fingerprint(source, target, split_key(settings), personas, settings.training)
    default = Path("runs", f"{source}-{target}-{settings.model}-{key[:8]}")
    folder = RunFolder(settings.output_dir or default)
    with locked(folder.path / ".lock"):
        if settings.overwrite or not folder.holds(key):
            # Only now, since RecBole takes seconds to import.
            from recbole_multitap.experiment import train_and_save

            train_and_save(settings, folder, key)
        folder.tidy()
    return folder.path
