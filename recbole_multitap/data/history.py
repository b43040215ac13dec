"""Interactions as they stand at one moment, each with its age."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from recbole_multitap.data.dataset import Domain, interaction_matrix
from recbole_multitap.data.query import Query


@dataclass(frozen=True)
class History:
    """`interactions` of users and items within `shape`, and the `age` of each."""

    interactions: pd.DataFrame
    age: np.ndarray
    shape: tuple[int, int]

    def only(self, kept: np.ndarray) -> "History":
        """With those interactions that the mask `kept` marks."""
        return History(self.interactions[kept], self.age[kept], self.shape)

    @cached_property
    def latest(self) -> "History":
        """With only the last of each user's interactions with an item."""
        pairs = self.interactions[["user", "item"]].reset_index(drop=True)
        is_earlier = pairs.iloc[self.age.argsort(kind="stable")].duplicated().sort_index()
        return self.only(~is_earlier.to_numpy())

    def ages_by(self, column: str) -> "pd.api.typing.SeriesGroupBy":
        """The ages, grouped by `user` or by `item`."""
        return pd.Series(self.age).groupby(self.interactions[column].to_numpy())

    @cached_property
    def users(self) -> np.ndarray:
        return self.interactions["user"].to_numpy()

    @cached_property
    def items(self) -> np.ndarray:
        return self.interactions["item"].to_numpy()

    @cached_property
    def idle(self) -> np.ndarray:
        """[users]: the age of each one's latest interaction, or infinity."""
        ages = np.full(self.shape[0], np.inf)
        np.minimum.at(ages, self.users, self.age)
        return ages

    @cached_property
    def age_for_user(self) -> np.ndarray:
        """Counted from the user's own latest interaction."""
        return self.age - self.idle[self.users]

    @property
    def visits(self) -> np.ndarray:
        """[users]: at how many distinct times each has interactions."""
        order = np.lexsort((self.age, self.users))
        users, ages = self.users[order], self.age[order]
        is_new = (np.diff(users, prepend=-1) != 0) | (np.diff(ages, prepend=-1) != 0)
        return np.bincount(users[is_new], minlength=self.shape[0])

    def matrix(self, weights: np.ndarray | float = 1.0) -> sparse.csr_array:
        """Users by items, with `weights` for the interactions."""
        return interaction_matrix(self.interactions, self.shape, weights)

    def trend(self, half_life: float) -> np.ndarray:
        """[items]: each item's interactions, where one counts half after `half_life`."""
        weights = 0.5 ** (self.age / half_life)
        return np.bincount(self.interactions["item"], weights, self.shape[1]).astype("f4")


@dataclass(frozen=True)
class Clock:
    """Tells ages at the moment `now`. An interaction with no time has age 0.

    The `unit` is the median age of the target's training interactions, so a half-life means the
    same on a month of data as on twenty years.
    """

    now: float
    unit: float

    @classmethod
    def of(cls, target: Domain) -> Self:
        """At the end of training."""
        times = target.interactions.timestamp
        return cls(times.max(), np.nan_to_num((times.max() - times).median()) or 1.0)

    def history(self, domain: Domain) -> History:
        """Of all who are learnt from in `domain`."""
        return self._aged(domain.interactions, (domain.n_users, domain.n_items))

    def history_in(self, query: Query, domain: Domain) -> History:
        """Of the users of `query`, in `domain`."""
        return self._aged(query.history[domain.name], (len(query), domain.n_items))

    def _aged(self, interactions: pd.DataFrame, shape: tuple[int, int]) -> History:
        age = (self.now - interactions.timestamp.to_numpy(float)) / self.unit
        return History(interactions, np.nan_to_num(age).clip(min=0), shape)
