"""What retrieval keeps of validation NDCG@20 on real data, and what the index saves at size.

    python -m benchmarks.retrieval DATA [--directions A-B,C-D]

DATA is as for `benchmarks.accuracy`. It is too small for pruning or an index, so both are forced.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.accuracy.directions import EIGHT
from benchmarks.accuracy.jobs import Jobs
from benchmarks.accuracy.parts import PLUS
from benchmarks.against_stock import timed
from recbole_multitap.evaluation.protocol import for_choosing
from recbole_multitap.models.layers import index
from recbole_multitap.runs.finished import Run
from recbole_multitap.runs.pipeline import execute
from recbole_multitap.runtime.notices import silenced
from recbole_multitap.studies.markup import markdown_table

# At the size where an index starts, this share of the items is scored exactly.
_EXACT_SHARE = index.LONGEST_ITEMS / index.MOST_EXACT_ITEMS
_ITEMS, _USERS, _WIDTH = 600_000, 2048, 128


def validated(run: Run) -> tuple[float, float]:
    """The score of the lists that `run` serves, and of those from scoring every item."""
    contents, split = run.contents, run.contents.split
    evaluation = for_choosing(split.without_test(), split.target.name, contents.settings)
    items = torch.arange(split.target.n_items)
    scorers = (contents.serving, lambda users: contents.serving(users, items))
    served, exhaustive = map(evaluation.criterion, scorers)
    return served, exhaustive


def time_index() -> None:
    """On random vectors, since only the time is of interest."""
    items, users = torch.randn(_ITEMS, _WIDTH), torch.randn(_USERS, _WIDTH)
    offered = np.ones(_ITEMS, bool)
    indexed = index.VectorIndex(items, offered)
    built = timed(lambda: indexed.top(users[:1], 200))[0]
    with patch.object(index, "MOST_EXACT_ITEMS", _ITEMS):
        exact = timed(lambda: index.VectorIndex(items, offered).top(users, 20))[0]
    ratio = exact / timed(lambda: indexed.top(users, 200))[0]
    print(f"\n{_ITEMS:,} items: the index takes {built:.1f} s, and is {ratio:.1f} times as fast.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--directions", default="skin-hair,home-kitchen,action-comedy")
    given = parser.parse_args()
    table = [["Direction", "Model", "Served", "Every item scored", "Share kept"]]
    with TemporaryDirectory() as name, silenced():
        jobs = Jobs(given.data.resolve(), Path(name), seeds=1)
        for direction in (found for found in EIGHT if found.name in given.directions.split(",")):
            for label in (PLUS, f"{PLUS}/pruning=true", "LightGCN"):
                run = Run(execute(jobs.of(direction, label)[0].settings, Path(name) / "runs"))
                longest = max(200, round(_EXACT_SHARE * run.contents.split.target.n_items))
                with patch.multiple(index, MOST_EXACT_ITEMS=0, LONGEST_ITEMS=longest):
                    if label != "LightGCN":
                        index.MOST_EXACT_ITEMS = _ITEMS
                    run.contents.model.may_use_index = True
                    served, exhaustive = validated(run)
                scores = (f"{100 * score:.2f}" for score in (served, exhaustive))
                table.append([direction.heading, label, *scores, f"{served / exhaustive:.1%}"])
    print(markdown_table(table))
    time_index()


if __name__ == "__main__":
    main()
