"""RecTools as an outside peer: it scores in its own environment, and our evaluator measures."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from benchmarks.accuracy.cutoff import measured
from benchmarks.accuracy.jobs import PEER_SCRIPT, Job
from recbole_multitap.data.dataset import Dataset, interaction_matrix
from recbole_multitap.evaluation.protocol import for_choosing
from recbole_multitap.evaluation.ranking import Scorer
from recbole_multitap.models.layers.whitening import whitened_titles
from recbole_multitap.runs.experiment import prepare_split
from recbole_multitap.studies.measures import tests_of
from recbole_multitap.studies.worker import RunFailed


def run_peer(job: Job, python: Path, everyone: bool = False) -> pd.DataFrame:
    """The figures of the peer's variant that is best on validation.

    Args:
        job: The peer's.
        python: One that has RecTools.
        everyone: List for all users, and not only for those who are validated or tested.
    """
    settings, split = job.settings, prepare_split(job.settings)
    data, tests = split.dataset, tests_of(split, settings)
    validation = for_choosing(split.without_test(), split.target.name, settings)
    users = np.unique(np.concatenate([part.users for part in (validation, *tests.values())]))
    users = np.union1d(users, np.arange(1, data.target.n_users)) if everyone else users
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _export(data, users, folder)
        if subprocess.run([python, "-I", PEER_SCRIPT, folder, str(settings.seed)]).returncode:
            raise RunFailed(f"{python} could not run {PEER_SCRIPT.name}")
        variants = json.loads((folder / "variants.json").read_bytes())
        shape = len(split.target.users), data.target.n_items
        scorers = [_scorer(pd.read_parquet(folder / v["file"]), shape, data) for v in variants]
    scores: Sequence[float] = list(map(validation.criterion, scorers))
    best = int(np.argmax(scores))
    facts = {
        "valid": scores[best],
        "chosen": variants[best]["settings"],
        # As for our baselines, training takes in the search.
        "train_seconds": sum(variant["train_seconds"] for variant in variants),
        "fit_seconds": variants[best]["train_seconds"],
        "list_seconds": variants[best]["list_seconds"],
    }
    lists = {name: test.lists(scorers[best]) for name, test in tests.items()}
    return measured(lists, split, tests, settings, facts)


def _export(data: Dataset, users: np.ndarray, folder: Path) -> None:
    """Training interactions, with the source's items numbered after the target's."""
    source = data.source.interactions
    source = source.assign(item=source["item"] + data.target.n_items)
    pd.concat([data.target.interactions, source]).to_parquet(folder / "interactions.parquet")
    titles, candidates = whitened_titles(data.target)[0], np.flatnonzero(data.candidates)
    np.savez(folder / "request.npz", users=users, candidates=candidates, titles=titles)


def _scorer(listed: pd.DataFrame, shape: tuple[int, int], data: Dataset) -> Scorer:
    """The `listed` scores as ranks. Other items follow by popularity."""
    ranks = listed.groupby("user").score.rank(method="dense").to_numpy()
    scores: sparse.csr_array = interaction_matrix(listed, shape, ranks)
    rest = data.target.popularity / (1 + data.target.popularity.max())

    def score(users: Tensor) -> Tensor:
        own = scores[users.numpy()].toarray()
        return torch.from_numpy(np.where(own > 0, own, rest))

    return score
