"""MultiTAPPlus as a RecBole model."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch import Tensor

from recbole_multitap.data import Pair
from recbole_multitap.plus.content import Content
from recbole_multitap.plus.network import Inputs, TargetNetwork, Transfer
from recbole_multitap.plus.signals import NAMES, Signals
from recbole_multitap.plus.windows import present_window, user_blocks, window_signals

# Few enough for the hidden layer to stay in the processor's cache.
_PAIRS_A_PASS = 2**14


class MultiTAPPlus(GeneralRecommender):
    """Scores any user of the pair from their rows, whether or not it was trained on them."""

    input_type = InputType.PAIRWISE

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset.target_domain_dataset)
        self.pair = Pair(dataset.source_domain_dataset.domain, dataset.target_domain_dataset.domain)
        without = config["without"] or []
        self.new_item_prior = "new_item_prior" not in without
        self.network = TargetNetwork(NAMES["target"], without)
        self.reads_source = "source" not in without
        self.transfer = Transfer(NAMES["source"], without) if self.reads_source else None

    @property
    def roles(self) -> list[str]:
        return ["target", "source"] if self.transfer else ["target"]

    @cached_property
    def content(self) -> dict[str, Content]:
        return {role: Content.of(getattr(self.pair, role), self.pair.target) for role in self.roles}

    @cached_property
    def signals(self) -> dict[str, Signals]:
        """At the end of training."""
        return window_signals(present_window(self.pair), self.content, self.new_item_prior)

    def forward(self, inputs: Inputs) -> Tensor:
        scores, hidden = self.network(inputs)
        return scores + self.transfer(inputs, hidden) if self.transfer else scores

    @torch.no_grad()
    def score_anyone(self, users: Tensor) -> Tensor:
        blocks = user_blocks(users.cpu().numpy(), self.n_items)
        return torch.cat([self._score_block(block).T for block in blocks])

    def _score_block(self, users: np.ndarray) -> Tensor:
        """[n_items, users]."""
        pairs = {
            role: [signal(users) for signal in found.pair] for role, found in self.signals.items()
        }
        inputs = {
            f"{role}/user": found.user[:, None, users] for role, found in self.signals.items()
        }
        step = _PAIRS_A_PASS // len(users)
        scores = []
        for start in range(0, self.n_items, step):
            items = slice(start, start + step)
            for role, found in self.signals.items():
                inputs[f"{role}/pair"] = torch.stack([values[items] for values in pairs[role]])
                inputs[f"{role}/item"] = found.item[:, items, None]
            scores.append(self({name: values.to(self.device) for name, values in inputs.items()}))
        return torch.cat(scores)

    def full_sort_predict(self, interaction: Any) -> Tensor:
        return self.score_anyone(interaction[self.USER_ID]).view(-1)

    def predict(self, interaction: Any) -> Tensor:
        users, rows = interaction[self.USER_ID].unique(return_inverse=True)
        return self.score_anyone(users)[rows, interaction[self.ITEM_ID]]

    def set_phase(self, phase: str) -> None:
        """It scores the target in every phase."""

    def calculate_loss(self, interaction: Any) -> Tensor:
        """Nothing, as for RecBole's traditional models. A training row is among its own user's
        signals, so the model learns from rolling cutoffs instead, before any phase begins."""
        return torch.zeros((), device=self.device, requires_grad=True)
