"""History replayed as a deployment would live it: recommend, meet the next events, update."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dataset_prep.errors import InputError
from dataset_prep.llm.budget import spending
from dataset_prep.split.stage import split_key
from recbole_multitap.config.settings import Settings
from recbole_multitap.host.metrics import measure, measure_each_user
from recbole_multitap.models.registry import recommender_class
from recbole_multitap.runs.finished import Run
from recbole_multitap.runs.updating import UpdatedContents
from recbole_multitap.runtime.notices import silenced
from recbole_multitap.runtime.process_group import GROUP
from recbole_multitap.studies.entries import Entry
from recbole_multitap.studies.timeline import Timeline, moment
from recbole_multitap.studies.worker import RunFailed, Worker

log = logging.getLogger("multitap")

UPDATED, STALE = "updated", "stale"
EVERYONE = "all"


@dataclass(frozen=True)
class Backtest:
    """What a backtest found. Figures are means over seeds.

    Attributes:
        title: The direction.
        k: The longest of `topk`.
        periods: The metrics, for each `model`, `mode`, `period` and `segment`.
        users: By `period`, `user_id` and `segment`, NDCG@k for each model and mode.
        seeds: By model, how many it ran with.
        controls: By model, its `Entry.controls`.
        refits: By model, how often it was trained again.
        failures: Why a model did not finish.
    """

    title: str
    k: int
    periods: pd.DataFrame
    users: pd.DataFrame
    seeds: Mapping[str, int]
    controls: Mapping[str, Mapping[str, str]]
    refits: Mapping[str, int]
    failures: Mapping[str, str]

    @property
    def models(self) -> list[str]:
        """The labels that are no controls."""
        controls = {label for found in self.controls.values() for label in found.values()}
        return [label for label in self.seeds if label not in controls]


def backtest(
    entries: Sequence[Entry], timeline: Timeline, folder: Path, retrain_every: int | None
) -> Backtest:
    """Fit each of `entries` under `folder`, and replay `timeline` with it.

    In a process group, rank 0 fits, and all share the users of each period.

    Args:
        entries: The models, with their settings for each seed.
        timeline: The events and the periods.
        folder: The study's.
        retrain_every: Train every model again after this many periods.
    """
    settings = entries[0].runs[0]
    if len({(split_key(entry.runs[0]), *entry.runs[0].topk) for entry in entries}) > 1:
        raise InputError(
            "Paired tests need one set of events. Give all models one data and --topk."
        )

    def fit() -> tuple[dict[str, list[dict[int, Path]]], dict[str, str], float]:
        with Worker(folder / "runs", settings.budget) as worker:
            return *fit_entries(entries, timeline, worker, retrain_every), worker.budget

    # Training in several processes would round differently, and so give other lists.
    fits, failures, budget = GROUP.on_rank_zero(fit)
    runs = [path for seeds in fits.values() for paths in seeds for path in paths.values()]
    if not all(GROUP.gather(all(path.is_dir() for path in runs))):
        raise InputError(
            f"Not every process finds the runs in {folder}. Give an --output_dir that all share."
        )
    rows, by_user = [], {}
    with spending(budget):
        for label, seeds in fits.items():
            log.info("%s: replaying %d periods", label, len(timeline))
            try:
                with GROUP.failing_together():
                    scored = [one for paths in seeds for one in replay(paths, timeline, settings)]
            except InputError as error:
                failures[label] = str(error)
                continue
            rows += [{"model": label, **row} for figures, _ in scored for row in figures]
            users = pd.concat([users for _, users in scored])
            by_user[label] = users.groupby(level=users.index.names).mean().unstack("mode")
    if not by_user:
        raise InputError(f"No model finished. {' '.join(dict.fromkeys(failures.values()))}")
    keys = ["model", "mode", "period", "start", "end", "segment", "users"]
    result = Run(fits[next(iter(by_user))][0][0]).result
    return Backtest(
        f"{result['source']} to {result['target']}{' (synthetic data)' * result['synthetic']}",
        max(settings.topk),
        pd.DataFrame(rows).groupby(keys, sort=False, as_index=False).mean(),
        pd.concat(by_user, axis=1),
        {label: len(fits[label]) for label in by_user},
        {
            e.label: {words: label for words, label in e.controls.items() if label in by_user}
            for e in entries
            if e.label in by_user
        },
        {label: len(fits[label][0]) - 1 for label in by_user},
        failures,
    )


def fit_entries(
    entries: Sequence[Entry], timeline: Timeline, worker: Worker, retrain_every: int | None
) -> tuple[dict[str, list[dict[int, Path]]], dict[str, str]]:
    """By label and seed, the run that starts each period that has a fit; and the failures."""
    fits: dict[str, list[dict[int, Path]]] = {e.label: [{} for _ in e.runs] for e in entries}
    failures = {}
    # Period by period, so that each one's data is prepared once.
    for period, split in enumerate(timeline.splits):
        is_due = period % (retrain_every or len(timeline)) == 0
        for entry in entries:
            takes_updates = recommender_class(entry.runs[0].model).reads_history
            if entry.label in failures or (takes_updates and not is_due):
                continue
            try:
                for run, paths in zip(entry.runs, fits[entry.label], strict=True):
                    log.info("%s, seed %d, before %s", entry.label, run.seed, f"{split.until:%F}")
                    paths[period] = worker.run(
                        run.model_copy(update={"split": split, "refit": True})
                    )
            except RunFailed as failure:
                log.warning("%s failed: %s", entry.label, failure)
                failures[entry.label] = str(failure)
                del fits[entry.label]
    return fits, failures


def replay(
    fits: Mapping[int, Path], timeline: Timeline, settings: Settings
) -> Iterator[tuple[list[dict[str, Any]], pd.Series]]:
    """For each period and mode, the figures by segment, and each user's NDCG."""
    stale = updated = Run(fits[0])
    for period in range(len(timeline)):
        truth = timeline.ground_truth(period)
        scored = score_run(stale, truth, settings)
        start, end = map(moment, timeline.edges[period : period + 2])
        for mode in (STALE, UPDATED):
            if mode == UPDATED and period:
                updated = (
                    Run(fits[period]) if period in fits else update_run(updated, timeline, period)
                )
                scored = score_run(updated, truth, settings)
            labels = {"mode": mode, "period": period + 1, "start": start, "end": end}
            figures, users = scored
            users = pd.concat({(mode, period + 1): users}, names=["mode", "period"])
            yield [labels | row for row in figures], users


def update_run(run: Run, timeline: Timeline, period: int, **options: Any) -> Run:
    """`run` at the start of `period`, from the one before. A closed-form model takes `options`."""
    settings = run.contents.settings.with_options(options)
    return run.with_contents(
        UpdatedContents(run.contents, timeline.additions(period - 1), settings)
    )


def score_run(
    run: Run, truth: pd.DataFrame, settings: Settings
) -> tuple[list[dict[str, Any]], pd.Series]:
    """Ask `run` for the lists of the users of `truth`, as any caller would, and measure them."""
    sizes, k = truth.groupby(["user_id", "segment"]).size(), max(settings.topk)
    users, segments = (sizes.index.get_level_values(level) for level in sizes.index.names)
    with silenced():
        listed = run.recommend(users, k)
    data = run.contents.split.dataset
    places = users.get_indexer(listed.user_id), listed["rank"].to_numpy() - 1
    lists, hits = np.zeros((len(users), k), np.int64), np.zeros((len(users), k), bool)
    lists[places] = data.target.items.index.get_indexer(listed.item_id)
    pairs = listed[["user_id", "item_id"]].astype("string")
    hits[places] = pairs.merge(truth, how="left").segment.notna()
    relevant, popularity = sizes.to_numpy(), data.target.popularity.astype(int)
    figures = []
    for segment in (EVERYONE, *segments.unique()):
        chosen = (segments == segment) | (segment == EVERYONE)
        found = (lists[chosen], hits[chosen], relevant[chosen], popularity, data.candidates.sum())
        metrics = measure(*found, settings.metrics, settings.topk, 12)
        figures.append({"segment": segment, "users": int(chosen.sum()), **metrics})
    return figures, pd.Series(measure_each_user(hits, relevant, ["ndcg"])["ndcg"], sizes.index)
