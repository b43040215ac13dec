"""The features of a batch of users, as factors and never as a value for every user and item."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_multitap.models.layers.sparse import SparseMatrix
from recbole_multitap.models.multitap_plus.network import Network

Matrix: TypeAlias = np.ndarray | sparse.sparray
Product: TypeAlias = Callable[[Tensor], Tensor]

_PAIRS_A_BLOCK = 2**20
# Few enough for the hidden layer to stay in the processor's cache.
_PAIRS_A_PASS = 2**14


def product_with(matrix: Matrix) -> Product:
    """The function that multiplies `matrix` by a dense one."""
    if sparse.issparse(matrix):
        return SparseMatrix(matrix)
    return torch.from_numpy(matrix).contiguous().mm


@dataclass(frozen=True)
class PairFeature:
    """A value for each user and item: steps[-1] ··· steps[0] · profiles[user]."""

    profiles: Matrix
    steps: Sequence[Product]

    def __call__(self, users: np.ndarray) -> Tensor:
        """[n_items, users], for those rows of `profiles`."""
        chosen = self.profiles[users].T
        dense = chosen.toarray(order="C") if sparse.issparse(chosen) else chosen
        values = torch.from_numpy(dense).float()
        for step in self.steps:
            values = step(values)
        return values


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
    def scores(self, network: Network, users: np.ndarray) -> Tensor:
        """[users, n_items], by `network` and on its device."""
        items = network.of_items(self.item[:, :, None].to(network.output.weight.device))
        scores = [self._block(network, block, items).T for block in self.blocks(users)]
        return torch.cat([items.new_empty(0, items.shape[1]), *scores])

    def _block(self, network: Network, users: np.ndarray, items: Tensor) -> Tensor:
        """[n_items, users]."""
        of_users = network.of_users(self.user[:, None, users].to(items.device))
        step = _PAIRS_A_PASS // len(users)
        pairs = [feature(users).split(step) for feature in self.pair]
        return torch.cat(
            [
                network.of_pairs(torch.stack(pair).to(items.device), of_users, of_items)
                for of_items, *pair in zip(items.split(step, 1), *pairs, strict=True)
            ]
        )
