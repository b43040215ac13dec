"""An epoch's batches, in the forms that RecBole's models take."""

import logging
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AutoEncoderMixin
from recbole.utils import InputType

from recbole_multitap.data import Domain
from recbole_multitap.settings import TrainingSettings

log = logging.getLogger("multitap")

DISTINCT_USERS, USER_PLACES = "distinct_users", "user_places"
# These learn from whole users, as the auto-encoders do, without deriving from their class.
_BY_USER = {"ENMF"}
_DRAWS_BY_REJECTION = 20


class Batches:
    """A batch is `train_batch_size` training rows, each with its negatives.

    Where a model's `steps_touch_every_id`, an epoch would cost the square of the data's size. So
    past `exact_rows` its batches grow instead of their number.
    """

    def __init__(self, model: Any, domain: Domain, settings: TrainingSettings) -> None:
        rows = domain.shared_rows("train")
        self._history = domain.matrix(["train"])[: domain.n_users, : domain.n_items]
        self._weights = np.ones(domain.n_items)
        if settings.train_neg_sample_args.distribution == "popularity":
            self._weights = domain.popularity.astype(float)
        self._weights[0] = 0
        # A user who has every item has no negative, and so no pair to learn from.
        has_negative = self._history @ self._weights < self._weights.sum()
        rows = rows[has_negative[rows.user]]
        self._users, self._items = rows.user.to_numpy(), rows.item.to_numpy()
        self._ratings = rows.rating.to_numpy("f4")
        self._n_users = domain.n_users
        self._size = settings.train_batch_size
        if getattr(model, "steps_touch_every_id", False) and len(rows) > settings.exact_rows:
            self._size = math.ceil(self._size * len(rows) / settings.exact_rows)
            log.info("%s: over exact_rows, so a batch has %d rows", domain.name, self._size)
        self._lists_users = getattr(model, "takes_distinct_users", False)
        self._negatives = settings.train_neg_sample_args.sample_num
        self._pointwise = model.input_type == InputType.POINTWISE
        self._by_user = isinstance(model, AutoEncoderMixin) or type(model).__name__ in _BY_USER

    def epoch(self, random: np.random.Generator, device: torch.device) -> Iterator[Interaction]:
        if self._by_user:
            users = torch.from_numpy(1 + random.permutation(self._n_users - 1)).to(device)
            yield from (Interaction({"user_id": block}) for block in users.split(self._size))
            return
        order = random.permutation(len(self._users))
        repeated = np.repeat(self._users[order, None], self._negatives, 1)
        negatives = self.negatives(repeated.ravel(), random).reshape(repeated.shape)
        columns = (self._users[order], self._items[order], self._ratings[order], negatives)
        blocks = (torch.from_numpy(column).to(device).split(self._size) for column in columns)
        distinct = self._distinct_users(columns[0], device)
        for users, items, ratings, negative_items in zip(*blocks, strict=True):
            fields = self._arrange(users, items, ratings, negative_items.T.flatten())
            yield Interaction(fields | next(distinct) if self._lists_users else fields)

    def _distinct_users(
        self, users: np.ndarray, device: torch.device
    ) -> Iterator[dict[str, torch.Tensor]]:
        """Each batch's users, and each pair's place among them. To find them in the step, a GPU
        would have to stop and tell their number."""
        blocks = np.split(users, range(self._size, len(users), self._size))
        found, places = zip(*(np.unique(b, return_inverse=True) for b in blocks), strict=True)
        all_found, all_places = (torch.tensor(np.hstack(x), device=device) for x in (found, places))
        for ids, rows in zip(
            all_found.split(list(map(len, found))), all_places.split(self._size), strict=True
        ):
            yield {DISTINCT_USERS: ids, USER_PLACES: rows.repeat(self._negatives)}

    def negatives(self, users: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """For each entry of `users`, an item that is not among that user's training rows."""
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
