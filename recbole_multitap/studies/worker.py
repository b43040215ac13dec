"""Runs in a process of their own, so that a study outlives a model that crashes or is killed."""

import logging
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context, parent_process
from pathlib import Path
from typing import Self

from dataset_prep.errors import InputError
from dataset_prep.llm.budget import spending
from recbole_multitap.config.settings import Settings
from recbole_multitap.runs.pipeline import execute
from recbole_multitap.runtime.notices import without_repeats

log = logging.getLogger("multitap")

# Every run would repeat the same notices about the data.
_SAID: set[str] = set()


class RunFailed(Exception):
    pass


class Worker:
    """One process serves run after run, since imports take seconds. All share one `budget`,
    which holds what is left of it."""

    def __init__(self, runs_path: Path, budget: float) -> None:
        self._runs_path, self.budget = runs_path, budget
        self._pool = self._start()

    @staticmethod
    def _start() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, get_context("spawn"), _set_up)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def run(self, settings: Settings) -> Path:
        settings = settings.model_copy(update={"budget": self.budget, "output_dir": None})
        try:
            outcome, spent = self._pool.submit(_attempt, settings, self._runs_path).result()
        except BrokenProcessPool:
            # What it had spent is unknown, so nothing more may be.
            self._pool, self.budget = self._start(), 0.0
            raise RunFailed("its process died, most likely for lack of memory") from None
        self.budget = max(self.budget - spent, 0.0)
        if isinstance(outcome, str):
            raise RunFailed(outcome)
        return outcome


def _set_up() -> None:
    def leave_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    log.addHandler(logging.StreamHandler())


def _attempt(settings: Settings, runs_path: Path) -> tuple[Path | str, float]:
    """The run's folder, or why it failed, and the dollars spent."""
    outcome: Path | str
    with spending(settings.budget) as budget, without_repeats(_SAID):
        try:
            outcome = execute(settings, runs_path)
        except InputError as error:
            outcome = str(error)
        except Exception as error:
            log.exception("%s failed", settings.model)
            outcome = f"{type(error).__name__}: {error}"
        return outcome, budget.spent.dollars
