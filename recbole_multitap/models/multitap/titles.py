"""The titles in Eq. 14's item text, and those that a user's personas name (m in Eq. 9)."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_multitap.data.dataset import Domain
from recbole_multitap.data.history import Clock

# As many as the paper's LLM is given.
_NAMED_ITEMS = 30


class Titles(nn.Module):
    """A vector for each item's title, and for each user the mean over their latest items.

    Args:
        domain: The users' histories.
        vectors: [items, width], of length 1, or zeros for no title.
    """

    table: Tensor
    named: Tensor

    def __init__(self, domain: Domain, vectors: np.ndarray) -> None:
        super().__init__()
        history = Clock.of(domain).history(domain).latest
        slots = history.ages_by("user").rank(method="first").to_numpy(int) - 1
        kept = slots < _NAMED_ITEMS
        users, items = history.interactions[["user", "item"]].to_numpy()[kept].T
        # A free slot holds the padding, which has no title.
        named = np.zeros((domain.n_users, _NAMED_ITEMS), np.int64)
        named[users, slots[kept]] = items
        self.width = vectors.shape[1]
        # Like the standardised texts, each value has a variance of 1.
        table = (vectors * math.sqrt(self.width)).astype("f4")
        self.register_buffer("table", torch.from_numpy(table), persistent=False)
        self.register_buffer("named", torch.from_numpy(named), persistent=False)

    def forward(self, users: Tensor, positives: Tensor | None = None) -> Tensor:
        """[users, width], as long as one title's vector.

        Each row of `positives` has a place in `users` and an item to leave out of that user's
        mean. A persona that named the item to be predicted would give Eq. 15 its answer.
        """
        named = self.named[users]
        if positives is not None:
            places, items = positives.T
            matches = (named[places] == items[:, None]).long()
            named = named * (torch.zeros_like(named).index_add_(0, places, matches) == 0)
        sums = functional.embedding_bag(named, self.table, mode="sum", padding_idx=0)
        return functional.normalize(sums) * math.sqrt(self.width)
