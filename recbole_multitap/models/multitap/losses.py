"""The doppelganger (Eq. 12) and the two losses (Eq. 13 and 15)."""

import math

import torch
from torch import Tensor
from torch.nn import functional

# Few enough for a block's attention weights to stay in the allocator and the cache.
_WEIGHTS_A_BLOCK = 2**21


def doppelgangers(target: Tensor, source: Tensor, precision: torch.dtype | None = None) -> Tensor:
    """Eq. 12: each target persona [users, d] attends over all source personas [sources, d]."""
    # A softmax ignores what all its keys share, and a short number would spend its digits on that.
    centre = source.mean(0)
    spread = (source - centre).to(precision or source.dtype)
    queries = (target / math.sqrt(target.shape[1])).to(spread)
    size = max(1, _WEIGHTS_A_BLOCK // len(source) if source.is_cpu else len(queries))
    return centre + torch.cat(
        [(rows @ spread.T).softmax(1) @ spread for rows in queries.split(size)]
    )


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


def ranking_loss(margins: Tensor) -> Tensor:
    """The sum in Eq. 15, from how far each pair's positive item outscores its negative."""
    return -functional.logsigmoid(margins).sum()
