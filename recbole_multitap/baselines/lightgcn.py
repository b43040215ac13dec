"""RecBole's LightGCN with a faster propagation. It also pretrains Multi-TAP's id vectors."""

from typing import Any

import torch
from recbole.model.general_recommender import lightgcn
from torch import Tensor

from recbole_multitap.model.graph import Propagation
from recbole_multitap.recipe import Recipe
from recbole_multitap.team import TEAM


class LightGCN(lightgcn.LightGCN):
    steps_touch_every_id = True

    def get_norm_adj_mat(self) -> Propagation:
        return Propagation(self.interaction_matrix, self.n_layers)

    def forward(self, items: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.norm_adj_matrix(self.user_embedding.weight, self.item_embedding.weight, items)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.forward()

    def calculate_loss(self, interaction: Any) -> Tensor:
        self.restore_user_e = self.restore_item_e = None
        initial_items = self.norm_adj_matrix.pick(
            self.item_embedding.weight, self._items(interaction)
        )
        initial = (self.user_embedding(interaction[self.USER_ID]), *initial_items.chunk(2))
        penalty = self.reg_loss(*initial, require_pow=self.require_pow)
        return TEAM.mean_loss(self._ranking_loss, interaction) + self.reg_weight * penalty

    def _ranking_loss(self, interaction: Any) -> Tensor:
        user_vectors, item_vectors = self.forward(self._items(interaction))
        users = user_vectors.index_select(0, interaction[self.USER_ID])
        return self.mf_loss(*(users * item_vectors.unflatten(0, (2, -1))).sum(-1))

    def _items(self, interaction: Any) -> Tensor:
        return torch.cat([interaction[self.ITEM_ID], interaction[self.NEG_ITEM_ID]])


RECIPE = Recipe(LightGCN, defaults={"n_layers": 3, "reg_weight": 1e-5}, reusable=True)
