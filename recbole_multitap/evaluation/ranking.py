"""Each user's top items among all candidates. Evaluation and export both rank here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from dataset_prep.errors import InputError
from recbole_multitap.data.lookup import padded, values_at
from recbole_multitap.runtime.memory import reusing_memory

# From user numbers [users] to scores [users, items], which the caller may overwrite.
Scorer = Callable[[Tensor], Tensor]

# Items and scores, each [users, min(k, n_items)]. Item 0 pads a list that runs short.
Top = tuple[np.ndarray, np.ndarray]

# Each user's own items, in any order, with their scores. Item 0 pads.
Shortlist = tuple[np.ndarray, np.ndarray]

_GROUP = 32
_SHORTLISTS_A_BATCH = 2048
# A longer list would reach far into what was only retrieved.
_LONGEST_FROM_SHORTLIST = 100


class RetrievingScorer(ABC):
    """A `Scorer` that may find a few items for each user, where scoring all would take long."""

    @property
    @abstractmethod
    def retrieves(self) -> bool: ...

    @abstractmethod
    def __call__(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        """Scores [users, `items`], or of all items."""

    @abstractmethod
    def shortlist(self, users: np.ndarray, items: np.ndarray | None = None) -> Shortlist:
        """Of each user's `items`, or else of those that it retrieves."""


def scores_at(scorer: Scorer, users: np.ndarray, items: np.ndarray) -> Tensor:
    """The scores of `items` [users, any number]. The numbers `users` may repeat."""
    if isinstance(scorer, RetrievingScorer) and scorer.retrieves:
        return torch.from_numpy(scorer.shortlist(users, items)[1])
    distinct, places = np.unique(users, return_inverse=True)
    return scorer(torch.from_numpy(distinct))[places[:, None], items]


def users_a_batch(n_items: int, scores_a_batch: int | None) -> int:
    """Unless given, 256 users or more, since fewer slow the product down; and under 1 GB."""
    return max(1, (scores_a_batch or min(max(2**24, 256 * n_items), 2**28)) // n_items)


def inner_products(users: Tensor, items: Tensor) -> Tensor:
    """The scores [users, items] of vectors `users` [users, d] and `items` [items, d]."""
    # The product is a third faster where each row starts on a cache line.
    scores = items.new_empty(len(users), len(items) + -len(items) % 32)[:, : len(items)]
    return torch.mm(users, items.T, out=scores)


class VectorScorer:
    """Scores by inner product, from a vector for each user's and item's number."""

    def __init__(self, users: Tensor, items: Tensor) -> None:
        self.users, self.items = users.detach(), items.detach()

    def __call__(self, users: Tensor) -> Tensor:
        return inner_products(self.users[users.to(self.users.device)], self.items)


@lru_cache(4)
def _tie_breaks(seed: int, n_items: int, n_users: int) -> tuple[Tensor, Tensor]:
    random = np.random.default_rng(seed)
    order, offsets = random.permutation(n_items), random.integers(n_items, size=n_users)
    return torch.from_numpy(order).int(), torch.from_numpy(offsets).int()


class Ranker:
    """Ranks the candidates, less each user's own items.

    Ties are broken by a seeded shuffle of the items, rotated by a different offset for each user.
    So a tie earns what chance earns, and yet a list never depends on `k` or the batch.

    Args:
        candidates: [n_items], true for the items that may be listed.
        seen: [users, at least n_items], with an entry for each item to leave out.
        seed: For breaking ties.
        scores_a_batch: How many scores to hold at once.
        n_known: The users from this number on are visitors, whose ties are broken alike.
        only_seen: Rank a user's `seen` items alone, and leave out all others.
    """

    def __init__(
        self,
        candidates: np.ndarray,
        seen: sparse.csr_array,
        seed: int,
        scores_a_batch: int | None = None,
        n_known: int | None = None,
        only_seen: bool = False,
    ) -> None:
        self._only_seen = only_seen
        self.n_items = n_items = len(candidates)
        self._seen = seen
        self._candidates = candidates
        self._barred = torch.from_numpy(np.flatnonzero(~candidates))
        self.batch = users_a_batch(n_items, scores_a_batch)
        self._tie_order, offsets = _tie_breaks(seed, n_items, n_known or seen.shape[0])
        self._tie_offsets = torch.cat([offsets, offsets[:1].expand(seen.shape[0] - len(offsets))])

    def top(self, scorer: Scorer, users: np.ndarray, k: int) -> Top:
        """The best `k` items of the numbers `users`, with their scores."""
        return top_in_turn(scorer, [self], users, k)[0]

    @torch.no_grad()
    def quick_top(self, scorer: VectorScorer, users: np.ndarray, k: int) -> np.ndarray:
        """The items of `top` in two thirds of the time: bfloat16 picks twice as many, and exact
        scores order those. One can be missed where over `k` others are within rounding of it."""
        # What all items share changes no order, and a short number would spend its digits on it.
        items = scorer.items - scorer.items.mean(0)
        rough = VectorScorer(scorer.users.bfloat16(), items.bfloat16())
        lists = []
        for batch in torch.tensor(users).split(self.batch):
            scores = rough(batch)
            scores = self._leave_out(scores, batch.numpy())
            best, shortlist = largest(scores, min(2 * k, self.n_items))
            _require_finite(best)
            exact = torch.einsum("uid,ud->ui", items[shortlist], scorer.users[batch])
            is_out = best == -torch.inf
            order = exact.masked_fill_(is_out, -torch.inf).argsort(1, descending=True)
            lists.append(shortlist.masked_fill_(is_out, 0).gather(1, order[:, :k]))
        return torch.cat(lists).numpy()

    def _leave_out(self, scores: Tensor, users: np.ndarray) -> Tensor:
        seen = self._seen[users][:, : self.n_items].tocoo()
        own = torch.from_numpy(seen.row).long(), torch.from_numpy(seen.col).long()
        if self._only_seen:
            scores, everything = torch.full_like(scores, -torch.inf), scores
            scores[own] = everything[own]
        else:
            scores[own] = -torch.inf
        return scores.index_fill_(1, self._barred.to(scores.device), -torch.inf)

    def top_of_scores(self, scores: Tensor, users: np.ndarray, k: int) -> Top:
        """The items that are left out become -inf in `scores`, unless it ranks `only_seen`."""
        scores = self._leave_out(scores, users)
        # One more than k shows whether a tie straddles the end of the list.
        best, items = largest(scores, min(k + 1, self.n_items))
        _require_finite(best)
        offsets = self._tie_offsets[torch.tensor(users), None].to(scores.device)
        tie_order = self._tie_order.to(scores.device)
        last = best[:, k - 1 : k]
        straddles = ((best[:, k:] == last) & (last > -torch.inf)).any(1)
        items = items[:, :k]
        if straddles.any():
            rows, level = scores[straddles], last[straddles]
            draw = (tie_order + offsets[straddles]) % self.n_items
            draw.masked_fill_(rows < level, -1).masked_fill_(rows > level, self.n_items)
            items[straddles] = largest(draw, k)[1]

        return self._in_order(items, scores.gather(1, items), users)

    def _in_order(self, items: Tensor, scores: Tensor, users: np.ndarray) -> Top:
        offsets = self._tie_offsets[torch.tensor(users), None].to(scores.device)
        draw = (self._tie_order.to(scores.device)[items] + offsets) % self.n_items
        by_draw = draw.argsort(1, descending=True)
        best, order = scores.gather(1, by_draw).sort(dim=1, descending=True, stable=True)
        return items.gather(1, by_draw.gather(1, order)).cpu().numpy(), best.float().cpu().numpy()

    def top_of_shortlist(
        self, scorer: RetrievingScorer, shortlist: Shortlist | None, users: np.ndarray, k: int
    ) -> Top:
        """From the `shortlist`. For a user to whom that leaves too few, or with none, every item
        that may be listed is scored."""
        seen = self._seen[users][:, : self.n_items]
        if self._only_seen:
            shortlist = scorer.shortlist(users, padded(seen, seen.indices.astype(np.int64)))
        top, best = np.zeros((len(users), k), np.int64), np.full((len(users), k), -np.inf, "f4")
        if shortlist:
            items, scores = shortlist
            is_out = ~self._candidates[items] | ((values_at(seen, items) > 0) != self._only_seen)
            kept = torch.from_numpy(np.where(is_out, -np.inf, scores))
            _require_finite(kept.amax(1, keepdim=True))
            found = self._in_order(torch.from_numpy(items), kept, users)
            top[:, : items.shape[1]], best[:, : items.shape[1]] = (part[:, :k] for part in found)
        short = np.flatnonzero((best[:, -1] == -np.inf) & (not self._only_seen))
        for start in range(0, len(short), self.batch):
            rows = short[start : start + self.batch]
            allowed = torch.from_numpy(np.flatnonzero(self._candidates))
            every = torch.full((len(rows), self.n_items), -torch.inf)
            every[:, allowed] = scorer(torch.tensor(users[rows]), allowed)
            top[rows], best[rows] = self.top_of_scores(every, users[rows], k)
        return top, best


@torch.no_grad()
def top_in_turn(scorer: Scorer, rankers: Sequence[Ranker], users: np.ndarray, k: int) -> list[Top]:
    """Score once for all `rankers`. Each also leaves out what those before it do."""
    k, size = min(k, rankers[0].n_items), rankers[0].batch
    retrieving = scorer if isinstance(scorer, RetrievingScorer) and scorer.retrieves else None
    size = _SHORTLISTS_A_BATCH if retrieving else size
    shape = (len(rankers), len(users), k)
    items, best = np.empty(shape, np.int64), np.empty(shape, np.float32)
    with reusing_memory() if len(users) > size else nullcontext():
        for start in range(0, len(users), size):
            batch = slice(start, start + size)
            if retrieving:
                found = retrieving.shortlist(users[batch]) if k <= _LONGEST_FROM_SHORTLIST else None
                for turn, ranker in enumerate(rankers):
                    items[turn, batch], best[turn, batch] = ranker.top_of_shortlist(
                        retrieving, found, users[batch], k
                    )
                continue
            scores = scorer(torch.tensor(users[batch]))
            for turn, ranker in enumerate(rankers):
                items[turn, batch], best[turn, batch] = ranker.top_of_scores(
                    scores, users[batch], k
                )
            # So that the next batch takes this one's memory.
            del scores
    items[best == -np.inf] = 0
    return list(zip(items, best, strict=True))


def _require_finite(best: Tensor) -> None:
    if not (best[:, 0] < torch.inf).all():
        raise InputError(
            "The model's scores are NaN or infinite, so it cannot be ranked. "
            "Lower learning_rate, or check the model's other settings."
        )


def largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)`, several times faster on wide rows. NaN ranks first, as it does there.

    The k largest values lie in the k groups with the largest maxima, and maxima are cheap.
    """
    groups = scores.shape[1] // _GROUP
    if groups < 4 * k:
        return scores.topk(k)
    maxima = scores[:, : groups * _GROUP].unflatten(1, (_GROUP, groups)).amax(1)
    members = groups * torch.arange(_GROUP, device=scores.device)
    grouped = (maxima.topk(k, sorted=False).indices[:, :, None] + members).flatten(1)
    rest = torch.arange(groups * _GROUP, scores.shape[1], device=scores.device)
    candidates = torch.cat([grouped, rest.expand(len(scores), -1)], 1)
    best, places = scores.gather(1, candidates).topk(k)
    return best, candidates.gather(1, places)
