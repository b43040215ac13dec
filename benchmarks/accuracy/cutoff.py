"""Lists that were made at the cutoff, measured user by user."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.accuracy.jobs import Job
from dataset_prep.prepare import prepared_domains
from recbole_multitap.config.settings import Settings
from recbole_multitap.data.loading import load_split
from recbole_multitap.data.split import OVERLAPPING, DomainSplit, Split
from recbole_multitap.evaluation.full_ranking import Evaluation
from recbole_multitap.runs.finished import Run
from recbole_multitap.studies.measures import HEADLINE, measure_lists, tested_lists, tests_of
from recbole_multitap.studies.worker import Worker

_LEAST_TWIN_USERS = 3


def run_at_cutoff(job: Job, worker: Worker) -> pd.DataFrame:
    """Finish the run of `job`, and give its figures."""
    path = worker.run(job.settings)
    run = Run(path)
    record = run.contents.record
    with prepared_domains(job.settings, personas=False) as folders:
        split = load_split(*folders)
    facts = {
        "valid": record["valid_score"],
        "chosen": run.result["chosen"],
        "train_seconds": sum(record["stage_seconds"].values()),
        "list_seconds": run.result["seconds"]["evaluate"],
    }
    return measured(tested_lists(path), split, tests_of(split, job.settings), job.settings, facts)


def measured(
    lists: Mapping[str, np.ndarray],
    split: Split,
    tests: Mapping[str, Evaluation],
    settings: Settings,
    facts: Mapping[str, Any],
) -> pd.DataFrame:
    """The `lists` of each of `tests`, as one run of `Scores`, with `facts` among its `attrs`."""
    events = np.bincount(split.target.part("train")["user"], minlength=len(split.target.users))
    tables = []
    for name, test in tests.items():
        about = {"test": name, "user": test.users, "events": events[test.users]}
        # Only sampled ranking has a row for each item.
        if settings.eval_args.negatives:
            about["has_twin"] = np.isin(test.ground_truth.indices, _twins(*split.domains.values()))
        metrics = (
            measure_lists(lists[name][:, :k], test.ground_truth, HEADLINE).add_suffix(f"@{k}")
            for k in settings.topk
        )
        tables.append(pd.concat([pd.DataFrame(about), *metrics], axis=1))
    table, first = pd.concat(tables, ignore_index=True), tests[OVERLAPPING]
    table.attrs = {**facts, "unreachable": first.unreachable / first.interactions}
    return table


def _twins(source: DomainSplit, target: DomainSplit) -> np.ndarray:
    """The target's items whose users, held-out ones too, are exactly those of a source's item."""
    theirs, own = (
        domain.interactions.groupby("item")["user"].agg(frozenset) for domain in (source, target)
    )
    return own.index[own.isin(set(theirs)) & (own.map(len) >= _LEAST_TWIN_USERS)].to_numpy()
