"""The runs that are finished, as the tables ask for them."""

from collections.abc import Sequence
from functools import cache

import pandas as pd

from benchmarks.accuracy.directions import EIGHT, Direction
from benchmarks.accuracy.jobs import Jobs
from benchmarks.accuracy.scores import Row, Scores
from recbole_multitap.data.split import OVERLAPPING
from recbole_multitap.studies.backtest import STALE, UPDATED

NDCG, HIT = "ndcg@20", "hit@5"


class Results:
    """Reads the figures of `jobs`. Those of another version of a model are not among them."""

    def __init__(self, jobs: Jobs) -> None:
        self.jobs, self._read = jobs, cache(pd.read_parquet)

    def scores(
        self, label: str, direction: Direction, test: str | None = OVERLAPPING, metric: str = NDCG
    ) -> Scores:
        """`test` is a segment or a backtest's mode, or None for all segments."""
        jobs = self.jobs.of(direction, label, test in (UPDATED, STALE))
        scores = Scores([self._read(job.path) for job in jobs if job.path.exists()], metric)
        return scores.where(f"test == '{test}'") if test else scores

    def row(
        self,
        label: str,
        test: str | None = OVERLAPPING,
        metric: str = NDCG,
        directions: Sequence[Direction] = EIGHT,
    ) -> Row:
        return [self.scores(label, direction, test, metric) for direction in directions]
