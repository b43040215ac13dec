"""The features of a batch of users, as factors and never as a value for every user and item."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_multitap.models.layers.sparse import SparseMatrix
from recbole_multitap.models.multitap_plus.network import Network

Matrix: TypeAlias = np.ndarray | sparse.sparray

_PAIRS_A_BLOCK = 2**20
# Few enough for the hidden layer to stay in the processor's cache.
_PAIRS_A_PASS = 2**13


class Product:
    """Multiplies `matrix` by a dense one: all of it, or only the `rows` that are asked for."""

    def __init__(self, matrix: Matrix) -> None:
        is_sparse = sparse.issparse(matrix)
        self._matrix = SparseMatrix(matrix) if is_sparse else torch.from_numpy(matrix).contiguous()

    def __call__(self, dense: Tensor, rows: Tensor | None = None) -> Tensor:
        matrix = self._matrix
        if isinstance(matrix, Tensor):
            return (matrix if rows is None else matrix[rows]).mm(dense)
        return matrix(dense) if rows is None else matrix.rows_of_product(rows, dense)


@dataclass(frozen=True)
class PairFeature:
    """A value for each user and item: steps[-1] ··· steps[0] · profiles[user]."""

    profiles: Matrix
    steps: Sequence[Product]

    def __call__(self, users: np.ndarray, items: Tensor | None = None) -> Tensor:
        """[items, users], for those rows of `profiles`, and for all items by default."""
        chosen = self.profiles[users].T
        dense = chosen.toarray(order="C") if sparse.issparse(chosen) else chosen
        values = torch.from_numpy(dense).float()
        if not self.steps:
            return values if items is None else values[items]
        for step in self.steps[:-1]:
            values = step(values)
        return self.steps[-1](values, items)


@dataclass(frozen=True)
class Features:
    """In the order of `feature_table`. `user` is [features, users], `item` [features, items]."""

    pair: Sequence[PairFeature]
    user: Tensor
    item: Tensor

    def blocks(self, users: np.ndarray) -> Iterator[np.ndarray]:
        """Few enough of `users` at a time to hold all their features."""
        size = int(np.clip(_PAIRS_A_BLOCK // self.item.shape[1], 32, 256))
        return (users[start : start + size] for start in range(0, len(users), size))

    @torch.no_grad()
    def scores(self, network: Network, users: np.ndarray, items: Tensor | None = None) -> Tensor:
        """[users, items], by `network` and on its device, for all items by default."""
        chosen = self.item if items is None else self.item[:, items]
        layer = network.of_items(chosen[:, :, None].to(network.output.weight.device))
        scores = [self._block(network, block, items, layer).T for block in self.blocks(users)]
        return torch.cat([layer.new_empty(0, layer.shape[1]), *scores])

    def _block(
        self, network: Network, users: np.ndarray, items: Tensor | None, layer: Tensor
    ) -> Tensor:
        """[items, users]. `layer` is the items' part of the first layer."""
        of_users = network.of_users(self.user[:, None, users].to(layer.device))
        step = _PAIRS_A_PASS // len(users)
        pairs = [feature(users, items).split(step) for feature in self.pair]
        return torch.cat(
            [
                network.of_pairs(torch.stack(pair).to(layer.device), of_users, of_items).mean(0)
                for of_items, *pair in zip(layer.split(step, 1), *pairs, strict=True)
            ]
        )
