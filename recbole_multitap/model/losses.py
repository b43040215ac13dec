"""The doppelganger (Eq. 12) and the two losses (Eq. 13 and 15)."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_WEIGHTS_A_BLOCK = 2**21


def doppelgangers(target: Tensor, source: Tensor) -> Tensor:
    """Eq. 12: each target persona [users, d] attends over all source personas [sources, d]."""
    queries = target / math.sqrt(target.shape[1])
    # In blocks, since the allocator keeps small buffers but maps each large one afresh.
    blocks = queries.split(max(1, _WEIGHTS_A_BLOCK // len(source)))
    return torch.cat([(block @ source.T).softmax(1) @ source for block in blocks])


def transfer_loss(target: Tensor, doubles: Tensor, temperature: float) -> Tensor:
    """Eq. 13, summed over distinct users. Row u of `doubles` [users, d] is user u's positive, and
    the other rows are their negatives."""
    similarity = functional.normalize(target) @ functional.normalize(doubles).T
    own = torch.arange(len(target), device=target.device)
    return functional.cross_entropy(similarity / temperature, own, reduction="sum")


def ranking_loss(users: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """The sum in Eq. 15, over pairs. Each argument is [pairs, d]."""
    return -functional.logsigmoid((users * (positives - negatives)).sum(1)).sum()
