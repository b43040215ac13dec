"""Run what the accuracy tables of the docs need, and print them. Repeat the command to resume it.

Processes that choose other directions or models can share one output folder.
"""

import argparse
import sys
import time
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.accuracy.backtests import run_backtest
from benchmarks.accuracy.cutoff import run_at_cutoff
from benchmarks.accuracy.jobs import Job, Jobs
from benchmarks.accuracy.pages import TABLES, as_markdown, write_pages
from benchmarks.accuracy.parts import PARTS, PEER
from benchmarks.accuracy.peer import run_peer
from benchmarks.accuracy.results import Results
from dataset_prep.errors import InputError
from dataset_prep.store.files import locked, replacing
from recbole_multitap.runtime.notices import silenced
from recbole_multitap.studies.worker import RunFailed, Worker


def _names(known: Collection[str], text: str) -> list[str]:
    names = text.split(",")
    for name in (name for name in names if name not in known):
        raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(known)}")
    return names


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    add, parts = parser.add_argument, PARTS.values()
    add("data", type=Path, help="the folder that docs/results.md describes")
    add("--output", type=Path, default=Path("runs/accuracy"))
    choices: dict[str, Collection[str]] = {
        "parts": PARTS,
        "directions": dict.fromkeys(d.name for part in parts for d in part.directions),
        "models": dict.fromkeys(m.partition("/")[0] for part in parts for m in part.labels),
    }
    for option, known in choices.items():
        add(f"--{option}", type=partial(_names, known), default=[], help=", ".join(known))
    add("--seeds", type=int, default=5, help="the most that a model runs or is tabulated with")
    add("--rectools", type=Path, metavar="PYTHON", help="one that has RecTools and LightGBM")
    add("--tabulate", action="store_true", help="train nothing")
    add("--write", action="store_true", help="put the tables between the docs' markers")
    given = parser.parse_args()
    if given.seeds < 1:
        parser.error("--seeds: give 1 or more")
    return given


def _figures(job: Job, worker: Worker, rectools: Path) -> pd.DataFrame:
    if job.label == PEER:
        return run_peer(job, rectools)
    return (run_backtest if job.replayed else run_at_cutoff)(job, worker)


def _finish(jobs: Sequence[Job], output: Path, rectools: Path) -> bool:
    """Do those of `jobs` that no process has finished, and tell if none failed."""
    is_whole = True
    with Worker(output / "runs", budget=0.0) as worker:
        for job in (job for job in jobs if not job.path.exists()):
            start = time.perf_counter()
            try:
                figures = _figures(job, worker, rectools)
            except (RunFailed, InputError) as failure:
                is_whole, outcome = False, f"failed: {failure}"
            else:
                with locked(job.path), replacing(job.path) as partial_file:
                    figures.to_parquet(partial_file)
                outcome = f"took {time.perf_counter() - start:.0f} s"
            print(job, outcome, file=sys.stderr, flush=True)
    return is_whole


def main() -> int:
    given, is_whole = _arguments(), True
    jobs = Jobs(given.data.resolve(), given.output.resolve(), given.seeds)
    if not given.tabulate:
        chosen = jobs.in_order(given.parts, given.directions, given.models)
        if not given.rectools and any(job.label == PEER for job in chosen):
            print(f"{PEER} is not run without --rectools.", file=sys.stderr)
            chosen = [job for job in chosen if job.label != PEER]
        is_whole = _finish(chosen, jobs.output, given.rectools)
    results = Results(jobs)
    tables = {name: as_markdown(table(results)) for name, table in TABLES.items()}
    print("\n\n".join(f"## {name}\n\n{table}" for name, table in tables.items()))
    if given.write:
        write_pages(tables)
    return int(not is_whole)


if __name__ == "__main__":
    try:
        with silenced():
            sys.exit(main())
    except InputError as error:
        sys.exit(str(error))
