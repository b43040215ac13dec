"""Pair features from the graph that joins all domains through their users."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from recbole_multitap.models.layers.sparse import (
    unit_rows,
    weighted_columns,
    weighted_rows,
    with_values,
)
from recbole_multitap.models.multitap_plus.collaborative import Collaborative
from recbole_multitap.models.multitap_plus.factors import PairFeature, Product
from recbole_multitap.models.multitap_plus.feature_table import RANKS, WALKS
from recbole_multitap.models.multitap_plus.pruning import FAN_OUT, top_of_rows

# They bring the values that matter to where the logarithm tells them apart.
_WALK_SCALE, _COSINE_SCALE = 1000, 3


def _power(matrix: sparse.csr_array, power: float) -> sparse.csr_array:
    """SciPy's own first sorts every row."""
    return with_values(matrix, matrix.data**power)


class Graph:
    """Gives the features that follow a history through other users, in any domain.

    Args:
        matrices: Users by items, by role, with the target first.
        collaborative: What was computed from the same interactions.
        pruning: Whether an item is to vote for a bounded number of others.
    """

    def __init__(
        self,
        matrices: Mapping[str, sparse.csr_array],
        collaborative: Collaborative,
        pruning: bool = False,
    ) -> None:
        edges = sparse.hstack(list(matrices.values()), format="csr")
        n_items = matrices["target"].shape[1]
        by_user, self._by_item = (edges.sum(axis).clip(min=1) ** -0.5 for axis in (1, 0))
        edges = weighted_rows(weighted_columns(edges, self._by_item), by_user)
        to_users, to_items, to_target = map(Product, (edges, edges.T, edges[:, :n_items].T))
        self._walks = {n: [to_users, to_items] * (n - 1) + [to_users, to_target] for n in WALKS}
        self._factors = collaborative.factors
        self._axes = {
            r: Product(unit_rows(self._factors[:n_items, :r]), of_items=True) for r in RANKS
        }
        ends = np.cumsum([0, *(matrix.shape[1] for matrix in matrices.values())])
        cosines = top_of_rows(collaborative.cosines, FAN_OUT) if pruning else collaborative.cosines
        self._cosines = {
            role: [_power(cosines[start:end], power) for power in (2, 6)]
            for role, start, end in zip(matrices, ends, ends[1:], strict=False)
        }

    def __call__(self, recent: Mapping[str, sparse.csr_array]) -> dict[str, dict[str, PairFeature]]:
        """By role and name, for the `recent` weights [users, items] of some histories by role."""
        features = {}
        for role, (squares, sixth_powers) in self._cosines.items():
            features[role] = {
                "item_votes": PairFeature(_COSINE_SCALE * recent[role] @ squares, ()),
                # Close to the greatest cosine, and yet a sum.
                "nearest_item": PairFeature(_power(recent[role] @ sixth_powers, 1 / 6), ()),
            }
        history = sparse.hstack(list(recent.values()), format="csr")
        start, folded = (
            _WALK_SCALE * unit_rows(weighted_columns(history, self._by_item)),
            history @ self._factors,
        )
        for length, steps in self._walks.items():
            features["target"][f"walk_{length}"] = PairFeature(start, steps)
        for rank, axes in self._axes.items():
            features["target"][f"svd_{rank}"] = PairFeature(unit_rows(folded[:, :rank]), [axes])
        return features
