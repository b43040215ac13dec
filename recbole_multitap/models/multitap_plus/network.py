"""From features to scores, as plain torch modules.

Features come first in every shape: `pair` [features, items, users], `user` [features, 1, users] and
`item` [features, items, users or 1].
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_multitap.models.multitap_plus.feature_table import Feature

# For each member of the ensemble.
HIDDEN = 24

Inputs = Mapping[str, Tensor]


def _apply(layer: Any, values: Tensor) -> Tensor:
    """`layer` along the first axis."""
    flat = values.flatten(1)
    product = (
        layer.weight @ flat
        if layer.bias is None
        else torch.addmm(layer.bias[:, None], layer.weight, flat)
    )
    return product.unflatten(1, values.shape[1:])


class Standardiser(nn.Module):
    """Gives each feature mean 0 and its `deviation`. One that is switched off or constant is 0."""

    is_on: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, features: Sequence[Feature], without: Collection[str]) -> None:
        super().__init__()
        is_on = [feature.is_on(without) for feature in features]
        self.register_buffer("is_on", torch.tensor(is_on)[:, None, None], persistent=False)
        self.register_buffer("shift", torch.zeros(len(features), 1, 1))
        self.register_buffer("scale", torch.zeros(len(features), 1, 1))
        self._compressions = [feature.compression for feature in features]
        self._deviations = [feature.deviation for feature in features]

    def compressed(self, place: int, values: Tensor) -> Tensor:
        """The `values` of the feature at `place`, with any long tail drawn in."""
        if self._compressions[place] == "log":
            return values.mul(10).add_(1).log_()
        return values.sqrt() if self._compressions[place] == "sqrt" else values

    def _compress(self, values: Tensor) -> Tensor:
        return torch.stack([self.compressed(*feature) for feature in enumerate(values)])

    def fit(self, values: Tensor) -> None:
        spread, mean = torch.std_mean(self._compress(values), (1, 2), correction=0, keepdim=True)
        spread, mean = spread.to(self.is_on.device), mean.to(self.is_on.device)
        deviations = spread.new_tensor(self._deviations)[:, None, None]
        self.scale = (self.is_on & (spread > 1e-6)) * deviations / (spread + 0.01)
        self.shift = -mean * self.scale

    def forward(self, values: Tensor, weights: Tensor | float = 1.0) -> Tensor:
        """The standardised `values`, times `weights`."""
        return torch.addcmul(self.shift * weights, self._compress(values), self.scale * weights)


class Network(nn.Module):
    """An ensemble. Each member has one hidden layer over all features, beside a linear path.

    The source's weights start at zero, and only target interactions move them. In the hidden layer
    they meet the target's features, which so decide, for each user and item, what the source adds.
    The user's own features set the attention over the matches by criterion.

    Args:
        features: From `feature_table`.
        without: The parts that are switched off.
        members: How many.
        hidden: Each one's units.
        retrieves: Whether it also has a linear model, which finds the items worth ranking.
    """

    def __init__(
        self,
        features: Mapping[str, Sequence[Feature]],
        without: Collection[str],
        members: int,
        hidden: int = HIDDEN,
        retrieves: bool = True,
    ) -> None:
        super().__init__()
        self.members, self.hidden, self.retrieves = members, hidden, retrieves
        # The first layer's rows: the members' linear paths, the retriever's, the hidden units.
        self._rows = [members + retrieves, members * hidden]
        self.standardisers = nn.ModuleDict(
            {kind: Standardiser(found, without) for kind, found in features.items()}
        )
        width = sum(self._rows)
        self.layers = nn.ModuleDict(
            {kind: _first_layer(found, width, kind == "user") for kind, found in features.items()}
        )
        self.output = _zeros(members * hidden, 1, bias=False)
        nn.init.uniform_(self.output.weight, -(hidden**-0.5), hidden**-0.5)
        criteria = [n for n, feature in enumerate(features["pair"]) if "personas" in feature.parts]
        self._criteria = slice(criteria[0], criteria[-1] + 1)
        self.query = _zeros(len(features["user"]), len(criteria), bias=True)
        self._pair_features = len(features["pair"])
        self._is_linear = "network" in without

    def squares(self) -> Tensor:
        """The sum of squared weights of each row of `of_pairs`, with those that they share."""
        rows = sum(layer.get_parameter("weight").square().sum(1) for layer in self.layers.values())
        linear, hidden = torch.as_tensor(rows).split(self._rows)
        hidden = (hidden + self.output.weight[0].square()).view(self.members, -1).sum(1)
        hidden = functional.pad(hidden, (0, int(self.retrieves)))
        return linear + hidden + sum(weights.square().sum() for weights in self.query.parameters())

    @torch.no_grad()
    def add_to_score(self, place: int, weight: float) -> None:
        """Add `weight` times the item feature at `place`, as it is before standardising."""
        scale = self.standardisers["item"].get_buffer("scale")[place].item()
        if scale:
            self.layers["item"].get_parameter("weight")[: self._rows[0], place] += weight / scale

    @torch.no_grad()
    def drop_user_shifts(self) -> None:
        """Zero what adds the same to all of a user's scores. Only rounding has moved it."""
        for weights in self.layers["user"].parameters():
            weights[: self._rows[0]] = 0

    def attention(self, user: Tensor) -> Tensor:
        """[criteria, 1, users], from standardised `user` features. A criterion of which the data
        says nothing is masked."""
        is_masked = self.standardisers["pair"].get_buffer("scale")[self._criteria] == 0
        logits = _apply(self.query, user).masked_fill(is_masked, torch.finfo(user.dtype).min)
        return logits.softmax(0) * ~is_masked

    def of_users(self, user: Tensor) -> tuple[Tensor, Tensor]:
        """The weight of each `pair` feature, and the users' part of the first layer."""
        user = self.standardisers["user"](user)
        attention = self.attention(user)
        weights = attention.new_ones(self._pair_features, *attention.shape[1:])
        weights[self._criteria] = len(attention) * attention
        return weights, _apply(self.layers["user"], user)

    def of_items(self, item: Tensor) -> Tensor:
        """The items' part of the first layer."""
        return _apply(self.layers["item"], self.standardisers["item"](item))

    def of_pairs(self, pair: Tensor, users: tuple[Tensor, Tensor], items: Tensor) -> Tensor:
        """Scores [each member and then the retriever, items, users]. A ranking computes the other
        two parts only once."""
        weights, of_users = users
        first = _apply(self.layers["pair"], self.standardisers["pair"](pair, weights))
        linear, hidden = first.add_(of_users).add_(items).split(self._rows)
        if self._is_linear:
            return linear
        output = self.output.weight.view(self.members, 1, -1)
        added = output @ hidden.relu().view(self.members, self.hidden, -1)
        return linear + functional.pad(added, (0, 0, 0, 0, 0, int(self.retrieves))).view_as(linear)

    @torch.no_grad()
    def item_prior(self, item: Tensor) -> Tensor:
        """[items] on the CPU: what the retriever makes of the `item` features [features, items]."""
        standardised = self.standardisers["item"](item[:, :, None].to(self.output.weight.device))
        return (
            self.layers["item"].get_parameter("weight")[self.members] @ standardised[..., 0]
        ).cpu()

    def retrieval(self, pair: Sequence[Tensor], weights: Tensor, items: Tensor) -> Tensor:
        """The retriever's row of `of_pairs` on the CPU, up to a constant for each user.

        Args:
            pair: Each feature's [items, users].
            weights: From `of_users`.
            items: From `of_items`.
        """
        standardiser = cast(Standardiser, self.standardisers["pair"])
        own = self.layers["pair"].get_parameter("weight")[self.members, :, None, None]
        factors = (own * standardiser.scale * weights).cpu()
        scores = items[self.members].cpu().expand_as(pair[0]).clone()
        for place in standardiser.scale.flatten().nonzero()[:, 0].tolist():
            scores.addcmul_(standardiser.compressed(place, pair[place]), factors[place])
        return scores

    def forward(self, inputs: Inputs) -> Tensor:
        users, items = self.of_users(inputs["user"]), self.of_items(inputs["item"])
        return self.of_pairs(inputs["pair"], users, items)


def _zeros(inputs: int, outputs: int, bias: bool) -> nn.Linear:
    """It draws nothing, so the target's first weights are the same with and without a source."""
    # Not `skip_init`, whose imports take longer than serving a user.
    with torch.random.fork_rng([]):
        layer = nn.Linear(inputs, outputs, bias=bias)
    for weights in layer.parameters():
        nn.init.zeros_(weights)
    return layer


def _first_layer(features: Sequence[Feature], width: int, bias: bool) -> nn.Linear:
    layer = _zeros(len(features), width, bias)
    own = sum(feature.domain == "target" for feature in features)
    with torch.no_grad():
        layer.weight[:, :own] = 0.15 * (2 * torch.rand(width, own) - 1)
    return layer


def softmax_loss(scores: Tensor, weight: Tensor, positives: int) -> Tensor:
    """Each positive against the estimated sum over all negatives. `weight` is [candidates,
    users], the first `positives` candidates being the labels, where it is 1. `scores` are that for
    each member, and their losses are summed.

    The metrics count users, not interactions, so a user with n labels weighs √n, not n.
    """
    log_weight = weight[positives:].log().clamp(min=-1e4)
    rivals = (scores[:, positives:] + log_weight).logsumexp(1, keepdim=True)
    is_label = weight[:positives]
    share = is_label / is_label.sum(0).sqrt()
    return (functional.softplus(rivals - scores[:, :positives]) * share).sum() / share.sum()
