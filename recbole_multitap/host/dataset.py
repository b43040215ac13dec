"""A RecBole dataset over interactions that are already read and numbered.

RecBole's own loader misreads some ids and titles, leaves NaN unfilled, and downloads a dataset that
it cannot find, so it never runs.
"""

from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset as RecBoleDataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType

from recbole_multitap.data.dataset import Domain


class DomainDataset(RecBoleDataset):
    """One domain's training interactions.

    Args:
        config: RecBole's.
        domain: The domain.
        users: Our number for each of RecBole's, the padding first. By default, the users who are
            active in the domain, since many models cannot bear one with no interaction.

    Attributes:
        places: RecBole's number for each of our users, or 0.
    """

    def __init__(self, config: Config, domain: Domain, users: np.ndarray | None = None) -> None:
        self.domain = domain
        self.users = np.append(0, np.flatnonzero(domain.active)) if users is None else users
        self._places = torch.zeros(domain.n_users, dtype=torch.long)
        self._places[self.users] = torch.arange(len(self.users))
        self.places = self._places.to(config["device"])
        super().__init__(config)

    def to_host(self, batch: Any) -> dict[str, torch.Tensor]:
        """`batch`, with RecBole's numbers for its users."""
        return {name: batch[name] for name in batch} | {"user_id": self.places[batch["user_id"]]}

    def _load_data(self, token: str, dataset_path: str) -> None:
        found = self.domain.interactions
        fields = {
            self.uid_field: self._places[torch.tensor(found["user"].to_numpy())],
            self.iid_field: torch.tensor(found["item"].to_numpy()),
        }
        for field, values in (
            (self.time_field, found.timestamp),
            (self.config["RATING_FIELD"], found.rating),
        ):
            if values.notna().all():
                fields[field] = torch.tensor(values.to_numpy("f4"))
        for field, values in fields.items():
            kind = FeatureType.FLOAT if values.is_floating_point() else FeatureType.TOKEN
            self.set_field_property(field, kind, FeatureSource.INTERACTION, 1)
        self.inter_feat = Interaction(fields)
        self.user_feat = self.item_feat = None

    def _data_processing(self) -> None:
        self.feat_name_list = ["inter_feat"]
        for field, ids in (
            (self.uid_field, self.domain.users[self.users]),
            (self.iid_field, self.domain.items.index),
        ):
            self.field2id_token[field] = ids.to_numpy(object)
            self.field2token_id[field] = {
                token: number for number, token in enumerate(ids.tolist())
            }
