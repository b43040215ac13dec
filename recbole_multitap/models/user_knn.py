"""User-based nearest neighbours (Resnick et al., "GroupLens", CSCW 1994), with the cosine of
implicit histories in all domains."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from scipy import sparse
from torch import Tensor

from recbole_multitap.data.dataset import Dataset
from recbole_multitap.data.query import Query
from recbole_multitap.models.closed_form import ClosedFormModel
from recbole_multitap.models.config import ModelConfig
from recbole_multitap.models.layers.columns import Columns
from recbole_multitap.models.layers.recency import (
    HALF_LIFE_SPACE,
    HALF_LIVES,
    decayed_matrix,
    grid_for,
)
from recbole_multitap.models.layers.sparse import unit_rows

_SIMILARITIES_A_BLOCK = 2**23


class UserKNNConfig(ModelConfig):
    """UserKNN's settings.

    Attributes:
        neighbours: How many of the most similar users vote. So do those who tie with the last.
        source_weight: The value of a source interaction in a history, where a target one is 1.
        half_life: The age at which a neighbour's vote counts half, in units of the median age.
        history_half_life: How long before the user's latest interaction another counts half in
            their history, in the same units.
    """

    neighbours: PositiveInt | None = None
    source_weight: NonNegativeFloat | None = None
    half_life: PositiveFloat | None = None
    history_half_life: PositiveFloat | None = None

    grid = {
        "half_life": HALF_LIVES,
        "history_half_life": HALF_LIVES,
        "neighbours": [6, 25, 100, 400, 1600, 6400],
        "source_weight": [0.15, 0.4, 1.0],
    }
    space = {
        "neighbours": {"low": 5, "high": 5000, "log": True},
        "source_weight": {"low": 0, "high": 2},
        "half_life": HALF_LIFE_SPACE,
        "history_half_life": HALF_LIFE_SPACE,
    }
    seeded = False

    def without_source(self) -> dict[str, Any]:
        return {} if self.source_weight == 0 else {"source_weight": 0}


class UserKNN(ClosedFormModel):
    """An item scores the sum of the cosines of those neighbours who had it, each times the
    recency of that interaction.

    Only users of the target can be neighbours. A user who was learnt from is among their own, so
    scores depend on a history and not on whose it is.
    """

    Config = UserKNNConfig
    version = 2
    # A try is quick, and its score is uneven from one value to the next.
    reach = 4

    def grid(self, data: Dataset) -> Mapping[str, Sequence[Any]]:
        return grid_for(data.target, self.config.grid)

    def update(self, data: Dataset) -> Self:
        self.data, voters = data, data.target.active
        self._columns = Columns(data, self.config.source_weight)
        rows = self._columns.known()
        self._voters = unit_rows(sparse.diags_array(voters.astype("f4")) @ rows)
        self._buyers = self._voters.T.tocsr()
        self._votes = decayed_matrix(data.target, self.config.half_life)
        return self

    def covers(self, query: Query) -> np.ndarray:
        """Those who share an item with someone else in the target."""
        rows, own = self._columns.rows(query), self._voters[self.data.numbers(query.user_ids)]
        return self._shared_items(rows) > (rows * own > 0).sum(1)

    def _shared_items(self, rows: sparse.csr_array) -> np.ndarray:
        """[rows]: the items that each has in common with a voter, summed over all voters."""
        return (rows > 0) @ np.diff(self._buyers.indptr).astype(np.int64)

    def score_all(self, query: Query) -> Tensor:
        scores = np.zeros((len(query), self.data.target.n_items), np.float32)
        rows = unit_rows(self._columns.rows(query, self.config.history_half_life))
        for block in self._blocks(rows):
            nearest = _largest_of_rows(rows[block] @ self._buyers, self.config.neighbours)
            (nearest @ self._votes).toarray(out=scores[block])
        return torch.from_numpy(scores)

    def _blocks(self, rows: sparse.csr_array) -> Iterator[slice]:
        """Runs of `rows` whose similarities fit in memory, even if everyone shares an item."""
        most = self._shared_items(rows).clip(max=self.data.target.n_users)
        starts = np.unique(most.cumsum() // _SIMILARITIES_A_BLOCK, return_index=True)[1]
        return (slice(*ends) for ends in pairwise([*starts, rows.shape[0]]))


def _largest_of_rows(matrix: sparse.csr_array, k: int) -> sparse.csr_array:
    """`matrix`, less each entry that is below the k-th largest of its row. It is overwritten."""
    for row in np.flatnonzero(np.diff(matrix.indptr) > k):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        # Equal cosines can differ in their last digits.
        values[values < np.partition(values, -k)[-k] * (1 - 1e-5)] = 0
    matrix.eliminate_zeros()
    return matrix
