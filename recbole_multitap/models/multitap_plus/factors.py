"""The features of a batch of users, as factors and never as a value for every user and item."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_multitap.models.layers.sparse import SparseMatrix
from recbole_multitap.models.multitap_plus.network import Network
from recbole_multitap.models.multitap_plus.pruning import PrunedProduct

Matrix: TypeAlias = np.ndarray | sparse.sparray

# How many items the network ranks for a user.
RETRIEVED = 400
_PAIRS_A_BLOCK = 2**20
# Few enough for the hidden layer to stay in the processor's cache.
_PAIRS_A_PASS = 2**13


class Product:
    """Multiplies `matrix` by a dense one: all of it, or only the `rows` that are asked for.

    Attributes:
        of_items: Whether it ends a feature with a short row for each item, such as a title's.
    """

    def __init__(self, matrix: Matrix, of_items: bool = False) -> None:
        self._given, self.of_items = matrix, of_items
        self.pruned = PrunedProduct(matrix)

    @cached_property
    def _matrix(self) -> SparseMatrix | Tensor:
        if sparse.issparse(self._given):
            return SparseMatrix(self._given)
        return torch.from_numpy(self._given).contiguous()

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

    def blocks(self, users: np.ndarray, pruned: bool = False) -> Iterator[np.ndarray]:
        """Few enough of `users` at a time to hold all their features, `pruned` or not."""
        size = 512 if pruned else int(np.clip(_PAIRS_A_BLOCK // self.item.shape[1], 32, 256))
        return (users[start : start + size] for start in range(0, len(users), size))

    @torch.no_grad()
    def scores(self, network: Network, users: np.ndarray, items: Tensor | None = None) -> Tensor:
        """[users, items], by `network` and on its device, for all items by default."""
        layer = self._of_items(network, items)
        scores = [layer.new_empty(0, layer.shape[1])]
        for block in self.blocks(users):
            pairs = [feature(block, items) for feature in self.pair]
            scores.append(_ranked(network, pairs, self._of_users(network, block), layer).T)
        return torch.cat(scores)

    @torch.no_grad()
    def two_stage_scores(
        self, network: Network, candidates: np.ndarray, owned: sparse.csr_array
    ) -> Tensor:
        """[all users, items]. The retriever finds `RETRIEVED` items, and the ensemble ranks those.
        The others follow them, in the retriever's order.

        Args:
            network: One that `retrieves`.
            candidates: [items], true for those that may be listed.
            owned: [users, items], not 0 for those that would be left out of a list.
        """
        layer, barred = self._of_items(network), torch.from_numpy(np.flatnonzero(~candidates))
        scores = torch.empty(owned.shape)
        for block in self.blocks(np.arange(len(scores))):
            pairs, users = [feature(block) for feature in self.pair], self._of_users(network, block)
            rough = scores[block[0] : block[-1] + 1]
            rough.copy_(network.retrieval(pairs, users[0], layer).T)
            listable = rough.index_fill(1, barred, -torch.inf)
            listable[tuple(map(torch.from_numpy, owned[block].nonzero()))] = -torch.inf
            top = listable.topk(RETRIEVED, sorted=False).indices.T.contiguous()
            pairs = [values.gather(0, top) for values in pairs]
            fine = _ranked(network, pairs, users, layer[:, top.to(layer.device), 0]).T.cpu()
            rough += fine.amin(1, keepdim=True) - rough.amax(1, keepdim=True) - 1
            rough.scatter_(1, top.T, fine)
        return scores

    @torch.no_grad()
    def scores_at(self, network: Network, users: slice, items: np.ndarray, pair: Tensor) -> Tensor:
        """[users, items] on the CPU, for each user's own `items`, whose features are `pair`."""
        scores, numbers = torch.empty(items.shape), np.arange(self.user.shape[1])[users]
        step = max(1, _PAIRS_A_PASS // items.shape[1])
        for start in range(0, len(items), step):
            some = slice(start, start + step)
            own = self.item.T[torch.from_numpy(items[some].T)].permute(2, 0, 1)
            inputs = {
                "pair": pair[..., some],
                "item": own,
                "user": self.user[:, None, numbers[some]],
            }
            found = network({k: v.to(network.output.weight.device) for k, v in inputs.items()})
            scores[some] = found[: network.members].mean(0).T
        return scores

    def _of_items(self, network: Network, items: Tensor | None = None) -> Tensor:
        chosen = self.item if items is None else self.item[:, items]
        return network.of_items(chosen[:, :, None].to(network.output.weight.device))

    def _of_users(self, network: Network, users: np.ndarray) -> tuple[Tensor, Tensor]:
        return network.of_users(self.user[:, None, users].to(network.output.weight.device))


def _ranked(
    network: Network, pairs: Sequence[Tensor], users: tuple[Tensor, Tensor], items: Tensor
) -> Tensor:
    """[items, users], the mean of the members. The last two are parts of the first layer."""
    step = _PAIRS_A_PASS // pairs[0].shape[1]
    passes = zip(items.split(step, 1), *(values.split(step) for values in pairs), strict=True)
    scores = [
        network.of_pairs(torch.stack(pair).to(items.device), users, some) for some, *pair in passes
    ]
    return torch.cat(scores, 1)[: network.members].mean(0)
