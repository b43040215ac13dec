"""RecBole-CDR's dataset over a pair that is already split and numbered. Its own loader never runs.

It numbers both domains' items together: the padding, the target's, then the source's. Every user
is in both domains, and no item is.
"""

from copy import copy
from typing import Any

import numpy as np
from recbole_cdr.data.dataset import CrossDomainDataset, CrossDomainSingleDataset

from recbole_multitap.data import Domain, Pair
from recbole_multitap.host.dataset import DomainDataset

FIELDS = {
    "USER_ID_FIELD": "user_id",
    "ITEM_ID_FIELD": "item_id",
    "RATING_FIELD": "rating",
    "TIME_FIELD": "timestamp",
    "LABEL_FIELD": "label",
}


class Half(DomainDataset):
    """One domain's training rows. Its items' joint numbers are their own plus `offset`."""

    get_sparse_matrix = CrossDomainSingleDataset.get_sparse_matrix
    get_history_matrix = CrossDomainSingleDataset.get_history_matrix

    def __init__(self, config: Any, role: str, domain: Domain, offset: int) -> None:
        self.offset = offset
        self.neg_prefix = config["NEG_PREFIX"]
        # What each field of a single-domain batch is called here.
        self.names = {field: f"{role}_{field}" for field in FIELDS.values()}
        self.names["neg_item_id"] = self.neg_prefix + self.names["item_id"]
        own = copy(config)
        renamed = {key: self.names[field] for key, field in FIELDS.items()}
        own.final_config_dict = config.final_config_dict | renamed | {"dataset": domain.name}
        super().__init__(own, domain)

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
        return self.domain.n_items if field == self.iid_field else super().num(field)

    def to_joint(self, batch: Any) -> dict[str, Any]:
        """A single-domain batch under this domain's field names and joint item numbers."""
        return {
            joint: self._shift(own, batch[own], 1)
            for own, joint in self.names.items()
            if own in batch
        }

    def from_joint(self, batch: Any) -> dict[str, Any]:
        return {
            own: self._shift(own, batch[joint], -1)
            for own, joint in self.names.items()
            if joint in batch
        }

    def _shift(self, field: str, values: Any, direction: int) -> Any:
        if not field.endswith("item_id"):
            return values
        return values + direction * self.offset * (values > 0)


class JointDataset(CrossDomainDataset):
    overlap_id_field = "overlap"
    num_overlap_item = 1
    num_source_only_user = num_target_only_user = 0

    def __init__(self, config: Any, pair: Pair) -> None:
        self.config, self.pair = config, pair
        self.num_total_user = self.num_overlap_user = pair.target.n_users
        self.num_target_only_item = pair.target.n_items - 1
        self.num_source_only_item = pair.source.n_items - 1
        self.num_total_item = 1 + self.num_target_only_item + self.num_source_only_item
        self.source_domain_dataset = Half(config, "source", pair.source, self.num_target_only_item)
        self.target_domain_dataset = Half(config, "target", pair.target, 0)

    def half(self, phase: str) -> Half:
        """The domain that is scored in `phase`."""
        return self.source_domain_dataset if phase == "SOURCE" else self.target_domain_dataset
