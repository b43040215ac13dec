"""From signals to scores, as plain torch modules.

Signals come first in every shape: `pair` [signals, items, users], `user` [signals, 1, users] and
`item` [signals, items, users or 1].
"""

from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

HIDDEN = 32

Inputs = Mapping[str, Tensor]


def _apply(layer: nn.Linear, values: Tensor) -> Tensor:
    """`layer` along the first axis."""
    flat = values.flatten(1)
    product = (
        layer.weight @ flat
        if layer.bias is None
        else torch.addmm(layer.bias[:, None], layer.weight, flat)
    )
    return product.unflatten(1, values.shape[1:])


class Standardiser(nn.Module):
    """Gives each signal mean 0 and variance 1. One that is switched off, or constant, becomes 0."""

    is_on: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, names: Sequence[str], without: Collection[str], long_tailed: bool) -> None:
        super().__init__()
        is_on = [not set(name.split("/")[:-1]) & set(without) for name in names]
        self.register_buffer("is_on", torch.tensor(is_on)[:, None, None], persistent=False)
        self.register_buffer("shift", torch.zeros(len(names), 1, 1))
        self.register_buffer("scale", torch.zeros(len(names), 1, 1))
        self._votes = [
            n for n, name in enumerate(names) if long_tailed and name.startswith("neighbours/")
        ]
        self._overlaps = [
            n
            for n, name in enumerate(names)
            if long_tailed and name in ("text/words", "text/brand")
        ]

    def _compress(self, values: Tensor) -> Tensor:
        values = values.clone()
        for place in self._votes:
            values[place].mul_(10).add_(1).log_()
        for place in self._overlaps:
            values[place].sqrt_()
        return values

    def fit(self, values: Tensor) -> None:
        spread, mean = torch.std_mean(self._compress(values), (1, 2), correction=0, keepdim=True)
        self.scale = (self.is_on & (spread > 1e-6)) / (spread + 0.01)
        self.shift = -mean * self.scale

    def forward(self, values: Tensor) -> Tensor:
        return self._compress(values).mul_(self.scale).add_(self.shift)


class Standardisers(nn.ModuleDict):
    def __init__(self, names: Mapping[str, Sequence[str]], without: Collection[str]) -> None:
        super().__init__(
            {kind: Standardiser(found, without, kind == "pair") for kind, found in names.items()}
        )


class TargetNetwork(nn.Module):
    """One hidden layer over the target's signals, beside a linear path.

    The user's own signals set the attention over the matches by criterion, which come last among
    the pair signals.
    """

    def __init__(self, names: Mapping[str, Sequence[str]], without: Collection[str]) -> None:
        super().__init__()
        self.standardisers = Standardisers(names, without)
        self.pair = nn.Linear(len(names["pair"]), HIDDEN + 1, bias=False)
        self.user = nn.Linear(len(names["user"]), HIDDEN + 1)
        self.item = nn.Linear(len(names["item"]), HIDDEN + 1, bias=False)
        self.output = nn.Linear(HIDDEN, 1, bias=False)
        self._criteria = sum(name.startswith("personas/") for name in names["pair"])
        self.query = nn.Linear(len(names["user"]), self._criteria)
        nn.init.zeros_(self.query.weight)
        nn.init.zeros_(self.query.bias)
        self._is_linear = "network" in without

    def attention(self, user: Tensor) -> Tensor:
        """[criteria, 1, users], from standardised `user` signals. A criterion of which the data
        says nothing is masked."""
        is_masked = self.standardisers["pair"].get_buffer("scale")[-self._criteria :] == 0
        logits = _apply(self.query, user).masked_fill(is_masked, torch.finfo(user.dtype).min)
        return logits.softmax(0) * ~is_masked

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Scores [items, users], and the hidden layer [HIDDEN, items, users]."""
        pair, user, item = (
            scale(inputs[f"target/{kind}"]) for kind, scale in self.standardisers.items()
        )
        others = user.new_ones(len(pair) - self._criteria, *user.shape[1:])
        pair = pair * torch.cat([others, self._criteria * self.attention(user)])
        layer = _apply(self.pair, pair).add_(_apply(self.user, user)).add_(_apply(self.item, item))
        linear, hidden = layer.split([1, HIDDEN])
        hidden = torch.zeros_like(hidden) if self._is_linear else hidden.relu()
        return (linear + _apply(self.output, hidden))[0], hidden


class Transfer(nn.Module):
    """What the source adds to a score: each of its signals, times a gate that the target's hidden
    layer sets for this user and item. The gates start closed, and only target rows open them."""

    def __init__(self, names: Mapping[str, Sequence[str]], without: Collection[str]) -> None:
        super().__init__()
        self.standardisers = Standardisers(names, without)
        self.gates = nn.Linear(HIDDEN, sum(map(len, names.values())))
        nn.init.zeros_(self.gates.weight)
        nn.init.zeros_(self.gates.bias)

    def forward(self, inputs: Inputs, hidden: Tensor) -> Tensor:
        signals = [scale(inputs[f"source/{kind}"]) for kind, scale in self.standardisers.items()]
        gates = _apply(self.gates, hidden).split([len(values) for values in signals])
        return torch.stack(
            [(gate * values).sum(0) for gate, values in zip(gates, signals, strict=True)]
        ).sum(0)


def softmax_loss(scores: Tensor, weight: Tensor, positives: int) -> Tensor:
    """Each positive against the estimated sum over all negatives. `scores` and `weight` are
    [candidates, users], the first `positives` candidates being the labels, where weight is 1.

    The metrics count users, not rows, so a user with n labels weighs √n, not n.
    """
    log_weight = weight[positives:].log().clamp(min=-1e4)
    rivals = (scores[positives:] + log_weight).logsumexp(0)
    is_label = weight[:positives]
    share = is_label / is_label.sum(0).sqrt()
    return (functional.softplus(rivals - scores[:positives]) * share).sum() / share.sum()
