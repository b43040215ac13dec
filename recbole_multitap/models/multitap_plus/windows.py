"""Rolling cutoffs inside the training period, so that training looks like the test: features from
before a cutoff, and as labels a user's items after it, among those that were on offer at it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dataset_prep.split.availability import is_available
from recbole_multitap.data.dataset import Dataset, Domain
from recbole_multitap.data.history import Clock

# As shares of the training interactions in time order: the cutoffs, and the labels after each.
CUTOFFS = (0.96, 0.91, 0.86, 0.8, 0.72, 0.6)
LABELLED = 0.25
# With and without earlier target interactions. The network is small, so more would add only time.
USERS_A_WINDOW = (2000, 500)


@dataclass(frozen=True)
class Window:
    """One cutoff.

    Attributes:
        data: What is known at it.
        clock: Set to it.
        labels: The target's interactions after it.
        available: [n_items], true for the items on offer at it.
    """

    data: Dataset
    clock: Clock
    labels: pd.DataFrame
    available: np.ndarray


def window_kind(target: Domain, validation: pd.DataFrame) -> str:
    """`time` where one moment divides the `target`'s interactions from those of `validation`,
    and `cold` where those are all of other users."""
    if len(validation) and not validation["user"].isin(target.interactions["user"]).any():
        return "cold"
    is_global = target.interactions.timestamp.max() <= validation.timestamp.min()
    return "time" if is_global else "per_user"


def training_windows(data: Dataset, kind: str, random: np.random.Generator) -> Iterator[Window]:
    """One for each of `CUTOFFS` that divides `data`, as `kind` says."""
    found, clock = data.target.interactions, Clock.of(data.target)
    for is_known, is_label in _cuts(data, kind, random):
        known, labels = found[is_known], found[is_label]
        if known.empty or labels.empty:
            continue
        now = labels.timestamp.min() if kind == "time" else math.nan
        target = replace(data.target, interactions=known)
        sources = {name: _before(s, now, known, labels) for name, s in data.sources.items()}
        yield Window(
            Dataset(target, sources),
            # At the last known interaction, as when serving.
            replace(clock, now=known.timestamp.max()) if kind == "time" else clock,
            labels,
            is_available(target.items, target.popularity > 0, now),
        )


def _cuts(
    data: Dataset, kind: str, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each window, which of the target's interactions are known, and which are labels."""
    target, found = data.target, data.target.interactions
    if kind == "cold":
        for fold in np.array_split(random.permutation(data.overlapping.nonzero()[0]), len(CUTOFFS)):
            is_label = np.isin(found["user"], fold)
            yield ~is_label, is_label
        return
    place = found.timestamp.rank(method="min", pct=True).to_numpy()
    for cutoff in CUTOFFS:
        if kind == "per_user":
            # The shuffle orders interactions that share a time, or have none.
            times = found.timestamp.fillna(0).sample(frac=1, random_state=random)
            ranks = times.groupby(found["user"]).rank(method="first", pct=True)
            # Whatever is held out is missing from the features, as it will not be in the test. So
            # only those are cut who give an example, and with no times to look back in, by little.
            users = random.permutation(np.flatnonzero(target.active))[: USERS_A_WINDOW[0]]
            place = ranks.reindex(found.index).to_numpy() * np.isin(found["user"], users)
            cutoff = cutoff if target.has_times else CUTOFFS[0]
        yield place <= cutoff, (place > cutoff) & (place <= cutoff + LABELLED)


def _before(source: Domain, now: float, known: pd.DataFrame, labels: pd.DataFrame) -> Domain:
    """With no one moment, a user's views end where their `known` purchases do."""
    found = source.interactions
    is_later = found.timestamp >= now
    if source.same_items and math.isnan(now):
        last_known = found["user"].map(known.groupby("user").timestamp.max())
        first_label = found["user"].map(labels.groupby("user").timestamp.min())
        is_later = (found.timestamp > last_known) | (found.timestamp >= first_label)
    return replace(source, interactions=found[~is_later])
