"""Training rows as matrices, weighted by their age."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import normalize

from recbole_multitap.data import Domain


@dataclass(frozen=True)
class History:
    """The `rows` of a domain that are known at some moment, each with its `age` at that moment.

    The unit of age is the median age of the target's training rows, so a half-life means the same
    on a month of data as on twenty years. Rows with no time all have age 0.
    """

    domain: Domain
    rows: pd.DataFrame

    @classmethod
    def of(
        cls,
        domain: Domain,
        target: Domain,
        rows: pd.DataFrame | None = None,
        now: float | None = None,
    ) -> Self:
        """By default, every user's training rows of catalogue items, at the end of training."""
        times = target.shared_rows("train").timestamp
        unit = np.nan_to_num((times.max() - times).median()) or 1.0
        rows = training_rows(domain) if rows is None else rows
        now = times.max() if now is None else now
        return cls(domain, rows.assign(age=((now - rows.timestamp) / unit).clip(lower=0).fillna(0)))

    @cached_property
    def age(self) -> np.ndarray:
        return self.rows.age.to_numpy()

    @cached_property
    def age_for_user(self) -> np.ndarray:
        """Counted from the user's own latest row."""
        return self.age - self.rows.groupby("user").age.transform("min").to_numpy()

    def by_user(self, weights: np.ndarray | float = 1.0) -> sparse.csr_array:
        """[all users, n_items], with a weight for each row."""
        values = np.broadcast_to(weights, len(self.rows)).astype("f4")
        shape = (len(self.domain.users), self.domain.n_items)
        return sparse.csr_array((values, (self.rows.user, self.rows.item)), shape=shape)

    def shared(self, weights: np.ndarray | float = 1.0) -> sparse.csr_array:
        """[n_users, n_items]. Whatever is learnt of items comes from the shared users alone."""
        return self.by_user(weights)[: self.domain.n_users]

    def trend(self, half_life: float) -> np.ndarray:
        """[n_items]: each item's rows, where a row counts half after `half_life`."""
        return self.shared(0.5 ** (self.age / half_life)).sum(0)


def training_rows(domain: Domain) -> pd.DataFrame:
    rows = domain.rows
    return rows[(rows.part == "train") & ~rows.hidden & (rows.item < domain.n_items)]


def history_means(domain: Domain, item_vectors: np.ndarray) -> np.ndarray:
    """[all users, d]: the mean vector of each user's training items in the catalogue."""
    return normalize(domain.matrix(["train"])[:, : domain.n_items], "l1") @ item_vectors
