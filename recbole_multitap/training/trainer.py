"""The training loop: early stopping, the best epoch restored, a checkpoint after each epoch."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from dataset_prep.errors import InputError
from dataset_prep.store.files import fingerprint, locked
from recbole_multitap.data import Domain
from recbole_multitap.evaluation import Evaluation
from recbole_multitap.host.metrics import smaller_is_better
from recbole_multitap.host.models import restore, scorer_of, snapshot
from recbole_multitap.memory import reusing_memory
from recbole_multitap.seeding import seeded
from recbole_multitap.settings import TrainingSettings
from recbole_multitap.team import TEAM
from recbole_multitap.training.batches import Batches
from recbole_multitap.training.checkpoint import Checkpoint, Progress
from recbole_multitap.training.epoch import make_optimizer, train_epoch

log = logging.getLogger("multitap")

# Part of every stage's key: raise it when the same inputs would train other weights.
REVISION = 2
_LOOP_SETTINGS = {
    *("seed", "epochs", "stopping_step", "valid_metric", "exact_rows", "exact_users"),
    *("train_batch_size", "train_neg_sample_args", "learning_rate", "weight_decay"),
    "bfloat16",
}


@dataclass(frozen=True)
class Stage:
    """`model` gives the loss and scores, and `trained` is the part of it that changes. `inputs` are
    all that the outcome depends on beyond the domain's rows and the loop's settings. `stream`
    keeps the random draws of a model's stages apart. `batches` replace the domain's usual ones.
    A stage that is not `validated` runs all its epochs and keeps the last. `criterion` names and
    computes a score to raise, in place of `valid_metric`. The learning rate is multiplied by
    `decay` after each epoch."""

    name: str
    model: Any
    trained: nn.Module
    domain: Domain
    settings: TrainingSettings
    inputs: Sequence[Any]
    stream: str = ""
    reusable: bool = False
    batches: Callable[[np.random.Generator, torch.device], Iterable[Any]] | None = None
    validated: bool = True
    criterion: tuple[str, Callable[[], float]] | None = None
    decay: float = 1.0

    @property
    def criterion_name(self) -> str:
        return self.criterion[0] if self.criterion else self.settings.valid_metric


@dataclass
class Trainer:
    """Unfinished stages lie in `checkpoints`, and reusable finished ones in `shared`.
    With `fixed_epochs`, by stage, it refits: nothing is validated. A recipe leaves in `chosen`
    the model's own settings that it chose from the data. `watch` is told each epoch's number and
    validation score, and may raise to give the run up."""

    device: torch.device
    checkpoints: Path
    shared: Path
    show_progress: bool = False
    fixed_epochs: Mapping[str, int] | None = None
    watch: Callable[[Stage, int, float], None] | None = None
    chosen: dict[str, Any] = field(default_factory=dict)
    outcomes: dict[str, Progress] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    # What the stages that were reused had taken to make.
    saved_seconds: dict[str, float] = field(default_factory=dict)

    @property
    def stage_seconds(self) -> dict[str, float]:
        """What each stage has cost so far, in this run or in the one that it was reused from."""
        return {name: own + self.saved_seconds.get(name, 0) for name, own in self.seconds.items()}

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    def reuse(
        self, name: str, inputs: Sequence[Any], compute: Callable[[], dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        """What `compute` gives, computed once for a run and the others with the same `inputs`."""
        path = self.shared / f"{fingerprint(REVISION, name, inputs)}.safetensors"

        def make() -> Checkpoint:
            start = time.perf_counter()
            made = Checkpoint(best={key: t.contiguous() for key, t in compute().items()})
            made.progress.seconds = time.perf_counter() - start
            _store(made, path)
            return made

        with self.timing(name):
            stored = _load(path)
            if stored is None:
                stored = TEAM.from_leader(make)
            else:
                self.saved_seconds[name] = stored.progress.seconds
        return stored.best

    def fit(self, stage: Stage) -> str:
        """Leave the stage's best weights in its model, and return the stage's key."""
        fixed = None if stage.validated else stage.settings.epochs
        fixed = self.fixed_epochs[stage.name] if self.fixed_epochs else fixed
        loop = stage.settings.model_dump(include=_LOOP_SETTINGS)
        key = fingerprint(REVISION, stage.inputs, stage.domain.key, loop, fixed, self.device.type)
        finished = (self.shared if stage.reusable else self.checkpoints) / f"{key}.safetensors"
        unfinished = self.checkpoints / f"{key}.unfinished.safetensors"
        with self.timing(stage.name):
            outcome = _load(finished)
            reused = outcome is not None
            if outcome is None:
                with reusing_memory():
                    outcome = self._train(stage, unfinished, fixed)
                _store(outcome, finished)
            elif stage.reusable:
                self.saved_seconds[stage.name] = outcome.progress.seconds
            else:
                self.seconds[stage.name] += outcome.progress.seconds
            if TEAM.leads:
                unfinished.unlink(missing_ok=True)
            restore(stage.trained, outcome.best)
        self.outcomes[stage.name] = outcome.progress
        _report(stage, outcome.progress, reused)
        return key

    def _train(self, stage: Stage, path: Path, fixed: int | None) -> Checkpoint:
        settings = stage.settings
        optimizer = make_optimizer(stage.trained, settings)
        state = _load(path) or Checkpoint()
        progress = state.progress
        if progress.epoch:
            log.info("%s: resuming after epoch %d", stage.name, progress.epoch)
            self.seconds[stage.name] += progress.seconds
            restore(stage.trained, state.latest or state.best)
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state.optimizer})
        batches = stage.batches or Batches(stage.model, stage.domain, settings).epoch
        criterion = None if fixed else _criterion(stage)
        sign = -1 if smaller_is_better(stage.criterion_name) else 1
        epochs = fixed or settings.epochs
        hide = None if self.show_progress else True
        with tqdm(
            desc=stage.name,
            total=epochs,
            initial=progress.epoch,
            unit="epoch",
            leave=False,
            disable=hide,
        ) as bar:
            while (
                progress.epoch < epochs
                and progress.epoch - progress.best_epoch < settings.stopping_step
            ):
                start = time.perf_counter()
                optimizer.param_groups[0]["lr"] = (
                    settings.learning_rate * stage.decay**progress.epoch
                )
                progress.epoch += 1
                with seeded(settings.seed, stage.stream, progress.epoch) as random:
                    loss = train_epoch(stage.model, optimizer, batches(random, self.device))
                    if not math.isfinite(loss):
                        raise InputError(
                            f"The loss of stage '{stage.name}' became {loss} in epoch "
                            f"{progress.epoch}. Lower learning_rate."
                        )
                    score = criterion() if criterion else None
                state.latest = snapshot(stage.trained)
                if (
                    score is None
                    or progress.best_score is None
                    or sign * score > sign * progress.best_score
                ):
                    progress.best_epoch, progress.best_score = progress.epoch, score
                    state.best, state.latest = state.latest, {}
                state.optimizer = optimizer.state_dict()["state"]
                progress.seconds += time.perf_counter() - start
                if self.watch and score is not None:
                    self.watch(stage, progress.epoch, score)
                if TEAM.leads:
                    state.save(path)
                bar.set_postfix({"loss": loss, stage.criterion_name: score}, refresh=False)
                bar.update()
        return Checkpoint(progress, state.best)


def _load(path: Path) -> Checkpoint | None:
    return TEAM.from_leader(lambda: Checkpoint.load(path))


def _store(checkpoint: Checkpoint, path: Path) -> None:
    if TEAM.leads:
        with locked(path.parent / ".lock"):
            checkpoint.save(path)


def _criterion(stage: Stage) -> Callable[[], float]:
    if stage.criterion:
        return partial(TEAM.from_leader, stage.criterion[1])
    validation = Evaluation.for_choosing(stage.domain, stage.settings)
    return lambda: validation.quick_criterion(scorer_of(stage.model))


def _report(stage: Stage, progress: Progress, reused: bool) -> None:
    chosen = f"{progress.epoch} epoch(s), not validated"
    if progress.best_score is not None:
        chosen = (
            f"best epoch {progress.best_epoch} of {progress.epoch}, "
            f"valid {stage.criterion_name} {progress.best_score:.4f}"
        )
    log.info("%s (%s): %s%s", stage.name, stage.domain.name, chosen, ", reused" if reused else "")
