"""Run folders of format 2, which release 0.2.0 wrote. They are read in place, and never changed.

Their models learnt from the overlapping users, who are numbered first, as the candidates are.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dataset_prep.errors import InputError
from dataset_prep.personas.database import CATEGORY_CRITERIA
from dataset_prep.split.availability import DATES
from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.data.dataset import Dataset
from recbole_multitap.data.query import Query
from recbole_multitap.data.split import DomainSplit, Split
from recbole_multitap.evaluation.serving import TRAINED
from recbole_multitap.models.base import Recommender, State
from recbole_multitap.models.layers.sparse import csr_from_tensors
from recbole_multitap.models.multitap_plus.factors import (
    Features,
    Matrix,
    PairFeature,
    Product,
)
from recbole_multitap.models.multitap_plus.model import MultiTAPPlus
from recbole_multitap.models.popularity import Pop
from recbole_multitap.models.registry import config_class, create_model
from recbole_multitap.runs.contents import Contents

# What that release called MultiTAPPlus's pair features, in the order of its weights.
_EITHER_DOMAIN = (
    *("text/profile", "text/time/profile", "text/words", "text/brand"),
    *("neighbours/items", "neighbours/time/items", "neighbours/text/brands"),
)
_PAIR_FEATURES = (
    *_EITHER_DOMAIN,
    *(f"personas/{name}" for name in CATEGORY_CRITERIA),
    *(f"source/{name}" for name in _EITHER_DOMAIN),
)


class Format2Contents(Contents):
    def require_current(self, feature: str) -> None:
        raise InputError(
            f"{self.folder} is from release 0.2.0, and lacks what {feature} needs. Train it again "
            "with `multitap run`, into another --output_dir."
        )

    @cached_property
    def split(self) -> Split:
        domains = [self._domain("source"), self._domain("target")]
        return Split.of(domains, (self.users.basis == TRAINED).to_numpy())

    def _domain(self, role: str) -> DomainSplit:
        facts, found = self.record[role], self._table(f"{role}_rows")
        found["learnt"] = (found.part == "train") & (found["user"] < facts["n_users"])
        items = self._table(f"{role}_items").set_index("item_id")
        numbers = np.arange(len(items))
        items = items.assign(
            **dict.fromkeys(DATES, np.nan),
            available=np.isin(numbers, found["item"][found.learnt]),
            candidate=(numbers > 0) & (numbers < facts["n_items"]),
        )
        found = found.sort_values("user", kind="stable", ignore_index=True)
        return DomainSplit(facts["name"], self.users.index, items, found)

    @cached_property
    def model(self) -> Recommender:
        data, training = self.split.dataset, self.record["training"]
        if self.record["has_vectors"]:
            return _StoredVectors(TrainingSettings()).load(
                data, {"vectors": self.tensors("vectors")}
            )
        # Every model's settings stood at the top level.
        own = config_class(training["model"]).model_fields
        values = training | training["options"]
        settings = TrainingSettings.model_validate(
            {key: training[key] for key in TrainingSettings.model_fields if key in training}
            | {"options": {k: v for k, v in values.items() if k in own and v is not None}}
        )
        state = {"weights": self.tensors("weights")}
        if "signals.safetensors" in self.record["files"]:
            return _StoredFeatures(settings).load(
                data, state | {"signals": self.tensors("signals")}
            )
        return create_model(settings).load(data, state)


class _StoredVectors(Pop):
    """Any model that scored by inner product. Every user's vector was stored."""

    may_use_index = False

    def load(self, data: Dataset, state: State) -> Self:
        self.data, self._users = data, state["vectors"]["users"]
        self.item_vectors = state["vectors"]["items"]
        return self

    def user_vectors(self, query: Query) -> Tensor:
        return self._users[torch.from_numpy(self.data.numbers(query.user_ids))]


class _StoredFeatures(MultiTAPPlus):
    """Its network, on every user's features as they were computed then."""

    def load(self, data: Dataset, state: State) -> Self:
        weights = {name.removeprefix("network."): t for name, t in state["weights"].items()}
        self.load_weights({"weights": weights}).build(data)
        stored = state["signals"]
        chains = (stored[f"pair/{name}"] for name in _PAIR_FEATURES if f"pair/{name}" in stored)
        factors = ([_matrix(stored, f"factor/{number}") for number in chain] for chain in chains)
        pair = [PairFeature(first, list(map(Product, rest))) for first, *rest in factors]
        self.data, self._features = data, Features(pair, stored["user"], stored["item"])
        return self

    def score_all(self, query: Query) -> Tensor:
        return self._features.scores(self.network, self.data.numbers(query.user_ids))

    def profiles(self, query: Query) -> dict[str, pd.DataFrame]:
        return {}


def _matrix(tensors: Mapping[str, Tensor], name: str) -> Matrix:
    return tensors[name].numpy() if name in tensors else csr_from_tensors(tensors, name)
