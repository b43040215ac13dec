"""Multi-TAP as a RecBole model, with RecBole-CDR's phases."""

import warnings
from typing import Any

import numpy as np
import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch import Tensor

from recbole_multitap.data.dataset import Dataset, Domain, TextFeatures
from recbole_multitap.host.dataset import DomainDataset
from recbole_multitap.models.layers.whitening import whitened_titles
from recbole_multitap.models.multitap.losses import (
    alignment_loss,
    doppelgangers,
    ranking_loss,
    transfer_loss,
)
from recbole_multitap.models.multitap.network import DomainNetwork, FrozenTexts, in_blocks
from recbole_multitap.models.multitap.titles import Titles
from recbole_multitap.runtime.precision import has_bfloat16
from recbole_multitap.runtime.process_group import GROUP
from recbole_multitap.runtime.seeding import seeded
from recbole_multitap.training.batches import DISTINCT_USERS, OVERLAPPING_PLACES, USER_PLACES

# Up to here, the products are too small a part of a step for bfloat16 to save time.
_FEW_USERS = 2000


class MultiTAPModule(GeneralRecommender):
    """Trains and scores the domain of its phase: SOURCE, SOURCE2 and so on, or TARGET.

    Args:
        config: RecBole's, with the values of `MultiTAPConfig`.
        data: The domains, with their personas. Users and items keep its numbers.
    """

    input_type = InputType.PAIRWISE
    overlapping: Tensor

    def __init__(self, config: Any, data: Dataset) -> None:
        # Users who are served but not learnt from are numbered last, and need no id vector.
        users = np.arange(
            1 + max(domain.interactions["user"].max() for domain in data.domains.values())
        )
        super().__init__(config, DomainDataset(config, data.target, users))
        self.register_buffer("overlapping", torch.tensor(data.overlapping), persistent=False)
        self.transfer_weight = config["transfer_weight"]
        self.temperature = config["temperature"]
        self.doppelganger = config["doppelganger"]
        self.transfer = config["transfer"]
        self.exact_users = config["exact_users"]
        is_long = config["bfloat16"] and self.n_users > _FEW_USERS
        self.precision = torch.bfloat16 if is_long and has_bfloat16(self.device) else None
        self.reg_weight = config["reg_weight"]
        self.networks: dict[str, DomainNetwork] = {}
        titles = _titles(data) if config["use_titles"] else {}
        for role, domain in data.domains.items():
            phase = role.upper()
            self.networks[role] = _network(config, domain, titles.get(role), self.n_users, phase)
            self.add_module(role, self.networks[role])
            users = np.flatnonzero(domain.active)
            for name, values in ((f"{role}_users", users), (f"in_{role}", domain.active)):
                self.register_buffer(name, torch.tensor(values), persistent=False)
        self.phase = "TARGET"
        self._source_personas: dict[str, Tensor] = {}

    @property
    def network(self) -> DomainNetwork:
        return self.networks.get(self.phase.lower(), self.networks["target"])

    def set_phase(self, phase: str) -> None:
        self.phase = phase
        self._source_personas = {}

    def calculate_loss(self, interaction: Any) -> Tensor:
        """Eq. 15 in phase SOURCE, and Eq. 16 in phase TARGET.

        Both sums are divided by the number of pairs, which leaves λ its meaning. In a group, each
        process sums its share, and the mean of their losses is the batch's.
        """
        if DISTINCT_USERS in interaction:
            users, places = interaction[DISTINCT_USERS], interaction[USER_PLACES]
            both = interaction[OVERLAPPING_PLACES]
        else:
            users, places = interaction[self.USER_ID].unique(return_inverse=True)
            both = self.overlapping[users].nonzero()[:, 0]
        network, share = self.network, GROUP.share
        triples = torch.stack([places, interaction[self.ITEM_ID], interaction[self.NEG_ITEM_ID]], 1)
        own = network.persona_encoder(users, share, self.precision, triples[:, :2])
        personas = GROUP.assemble(own, len(users))
        loss = ranking_loss(network.margins(network.users(users, personas), triples[share]))
        if network is self.networks["target"] and self.transfer_weight and len(both):
            transfer = self.transfer_loss(users[both], personas.index_select(0, both))
            loss = loss + self.transfer_weight * transfer
        penalty = sum(weights.square().sum() for weights in network.parameters())
        return loss * GROUP.size / len(places) + self.reg_weight * penalty

    def transfer_loss(self, users: Tensor, personas: Tensor) -> Tensor:
        """Eq. 12-13 for distinct overlapping `users` and their target `personas`. With several
        sources it is the mean of their losses, each over the users whom that source has."""
        *sources, _ = self.networks
        if len(sources) == 1:
            return self._transfer_from(sources[0], users, personas)
        total = personas.new_zeros(())
        for role in sources:
            own = self.get_buffer(f"in_{role}")[users].nonzero()[:, 0]
            if len(own):
                total = total + self._transfer_from(role, users[own], personas.index_select(0, own))
        return total / len(sources)

    def _transfer_from(self, role: str, users: Tensor, personas: Tensor) -> Tensor:
        """Eq. 12 attends over every user of the source, which is frozen."""
        network, target_network = self.networks[role], self.networks["target"]
        if role not in self._source_personas:
            encoder = network.eval().persona_encoder
            self._source_personas[role] = in_blocks(encoder, self.n_users, self.device)
        doubles = self._source_personas[role][users]
        if self.transfer != "doppelganger":
            # LightGCN's vectors are frozen, so it is their image in Eq. 14 that can be aligned.
            ids = target_network.user_fusion.behavioural(target_network.user_ids[users])
            sides = {
                "direct_persona": [(personas, doubles)],
                "direct_id": [(ids, network.user_ids[users])],
            }
            sides["direct_both"] = sides["direct_persona"] + sides["direct_id"]
            target, source = (torch.cat(x, 1) for x in zip(*sides[self.transfer], strict=True))
            return alignment_loss(target, source, self.temperature, GROUP.share)
        if self.doppelganger == "all_users":
            keys = self.get_buffer(f"{role}_users")
            if len(keys) > self.exact_users:
                keys = keys[torch.randint(len(keys), (self.exact_users,), device=keys.device)]
            sources = self._source_personas[role].index_select(0, keys)
            own = doppelgangers(personas[GROUP.share], sources, self.precision)
            doubles = GROUP.assemble(own, len(users))
        return transfer_loss(personas, doubles, self.temperature, GROUP.share)

    def vectors(self) -> tuple[Tensor, Tensor]:
        """z_u [users, d] and z_i [items, d]."""
        network = self.network
        return (
            in_blocks(network.users, self.n_users, self.device),
            in_blocks(network.items, len(network.item_ids), self.device),
        )

    def predict(self, interaction: Any) -> Tensor:
        users = self.network.users(interaction[self.USER_ID])
        return (users * self.network.items(interaction[self.ITEM_ID])).sum(1)

    def full_sort_predict(self, interaction: Any) -> Tensor:
        users = self.network.users(interaction[self.USER_ID])
        items = in_blocks(self.network.items, len(self.network.item_ids), self.device)
        return (users @ items.T).view(-1)


def _titles(data: Dataset) -> dict[str, Titles]:
    """By role. All are on the target's axes, so that Eq. 12 starts by comparing like with like."""
    domains = data.select(["target", "source"])
    pairs = zip(domains.items(), whitened_titles(*domains.values()), strict=True)
    return {role: Titles(domain, vectors) for (role, domain), vectors in pairs}


def _network(
    config: Any, domain: Domain, titles: Titles | None, n_users: int, phase: str
) -> DomainNetwork:
    def frozen(features: TextFeatures, known: Tensor) -> FrozenTexts:
        # torch warns of any read-only array, and nothing writes to this one.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            table = torch.from_numpy(features.table)
        return FrozenTexts(table, torch.from_numpy(features.index), known)

    assert domain.personas is not None
    users = domain.personas.users
    if masked := config["masked_criteria"]:
        is_masked = np.isin(domain.personas.criteria, masked)
        users = TextFeatures(users.table, np.where(is_masked, -1, users.index))
    # A seed of its own, so that nothing about one domain shifts the other's first weights.
    with seeded(config["seed"], phase):
        return DomainNetwork(
            frozen(users, torch.from_numpy(np.flatnonzero(domain.active))),
            frozen(domain.personas.items, torch.from_numpy(domain.popularity.nonzero()[0])),
            n_users,
            domain.n_items,
            config["embedding_size"],
            config["ffn_size"],
            config["dropout_prob"],
            config["aggregation"],
            titles,
            config["id_dropout"],
        )
