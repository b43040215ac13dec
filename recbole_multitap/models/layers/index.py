"""The items with the greatest inner products: exactly, or past a size through a FAISS index."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recbole_multitap.evaluation.ranking import inner_products, largest, users_a_batch

# Up to here, building an index costs about what it saves.
MOST_EXACT_ITEMS = 100_000
# A query reads short codes of the items in this share of the clusters, and then a few in full.
_READ_SHARE = 1 / 6
_REFINED = 2
# Long vectors win for most queries, whatever their cluster.
LONGEST_ITEMS = 4096


def _in_pairs(vectors: Tensor) -> np.ndarray:
    """Each two values share a code."""
    return functional.pad(vectors, (0, vectors.shape[1] % 2)).numpy()


class VectorIndex:
    """Searches `vectors` [items, d], among the items that `is_offered` marks."""

    def __init__(self, vectors: Tensor, is_offered: np.ndarray) -> None:
        self._items = torch.from_numpy(np.flatnonzero(is_offered))
        self._vectors = vectors[self._items]
        self._exact = len(self._items)
        if len(self._items) > MOST_EXACT_ITEMS:
            order = self._vectors.norm(dim=1).argsort(descending=True, stable=True)
            self._items, self._vectors = self._items[order], self._vectors[order]
            self._exact = LONGEST_ITEMS

    @cached_property
    def _clusters(self) -> Any:
        import faiss

        vectors = _in_pairs(self._vectors[self._exact :])
        count, width = math.isqrt(len(vectors)), vectors.shape[1]
        recipe = f"IVF{count},PQ{width // 2}x4fs,RFlat"
        index: Any = faiss.index_factory(width, recipe, faiss.METRIC_INNER_PRODUCT)
        clusters = faiss.extract_index_ivf(index)
        clusters.cp.niter, clusters.cp.max_points_per_centroid = 5, 64
        index.train(vectors)
        index.add(vectors)
        clusters.nprobe, index.k_factor = math.ceil(count * _READ_SHARE), _REFINED
        return index

    def top(self, queries: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Items and their inner products, each [queries, `count` at most]. Item 0 pads."""
        exact, count = self._vectors[: self._exact], min(count, self._exact)
        blocks = queries.split(users_a_batch(len(exact), None))
        found = [largest(inner_products(block, exact), count) for block in blocks]
        scores, places = (torch.cat(parts) for parts in zip(*found, strict=True))
        if self._exact < len(self._items):
            more, others = map(torch.from_numpy, self._clusters.search(_in_pairs(queries), count))
            scores, order = torch.cat([scores, more], 1).topk(count)
            places = torch.cat([places, others + self._exact], 1).gather(1, order)
        return self._items[places].numpy(), scores.numpy()
