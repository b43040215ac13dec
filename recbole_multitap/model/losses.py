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


def transfer_loss(
    anchors: Tensor, doubles: Tensor, temperature: float, share: slice = slice(None)
) -> Tensor:
    """Eq. 13, summed over the `share` of distinct users. Both arguments are [users, d]. Row u of
    `doubles` is user u's positive, and the other rows are their negatives."""
    similarity = functional.normalize(anchors[share]) @ functional.normalize(doubles).T
    own = torch.arange(len(anchors), device=anchors.device)[share]
    return functional.cross_entropy(similarity / temperature, own, reduction="sum")


def alignment_loss(
    target: Tensor, source: Tensor, temperature: float, share: slice = slice(None)
) -> Tensor:
    """The direct alignment of Figure 4: the same InfoNCE, with each side as the anchor in turn."""
    sides = ((target, source), (source, target))
    one, other = (transfer_loss(*side, temperature, share) for side in sides)
    return (one + other) / 2


def ranking_loss(users: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """The sum in Eq. 15, over pairs. Each argument is [pairs, d]."""
    return -functional.logsigmoid((users * (positives - negatives)).sum(1)).sum()
