"""The Python form of `multitap run`."""

from typing import Any

from recbole_multitap.config import ConfigFiles, load_settings
from recbole_multitap.runs.pipeline import execute
from recbole_multitap.runs.finished import Run, load_run


def run(model: str | None = None, config_files: ConfigFiles = (), **settings: Any) -> Run:
    """Prepare what is missing, train `model`, test it, and return the finished run.

    `config_files` are paths or presets. `settings` win over them, and a block is a dict, as in
    `run("LightGCN", "demo", epochs=5, split={"holdout": 0.1})`. Bad input raises `InputError`.
    """
    overrides = settings | ({"model": model} if model else {})
    return load_run(execute(load_settings(config_files, overrides)))
