"""One model's backtest, measured user by user."""

from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.accuracy.jobs import Job
from benchmarks.accuracy.parts import SHORT_HORIZON
from recbole_multitap.config.settings import Settings
from recbole_multitap.models.registry import model_config
from recbole_multitap.runs.finished import Run
from recbole_multitap.studies.backtest import fit_entries, replay, score_run, update_run
from recbole_multitap.studies.entries import Entry
from recbole_multitap.studies.timeline import Timeline, moment, read_timeline
from recbole_multitap.studies.worker import RunFailed, Worker

# The periods before the cutoff on which a short horizon's half-life is chosen.
_REHEARSED_PERIODS = 3


def run_backtest(job: Job, worker: Worker) -> pd.DataFrame:
    """Fit and replay `job`, as one run of `Scores` whose tests are `updated` and `stale`."""
    settings = job.settings
    timeline = read_timeline(settings, None, None)
    if job.label.endswith(SHORT_HORIZON):
        settings = settings.with_options(_for_short_horizon(settings, timeline, worker))
    fits = _fits(settings, timeline, worker)
    scores = pd.concat([users for _, users in replay(fits, timeline, settings)])
    table = scores.rename(f"ndcg@{max(settings.topk)}").reset_index()
    table = table.rename(columns={"mode": "test", "user_id": "user"})
    table.attrs = {"chosen": Run(fits[0]).contents.settings.options}
    return table


def _fits(settings: Settings, timeline: Timeline, worker: Worker) -> dict[int, Path]:
    fits, failures = fit_entries([Entry(settings.model, [settings])], timeline, worker, None)
    if failures:
        raise RunFailed(failures[settings.model])
    return fits[settings.model][0]


def _for_short_horizon(settings: Settings, timeline: Timeline, worker: Worker) -> dict[str, Any]:
    """A closed-form model's settings, with the half-life that is best when it is updated as often
    as in `timeline`. No event from the cutoff on is read."""
    # One more, since the first period has no update.
    periods, cutoff = _REHEARSED_PERIODS + 1, timeline.edges[0]
    length = timeline.edges[1] - cutoff
    span = {"cutoff": moment(cutoff - periods * length), "until": moment(cutoff)}
    before = settings.model_copy(update={"split": settings.split.model_copy(update=span)})
    earlier = read_timeline(before, periods, length)
    run = Run(_fits(before, earlier, worker)[0])
    totals = dict.fromkeys(model_config(settings).grid["half_life"], 0.0)
    for period in range(1, periods):
        truth = earlier.ground_truth(period)
        for half_life in totals:
            updated = update_run(run, earlier, period, half_life=half_life)
            totals[half_life] += score_run(updated, truth, settings)[1].sum()
        run = updated
    return run.contents.settings.options | {"half_life": max(totals, key=totals.__getitem__)}
