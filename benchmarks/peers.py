"""Time to train and to list everyone, beside RecTools' two-stage model and implicit's ALS.

    OMP_NUM_THREADS=1 python -m benchmarks.peers DATA RECTOOLS_PYTHON [--directions A-B,C-D]

DATA and the peer are as for `benchmarks.accuracy`. The peer runs on one thread, so all should.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.accuracy.directions import EIGHT
from benchmarks.accuracy.jobs import Job, Jobs
from benchmarks.accuracy.parts import PEER, PLUS
from benchmarks.accuracy.peer import run_peer
from benchmarks.accuracy.results import NDCG
from recbole_multitap.data.split import OVERLAPPING
from recbole_multitap.runs.finished import Run
from recbole_multitap.runs.pipeline import execute
from recbole_multitap.runtime.notices import silenced
from recbole_multitap.studies.markup import markdown_table


def own_figures(job: Job, folder: Path) -> tuple[float, ...]:
    """NDCG, and seconds to train with any search, to train once, and to list."""
    run = Run(execute(job.settings, folder))
    searched = sum(run.contents.record["stage_seconds"].values())
    again = run if job.label == PLUS else Run(execute(run.contents.settings, folder / "chosen"))
    start = time.perf_counter()
    run.recommend()
    listed = time.perf_counter() - start
    once = sum(again.contents.record["stage_seconds"].values())
    return run.result["test"][NDCG], searched, once, listed


def peer_figures(job: Job, python: Path) -> tuple[float, ...]:
    table: pd.DataFrame = run_peer(job, python, everyone=True)
    seconds = (table.attrs[f"{name}_seconds"] for name in ("train", "fit", "list"))
    return table[NDCG][table.test == OVERLAPPING].mean(), *seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("python", type=Path)
    parser.add_argument("--directions", default="hair-skin,home-kitchen,action-drama")
    given = parser.parse_args()
    table = [["Direction", "Model", "NDCG@20", "Train, with the search", "Train once", "List"]]
    with TemporaryDirectory() as name, silenced():
        jobs = Jobs(given.data.resolve(), Path(name), seeds=1)
        for direction in (found for found in EIGHT if found.name in given.directions.split(",")):
            for label in (PLUS, PEER, "iALS"):
                (job,) = jobs.of(direction, label)
                score, *seconds = (
                    peer_figures(job, given.python)
                    if label == PEER
                    else own_figures(job, Path(name) / "runs")
                )
                times = (f"{spent:.1f} s" for spent in seconds)
                table.append([direction.heading, label, f"{100 * score:.2f}", *times])
    print(markdown_table(table))


if __name__ == "__main__":
    main()
