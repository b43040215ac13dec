"""Training, ranking and export at the paper's size, against stock RecBole in the same run.

The data is synthetic. Both sides take 1,024 rows a step, each with 3 negatives, in 128 dimensions.
"""

import contextlib
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.model.general_recommender import LightGCN
from recbole.trainer import Trainer

from benchmarks.paper_size import (
    AS_IN_THE_PAPER,
    paper_settings,
    paper_split,
    with_personas,
    write_pair,
)
from dataset_prep.store.folder import DomainFolder
from recbole_multitap import load_run
from recbole_multitap.config.settings import Settings
from recbole_multitap.data.split import OVERLAPPING
from recbole_multitap.evaluation.full_ranking import Evaluation
from recbole_multitap.host.compat import removed_names
from recbole_multitap.models.multitap.stages import Stages
from recbole_multitap.models.recbole.adapter import VectorAdapter
from recbole_multitap.models.registry import model_config
from recbole_multitap.runs.pipeline import execute
from recbole_multitap.runtime.seeding import seeded
from recbole_multitap.training.batches import Batches
from recbole_multitap.training.epoch import make_optimizer, train_epoch
from tests.support.stock import copy_embeddings, load_stock

CPU = torch.device("cpu")
STOCK_USERS_A_BATCH = (64, 256, 1024)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    outcome = work()
    return time.perf_counter() - start, outcome


def best_of(times: int, work: Callable[[], Any]) -> tuple[float, Any]:
    return min((timed(work) for _ in range(times)), key=lambda outcome: outcome[0])


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def in_own_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """So that the peak memory is this work's alone."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def epoch_seconds(
    model: Any, trained: Any, settings: Settings, batches: Callable[..., Any]
) -> float:
    optimizer = make_optimizer(trained, model_config(settings))
    with seeded(0) as random:
        return timed(lambda: train_epoch(model, optimizer, batches(random, CPU)))[0]


def multitap_epoch(settings: Settings) -> tuple[float, float]:
    data = with_personas(paper_split(settings).dataset)
    module = Stages(settings, data, CPU).module
    batches = Batches(data.target, model_config(settings), overlapping=data.overlapping)
    return epoch_seconds(module, module.network, settings, batches.epoch), peak_gigabytes()


def lightgcn_epoch(settings: Settings) -> tuple[float, VectorAdapter]:
    ours = VectorAdapter(settings).build(paper_split(settings).dataset, CPU)
    return epoch_seconds(ours.module, ours.module, settings, ours.stage("target").batches), ours


def stock_lightgcn(settings: Settings, **values: Any) -> tuple[Trainer, Any]:
    # RecBole's batch size counts pairs, so three times ours is the same batch.
    config, model, loaders = load_stock(
        LightGCN,
        DomainFolder(settings.data_path, "target"),
        **VectorAdapter(settings).values() | {"train_batch_size": 3 * 1024} | values,
    )
    return Trainer(config, model), loaders


def rank(trainer: Trainer, loader: Any) -> Any:
    trainer.model.restore_user_e = None
    return trainer.evaluate(loader, load_best_model=False)


def compare_rankings(settings: Settings, model: VectorAdapter) -> None:
    split = paper_split(settings)
    target = split.target
    # On both sides, the loaders are built beforehand and the propagation is timed.
    evaluation = Evaluation(target, "test", settings, split.segments()[OVERLAPPING])
    ours, metrics = best_of(3, lambda: evaluation.report(model.scorer()))
    stock = {}
    for users in (1, *STOCK_USERS_A_BATCH):
        values = {"eval_batch_size": users * target.n_items} if users > 1 else {}
        trainer, (train, _, test) = stock_lightgcn(settings, **values)
        copy_embeddings(model.module, target, trainer.model, train.dataset)
        with removed_names():
            stock[users], expected = best_of(3 if users > 1 else 1, partial(rank, trainer, test))
        assert metrics == dict(expected), (metrics, expected)
    best = min(STOCK_USERS_A_BATCH, key=stock.__getitem__)
    print(f"Full ranking: {ours:.2f} s, with identical metrics (hit@20 {metrics['hit@20']})")
    print(f"  stock's default: {stock[1]:.1f} s, {stock[1] / ours:.1f} times as long")
    print(f"  stock's best ({best} users): {stock[best]:.1f} s, {stock[best] / ours:.1f} times")


def compare_export(settings: Settings, folder: Path) -> None:
    run = load_run(execute(settings))
    users, items = (torch.tensor(np.array(v)) for v in (run.user_vectors(), run.item_vectors()))
    # The fastest bare product that we know: in blocks, into aligned memory that is used again.
    scores = torch.empty(256, len(items) + -len(items) % 16)[:, : len(items)]
    blocks = users.split(len(scores))
    bare, _ = best_of(3, lambda: [torch.mm(b, items.T, out=scores[: len(b)]) for b in blocks])
    print(f"Bare matrix product: {bare:.2f} s")
    for name in ("lists.csv", "lists.parquet"):
        seconds, _ = timed(lambda name=name: load_run(run.path).lists().write(folder / name))
        print(f"  open the run and write {name}: {seconds:.2f} s, {seconds / bare:.1f} times")


def compare_with_stock() -> float:
    """Print each comparison, and return the seconds of a stock LightGCN epoch."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pair = write_pair(folder)
        multitap, memory = in_own_process(
            multitap_epoch, paper_settings(pair, model="MultiTAP", **AS_IN_THE_PAPER)
        )
        settings = paper_settings(pair, model="LightGCN")
        lightgcn, model = lightgcn_epoch(settings)
        # RecBole's trainer writes logs into the working directory.
        with contextlib.chdir(folder):
            trainer, loaders = stock_lightgcn(settings)
            with removed_names():
                stock, _ = timed(lambda: trainer._train_epoch(loaders[0], 0))
            print(f"Stock LightGCN epoch: {stock:.1f} s")
            print(f"  our LightGCN: {lightgcn:.1f} s, {stock / lightgcn:.1f} times as fast")
            share = multitap / stock
            print(f"  Multi-TAP target: {multitap:.1f} s, {share:.2f} of it, in {memory:.2f} GB")
            compare_rankings(settings, model)
        compare_export(
            paper_settings(pair, model="BPR", epochs=1, output_dir=folder / "run"), folder
        )
    return stock
