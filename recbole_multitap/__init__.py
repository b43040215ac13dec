"""Multi-TAP for RecBole: `run` trains a model, and `load_run` opens a finished one.

`register` adds Multi-TAP to RecBole-CDR.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dataset_prep.errors import InputError

if TYPE_CHECKING:
    from recbole_multitap.api import run
    from recbole_multitap.plugin.registration import register
    from recbole_multitap.runs.finished import Run, load_run

__all__ = ["InputError", "Run", "load_run", "register", "run"]

# Imported on first use: torch takes seconds, and `multitap --help` comes through here.
_HOMES = {
    "run": "api",
    "Run": "runs.finished",
    "load_run": "runs.finished",
    "register": "plugin.registration",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
