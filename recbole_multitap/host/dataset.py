"""RecBole datasets over rows that are already read and numbered.

RecBole's own loader misreads some ids and titles, leaves NaN unfilled, and downloads a dataset that
it cannot find, so it never runs.
"""

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType

from recbole_multitap.data import Domain, Pair


class DomainDataset(Dataset):
    """The shared users' training rows. No model can see a held-out row through it."""

    def __init__(self, config: Config, domain: Domain) -> None:
        self.domain = domain
        super().__init__(config)

    def _load_data(self, token: str, dataset_path: str) -> None:
        rows = self.domain.shared_rows("train")
        fields = {self.uid_field: rows.user, self.iid_field: rows.item}
        for field, values in (
            (self.time_field, rows.timestamp),
            (self.config["RATING_FIELD"], rows.rating),
        ):
            if values.notna().all():
                fields[field] = values.astype("f4")
        for field, values in fields.items():
            kind = FeatureType.FLOAT if values.dtype.kind == "f" else FeatureType.TOKEN
            self.set_field_property(field, kind, FeatureSource.INTERACTION, 1)
        self.inter_feat = Interaction(
            {field: torch.tensor(values.to_numpy()) for field, values in fields.items()}
        )
        self.user_feat = self.item_feat = None

    def _data_processing(self) -> None:
        self.feat_name_list = ["inter_feat"]
        for field, ids in (
            (self.uid_field, self.domain.users[: self.domain.n_users]),
            (self.iid_field, self.domain.items.index[: self.domain.n_items]),
        ):
            self.field2id_token[field] = ids.to_numpy(object)
            self.field2token_id[field] = {
                token: number for number, token in enumerate(ids.tolist())
            }


class PairDataset:
    """The two attributes by which a RecBole-CDR model finds its domains."""

    def __init__(self, config: Config, pair: Pair) -> None:
        self.source_domain_dataset = DomainDataset(config, pair.source)
        self.target_domain_dataset = DomainDataset(config, pair.target)
