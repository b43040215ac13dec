"""The Python form of `multitap run`."""

from typing import Any

from recbole_multitap.config.files import ConfigFiles
from recbole_multitap.runs.finished import Run, load_run
from recbole_multitap.runs.pipeline import execute
from recbole_multitap.runs.settings import load_settings


def run(model: str | None = None, config_files: ConfigFiles = (), **settings: Any) -> Run:
    """Prepare what is missing, train a model, test it, and return the finished run.

    Args:
        model: By default, the one that the files name, or else MultiTAPPlus.
        config_files: Paths or presets.
        **settings: They win over the files. A block is a dict.

    Raises:
        InputError: For bad input, with its cure.

    Example:
        `run("LightGCN", "demo", epochs=5, split={"holdout": 0.1}).result["test"]`
    """
    overrides = settings | ({"model": model} if model else {})
    return load_run(execute(load_settings(config_files, overrides)))
