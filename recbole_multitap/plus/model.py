"""MultiTAPPlus as a RecBole model."""

from functools import cached_property
from typing import Any

import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch import Tensor

from recbole_multitap.data import Pair
from recbole_multitap.plus.content import Content
from recbole_multitap.plus.factors import Signals
from recbole_multitap.plus.names import signal_names
from recbole_multitap.plus.network import Network
from recbole_multitap.plus.scorer import SignalScorer
from recbole_multitap.plus.signals import read_signals
from recbole_multitap.plus.windows import present_window


class MultiTAPPlus(GeneralRecommender):
    """Scores any user of the pair from their rows, whether or not it was trained on them."""

    input_type = InputType.PAIRWISE

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset.target_domain_dataset)
        self.pair = Pair(dataset.source_domain_dataset.domain, dataset.target_domain_dataset.domain)
        without = config["without"] or []
        self.new_item_prior = "new_item_prior" not in without
        self.reads_source = "source" not in without
        self.roles = ["target", "source"] if self.reads_source else ["target"]
        self.network = Network(signal_names(self.reads_source), without)

    @cached_property
    def content(self) -> dict[str, Content]:
        return {role: Content.of(getattr(self.pair, role), self.pair.target) for role in self.roles}

    @cached_property
    def signals(self) -> Signals:
        """At the end of training."""
        present = present_window(self.pair)
        return read_signals(present.target, present.source, self.content, self.new_item_prior)

    @property
    def score_anyone(self) -> SignalScorer:
        return SignalScorer(self.network, self.signals)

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
