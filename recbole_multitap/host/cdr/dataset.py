"""RecBole-CDR's dataset over one of ours. Its own loader never runs.

It numbers both domains together. After the padding come the overlapping users, the target's and
the source's; and the target's items, then the source's. No item is in both domains.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from recbole_cdr.data.dataset import CrossDomainDataset, CrossDomainSingleDataset
from torch import Tensor

from recbole_multitap.data.dataset import Dataset, Domain
from recbole_multitap.host.dataset import DomainDataset

FIELDS = {
    "USER_ID_FIELD": "user_id",
    "ITEM_ID_FIELD": "item_id",
    "RATING_FIELD": "rating",
    "TIME_FIELD": "timestamp",
    "LABEL_FIELD": "label",
}


def contract_values(phases: Sequence[tuple[str, int]]) -> dict[str, Any]:
    """What RecBole-CDR's base classes read from a config, for `phases` and their epochs."""
    block = FIELDS | {"NEG_PREFIX": "neg_"}
    return {
        "source_domain": dict(block),
        "target_domain": dict(block),
        "train_epochs": [f"{kind}:{epochs}" for kind, epochs in phases],
        "train_modes": [kind for kind, _ in phases],
        "epoch_num": [epochs for _, epochs in phases],
        "source_split": any(kind == "SOURCE" for kind, _ in phases),
    }


class Half(DomainDataset):
    """One domain of a `JointDataset`. Its items' joint numbers are their own plus `offset`."""

    get_sparse_matrix = CrossDomainSingleDataset.get_sparse_matrix
    get_history_matrix = CrossDomainSingleDataset.get_history_matrix

    def __init__(
        self, config: Any, role: str, domain: Domain, users: np.ndarray, offset: int
    ) -> None:
        self.offset = offset
        self.neg_prefix = config["NEG_PREFIX"]
        self._n_users = 1 + int(domain.active.sum())
        self._our_numbers = torch.tensor(users, device=config["device"])
        # What each field of a single-domain batch is called here.
        self.names = {field: f"{role}_{field}" for field in FIELDS.values()}
        self.names["neg_item_id"] = self.neg_prefix + self.names["item_id"]
        own = copy(config)
        renamed = {key: self.names[field] for key, field in FIELDS.items()}
        own.final_config_dict = config.final_config_dict | renamed | {"dataset": domain.name}
        super().__init__(own, domain, users)

    def _data_processing(self) -> None:
        super()._data_processing()
        items = self.iid_field
        self.inter_feat[items] = self.inter_feat[items] + self.offset
        tokens = self.field2id_token[items]
        self.field2id_token[items] = np.concatenate([tokens[:1].repeat(self.offset), tokens])
        self.field2token_id[items] = {
            token: number and number + self.offset for number, token in enumerate(tokens)
        }

    def num(self, field: str) -> int:
        own = {self.uid_field: self._n_users, self.iid_field: self.domain.n_items}
        return own[field] if field in own else super().num(field)

    def to_host(self, batch: Any) -> dict[str, Tensor]:
        """A single-domain `batch` under this domain's field names and the joint numbers."""
        return {
            joint: self._renumber(own, batch[own], self.places, self.offset)
            for own, joint in self.names.items()
            if own in batch
        }

    def from_host(self, batch: Any) -> dict[str, Tensor]:
        """The inverse of `to_host`."""
        return {
            own: self._renumber(own, batch[joint], self._our_numbers, -self.offset)
            for own, joint in self.names.items()
            if joint in batch
        }

    @staticmethod
    def _renumber(field: str, values: Tensor, users: Tensor, offset: int) -> Tensor:
        if field == "user_id":
            return users[values]
        return values + offset * (values > 0) if field in ("item_id", "neg_item_id") else values


class JointDataset(CrossDomainDataset):
    """Both domains of `data`, as RecBole-CDR's `config` and models expect them."""

    overlap_id_field = "overlap"
    num_overlap_item = 1

    def __init__(self, config: Any, data: Dataset) -> None:
        self.config, self.data = config, data
        source, target = data.source, data.target
        groups = (data.overlapping, target.active & ~source.active, source.active & ~target.active)
        users = np.concatenate([[0], *map(np.flatnonzero, groups)])
        both, self.num_target_only_user, self.num_source_only_user = (int(g.sum()) for g in groups)
        self.num_overlap_user, self.num_total_user = 1 + both, len(users)
        self.num_target_only_item = target.n_items - 1
        self.num_source_only_item = source.n_items - 1
        self.num_total_item = 1 + self.num_target_only_item + self.num_source_only_item
        self.source_domain_dataset = Half(config, "source", source, users, target.n_items - 1)
        self.target_domain_dataset = Half(config, "target", target, users, 0)

    def half(self, phase: str) -> Half:
        """The domain that is scored in `phase`."""
        return self.source_domain_dataset if phase == "SOURCE" else self.target_domain_dataset
