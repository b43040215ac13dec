"""An epoch's batches, in the forms that RecBole's models take."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from recbole.data.interaction import Interaction

from recbole_multitap.config.loop import LoopSettings
from recbole_multitap.data.dataset import Domain
from recbole_multitap.data.history import Clock

log = logging.getLogger("multitap")

DISTINCT_USERS, USER_PLACES, OVERLAPPING_PLACES = "distinct_users", "user_places", "overlapping"
_DRAWS_BY_REJECTION = 20


class Batches:
    """A batch is `train_batch_size` interactions, each with negatives among the available items.

    Args:
        domain: The interactions.
        loop: The batch size and the sampling.
        pointwise: Give each pair a row of its own with a label, not a negative beside a positive.
        by_user: Give users alone, for a model that learns from whole histories.
        exact_rows: Past this many interactions, batches grow and their number does not. Where a
            step touches every id, an epoch would otherwise cost the square of the data's size.
        overlapping: With this mask of users, a batch also lists its distinct users, each pair's
            place among them, and the places of those who overlap.
    """

    def __init__(
        self,
        domain: Domain,
        loop: LoopSettings,
        *,
        pointwise: bool = False,
        by_user: bool = False,
        exact_rows: int | None = None,
        overlapping: np.ndarray | None = None,
    ) -> None:
        self._history, self._active = domain.matrix, np.flatnonzero(domain.active)
        self._weights = domain.items.available.to_numpy(float)
        if loop.train_neg_sample_args.distribution == "popularity":
            self._weights = self._weights * domain.popularity
        # A user who has every item has no negative, and so no pair to learn from.
        has_negative = self._history @ self._weights < self._weights.sum()
        found = domain.interactions[has_negative[domain.interactions["user"]]]
        self._chances = _chances_by_recency(replace(domain, interactions=found), loop)
        self._users, self._items = found["user"].to_numpy(), found["item"].to_numpy()
        self._ratings = found.rating.to_numpy("f4")
        self._size = loop.train_batch_size
        if exact_rows and len(found) > exact_rows:
            self._size = math.ceil(self._size * len(found) / exact_rows)
            log.info("%s: over exact_rows, so a batch has %d interactions", domain.name, self._size)
        self._negatives = loop.train_neg_sample_args.sample_num
        self._pointwise, self._by_user, self._overlapping = pointwise, by_user, overlapping

    def epoch(self, random: np.random.Generator, device: torch.device) -> Iterator[Interaction]:
        """One pass in an order that `random` draws, on `device`."""
        if self._by_user:
            users = torch.from_numpy(random.permutation(self._active)).to(device)
            yield from (Interaction({"user_id": block}) for block in users.split(self._size))
            return
        count = len(self._users)
        if self._chances is None:
            order = random.permutation(count)
        else:
            order = random.choice(count, count, p=self._chances)
        repeated = np.repeat(self._users[order, None], self._negatives, 1)
        negatives = self.negatives(repeated.ravel(), random).reshape(repeated.shape)
        columns = (self._users[order], self._items[order], self._ratings[order], negatives)
        blocks = (torch.from_numpy(column).to(device).split(self._size) for column in columns)
        distinct = self._distinct_users(columns[0], device)
        for users, items, ratings, negative_items in zip(*blocks, strict=True):
            fields = self._arrange(users, items, ratings, negative_items.T.flatten())
            yield Interaction(fields | next(distinct, {}))

    def _distinct_users(
        self, users: np.ndarray, device: torch.device
    ) -> Iterator[dict[str, torch.Tensor]]:
        """To find these in the step, a GPU would have to stop and tell their number."""
        if self._overlapping is None:
            return
        blocks = np.split(users, range(self._size, len(users), self._size))
        found, places = zip(*(np.unique(b, return_inverse=True) for b in blocks), strict=True)
        overlapping = [np.flatnonzero(self._overlapping[distinct]) for distinct in found]
        moved = (
            torch.tensor(np.hstack(arrays), device=device).split(list(map(len, arrays)))
            for arrays in (found, places, overlapping)
        )
        for ids, rows, both in zip(*moved, strict=True):
            rows = rows.repeat(self._negatives)
            yield {DISTINCT_USERS: ids, USER_PLACES: rows, OVERLAPPING_PLACES: both}

    def negatives(self, users: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """For each entry of `users`, an item that is not among that user's interactions."""
        drawn, pending = np.zeros_like(users), np.arange(len(users))
        chances = self._weights / self._weights.sum()
        for _ in range(_DRAWS_BY_REJECTION):
            if not len(pending):
                break
            drawn[pending] = random.choice(len(chances), len(pending), p=chances)
            pending = pending[self._history[users[pending], drawn[pending]] > 0]
        # Rejection would take too long for the few users who have nearly everything.
        for user in np.unique(users[pending]):
            places = pending[users[pending] == user]
            free = chances * (self._history[[user]].toarray()[0] == 0)
            drawn[places] = random.choice(len(free), len(places), p=free / free.sum())
        return drawn

    def _arrange(
        self,
        users: torch.Tensor,
        items: torch.Tensor,
        ratings: torch.Tensor,
        negatives: torch.Tensor,
    ) -> dict[str, torch.Tensor]:
        times = self._negatives + self._pointwise
        fields = {"user_id": users.repeat(times), "rating": ratings.repeat(times)}
        if self._pointwise:
            labels = torch.cat([torch.ones_like(items), torch.zeros_like(negatives)]).float()
            return fields | {"item_id": torch.cat([items, negatives]), "label": labels}
        return fields | {"item_id": items.repeat(times), "neg_item_id": negatives}


def _chances_by_recency(domain: Domain, loop: LoopSettings) -> np.ndarray | None:
    """Each interaction's chance in one draw, or None if an epoch is to have each once."""
    if not (loop.recent_share and domain.has_times):
        return None
    recency = 0.5 ** (Clock.of(domain).history(domain).age / loop.recent_half_life)
    return loop.recent_share * recency / recency.sum() + (1 - loop.recent_share) / len(recency)
