"""The doppelganger (Eq. 12) and the two losses (Eq. 13 and 15)."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_WEIGHTS_A_BLOCK = 2**21


class _Attention(torch.autograd.Function):
    """softmax(queries · sourceᵀ) · source, in the precision of `source`, which gets no gradient.

    In blocks, since the allocator keeps small buffers but maps each large one afresh.
    """

    @staticmethod
    def forward(ctx: Any, queries: Tensor, source: Tensor) -> Tensor:
        ctx.size = max(1, _WEIGHTS_A_BLOCK // len(source) if source.is_cpu else len(queries))
        weights = [(rows @ source.T).softmax(1) for rows in queries.to(source).split(ctx.size)]
        doubles = torch.cat([block @ source for block in weights])
        ctx.save_for_backward(source, *weights)
        ctx.doubles = doubles
        return doubles.to(queries, copy=True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        source, *weights = ctx.saved_tensors
        means = (gradient * ctx.doubles).sum(1, keepdim=True).to(source).split(ctx.size)
        blocks = [
            (rows @ source.T).sub_(mean).mul_(block) @ source
            for rows, mean, block in zip(
                gradient.to(source).split(ctx.size), means, weights, strict=True
            )
        ]
        return torch.cat(blocks).to(gradient), None


def doppelgangers(target: Tensor, source: Tensor, precision: torch.dtype | None = None) -> Tensor:
    """Eq. 12: each target persona [users, d] attends over all source personas [sources, d]."""
    # A softmax ignores what all its keys share, and a short number would spend its digits on that.
    centre = source.mean(0)
    spread = (source - centre).to(precision or source.dtype)
    return centre + _Attention.apply(target / math.sqrt(target.shape[1]), spread)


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


class _SquaredNorms(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        ctx.save_for_backward(vectors)
        return vectors.norm(dim=1).square()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * gradient[:, None])


def squared_norms(vectors: Tensor) -> Tensor:
    """`vectors.square().sum(1)`, with one large temporary in place of four."""
    return _SquaredNorms.apply(vectors)
