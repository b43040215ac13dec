"""Several models over several seeds, as the figures of the paper's Table 3."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dataset_prep.errors import InputError
from dataset_prep.prepare import prepared_pair
from dataset_prep.split.stage import split_key
from recbole_multitap.data import Domain, Pair, load_pair
from recbole_multitap.evaluation import Evaluation, judge
from recbole_multitap.host.metrics import measure_each_user
from recbole_multitap.runs.contents import Contents
from recbole_multitap.runs.folder import RunFolder
from recbole_multitap.config.settings import Settings
from recbole_multitap.studies.entries import Entry
from recbole_multitap.studies.statistics import ALPHA, holm, paired_p
from recbole_multitap.studies.worker import RunFailed, Worker

log = logging.getLogger("multitap")

METRICS = ("hit", "ndcg")


@dataclass(frozen=True)
class Comparison:
    """`table` has a row for each entry that finished, and `verdicts` a sentence for each that
    reads the source. `p` compares an entry with the first, and `source_p` with its control.
    `stages` holds each entry's mean seconds by stage."""

    title: str
    k: int
    valid_metric: str
    users: int
    table: pd.DataFrame
    stages: dict[str, pd.Series]
    verdicts: dict[str, str]
    failures: dict[str, str]


def compare(entries: Sequence[Entry], folder: Path) -> Comparison:
    settings = entries[0].runs[0]
    if len({split_key(entry.runs[0]) for entry in entries}) > 1:
        raise InputError("Paired tests need one split. Give every model the same data and split.")
    if len({(entry.runs[0].valid_metric, min(entry.runs[0].topk)) for entry in entries}) > 1:
        raise InputError("A table has one measure. Give all models one --valid_metric and --topk.")
    with prepared_pair(settings, personas=False) as folders:
        pair = load_pair(*folders, personas=False)
    finished, failures = {}, {}
    with Worker(folder / "runs", settings.budget) as worker:
        for entry in entries:
            try:
                finished[entry.label] = [_run(worker, entry, run) for run in entry.runs]
            except RunFailed as failure:
                log.warning("%s failed: %s", entry.label, failure)
                failures[entry.label] = str(failure)
    if not finished:
        raise InputError("No model finished, so there is nothing to compare.")
    return summarise(pair, settings, finished, {e.label: e.control for e in entries}, failures)


def _run(worker: Worker, entry: Entry, settings: Settings) -> Path:
    log.info("%s, seed %d", entry.label, settings.seed)
    return worker.run(settings)


def summarise(
    pair: Pair,
    settings: Settings,
    runs: dict[str, list[Path]],
    controls: dict[str, str | None],
    failures: dict[str, str],
) -> Comparison:
    k = min(settings.topk)
    test = Evaluation(pair.target, "test", settings)
    rows, by_user, stages = {}, {}, {}
    for label, folders in runs.items():
        figures, users, seconds = zip(
            *(_measure(path, pair.target, test, k) for path in folders), strict=True
        )
        by_seed = pd.DataFrame(figures)
        deviations = by_seed[[*METRICS, "valid"]].std().add_suffix("_sd")
        stages[label] = pd.DataFrame(seconds).mean()
        rows[label] = {
            "seeds": len(folders),
            **by_seed.mean(),
            **deviations,
            "seconds": stages[label].sum(),
        }
        by_user[label] = pd.concat(users).groupby(level=0).mean()
    table = pd.DataFrame(rows).T.rename_axis("model").astype({"seeds": int})

    first = table.index[0]
    pairs = [(label, first, "p") for label in table.index[1:] if label not in controls.values()]
    pairs += [(label, controls[label], "source_p") for label in runs if controls[label] in runs]
    tests = [
        (label, other, metric, f"{metric}_{kind}")
        for label, other, kind in pairs
        for metric in METRICS
    ]
    raw = [
        paired_p(*(by_user[name][metric].to_numpy() for name in names))
        for *names, metric, _ in tests
    ]
    table[[f"{metric}_{kind}" for kind in ("p", "source_p") for metric in METRICS]] = np.nan
    for (label, _, _, column), p in zip(tests, holm(raw), strict=True):
        table.loc[label, column] = p
    verdicts = {
        label: _verdict(table.loc[label], table.loc[other], k)
        for label, other, kind in pairs
        if kind == "source_p"
    }
    title = f"{pair.source.name} to {pair.target.name}{' (synthetic data)' * pair.synthetic}"
    return Comparison(
        title, k, settings.valid_metric, len(test.users), table, stages, verdicts, failures
    )


def _measure(
    path: Path, target: Domain, test: Evaluation, k: int
) -> tuple[dict[str, float], pd.DataFrame, dict[str, float]]:
    """One run's figures, each test user's, and its seconds by stage."""
    record = RunFolder(path).open()
    lists = Contents(path, record).tensors("tested")["items"].numpy()[:, :k]
    is_warm = np.pad(target.popularity > 0, (0, len(target.items) - target.n_items))
    figures: dict[str, float] = {}
    by_user = {}
    for prefix, items in (("", 1), ("warm_", is_warm), ("cold_", ~is_warm)):
        hits, wanted = judge(lists, (test.wanted * items).tocsr())
        by_user[prefix] = pd.DataFrame(
            measure_each_user(hits[wanted > 0], wanted[wanted > 0], METRICS)
        )
        figures |= by_user[prefix].mean().add_prefix(prefix).to_dict()
    figures["coverage"] = len(np.setdiff1d(lists, [0])) / (target.n_items - 1)
    return figures | {"valid": record["valid_score"]}, by_user[""], record["stage_seconds"]


def _verdict(row: pd.Series, control: pd.Series, k: int) -> str:
    signs = {np.sign(row[m] - control[m]) for m in METRICS if row[f"{m}_source_p"] < ALPHA}
    finding = {(1,): "helped", (-1,): "hurt"}.get(tuple(signs), "made no clear difference")
    evidence = "; ".join(
        f"{m}@{k} {row[m]:.2%} against {control[m]:.2%} without it, p = {row[f'{m}_source_p']:.2g}"
        for m in METRICS
    )
    return f"the source {finding} ({evidence})"
