"""Finished runs' figures, and the arithmetic that all tables share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from recbole_multitap.studies.statistics import ALPHA, holm, paired_p

ABOVE, BELOW = "↑", "↓"


@dataclass(frozen=True)
class Scores:
    """One model on one direction, by one `metric`.

    Attributes:
        runs: A table for each finished seed, with a row for each list: its `test`, its `user`,
            that user's training `events` in the target, and the metrics. Its `attrs` have facts of
            the whole run.
    """

    runs: Sequence[pd.DataFrame]
    metric: str

    def __bool__(self) -> bool:
        return bool(self.runs) and not self.runs[0].empty

    def where(self, condition: str) -> "Scores":
        """Over the lists that meet a pandas `condition`."""
        return Scores([run.query(condition) for run in self.runs], self.metric)

    @property
    def by_seed(self) -> pd.Series:
        return pd.Series([run[self.metric].mean() for run in self.runs], dtype=float)

    @property
    def mean(self) -> float:
        """NaN where nothing is finished, as is all that is computed from it."""
        return self.by_seed.mean()

    @property
    def by_user(self) -> pd.Series:
        """The mean over seeds. A user's lists are not independent, so they are summed."""
        return pd.concat(self.runs).groupby("user")[self.metric].sum() / len(self.runs)

    @property
    def users(self) -> float:
        return self.runs[0]["user"].nunique() if self.runs else np.nan

    def fact(self, name: str) -> pd.Series:
        """By seed."""
        return pd.Series([run.attrs[name] for run in self.runs], dtype=float)


# One model's scores on each direction of a table.
Row = Sequence[Scores]


def means(row: Row) -> np.ndarray:
    return np.array([scores.mean for scores in row])


def geometric_mean(values: Iterable[float]) -> float:
    """NaN if any value is, since a mean over some directions compares with no other."""
    return float(stats.gmean(list(values)))


def ratios(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    return ones / np.where(others > 0, others, np.nan)


def best_of(rows: Mapping[str, Row]) -> tuple[list[str], list[Scores]]:
    """On each direction, the label and the scores of the highest of `rows` that is finished."""
    columns = zip(*rows.values(), strict=True)
    best = [
        max(zip(rows, column, strict=True), key=lambda pair: pair[1].mean if pair[1] else -1)
        for column in columns
    ]
    return [label if scores else "" for label, scores in best], [scores for _, scores in best]


def marks(ones: Row, others: Row) -> list[str]:
    """For each pair, whether the one is significantly `ABOVE` or `BELOW` the other.

    Gains take Holm's correction over all pairs. Losses take none, which could only hide them.
    """
    pairs = {n: pair for n, pair in enumerate(zip(ones, others, strict=True)) if all(pair)}
    aligned = (one.by_user.align(other.by_user) for one, other in pairs.values())
    raw = [paired_p(one.to_numpy(), other.to_numpy()) for one, other in aligned]
    found = [""] * len(ones)
    for (place, (one, other)), p, corrected in zip(pairs.items(), raw, holm(raw), strict=True):
        is_gain = one.mean > other.mean
        if (corrected if is_gain else p) < ALPHA:
            found[place] = ABOVE if is_gain else BELOW
    return found
