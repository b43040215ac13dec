"""The dataset and loaders that RecBole-CDR's entry points pass around."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from recbole.data.dataloader import FullSortEvalDataLoader
from recbole.data.interaction import Interaction

from dataset_prep.store.folder import PARTS
from recbole_multitap.evaluation import Evaluation
from recbole_multitap.runs.experiment import prepare_pair
from recbole_multitap.training.phases import PhaseBatches
from recbole_multitap.plugin.config import CheckedConfig
from recbole_multitap.host.cdr.dataset import JointDataset
from recbole_multitap.evaluation.ranking import users_a_batch

log = logging.getLogger("multitap")


@contextmanager
def without_repeats(said: set[str]) -> Iterator[None]:
    """The entry point opens the pair and then the run does, and one report of it is enough."""

    def is_new(record: logging.LogRecord) -> bool:
        said.add(record.getMessage())
        return record.getMessage() not in earlier

    earlier = set(said)
    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def create_dataset(config: CheckedConfig) -> JointDataset:
    """RecBole-CDR's would unpickle any file of the right name in `checkpoint_dir`."""
    if config.ignored:
        log.warning(
            "These have no effect here: %s. docs/recbole-cdr.md says what happens instead.",
            ", ".join(config.ignored),
        )
    with without_repeats(config.said):
        return JointDataset(config, prepare_pair(config.settings))


class TrainingLoader:
    """The batches of the phase that `set_mode` chose, drawn anew for each pass."""

    def __init__(self, dataset: JointDataset) -> None:
        self.dataset = dataset
        self._batches = PhaseBatches(dataset, dataset.config.settings)
        self._random = np.random.default_rng(dataset.config["seed"])
        self._phase = "BOTH"

    def set_mode(self, state: Any) -> None:
        self._phase = state.name

    def __iter__(self) -> Iterator[Interaction]:
        return self._batches.epoch(self._phase, self._random, torch.device("cpu"))

    def __len__(self) -> int:
        batches = self._batches.epoch(self._phase, np.random.default_rng(0), torch.device("cpu"))
        return sum(1 for _ in batches)


class HeldOutLoader(FullSortEvalDataLoader):
    """One part of the domain of `phase`. Our trainer takes its `evaluation`; RecBole's iterates."""

    def __init__(self, joint: JointDataset, phase: str, part: str) -> None:
        self.joint, self.phase = joint, phase
        self._dataset = self.dataset = joint.half(phase)
        domain, settings = self.dataset.domain, joint.config.settings
        self.evaluation = Evaluation(domain, part, settings)
        self._seen, self._wanted = domain.matrix(PARTS[: PARTS.index(part)]), domain.matrix([part])
        users, step = self.evaluation.users, users_a_batch(domain.n_items, settings.eval_batch_size)
        self._blocks = [users[start : start + step] for start in range(0, len(users), step)]

    def __len__(self) -> int:
        return len(self._blocks)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for users in self._blocks:
            seen, wanted = (
                tuple(torch.from_numpy(axis).long() for axis in matrix[users].nonzero())
                for matrix in (self._seen, self._wanted)
            )
            yield Interaction({self.dataset.uid_field: users}), seen, *wanted


def data_preparation(
    config: CheckedConfig, dataset: JointDataset
) -> tuple[TrainingLoader, Any, HeldOutLoader]:
    """With a SOURCE phase, the validation data is a pair: the source's and the target's."""
    valid: Any = HeldOutLoader(dataset, "TARGET", "valid")
    if config["source_split"]:
        valid = HeldOutLoader(dataset, "SOURCE", "valid"), valid
    return TrainingLoader(dataset), valid, HeldOutLoader(dataset, "TARGET", "test")
