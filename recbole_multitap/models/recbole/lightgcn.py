"""RecBole's LightGCN with a faster propagation. It also pretrains Multi-TAP's id vectors."""

from typing import Any

import torch
from recbole.model.general_recommender import lightgcn
from torch import Tensor

from recbole_multitap.models.layers.pairwise import margins
from recbole_multitap.models.layers.propagation import Propagation
from recbole_multitap.runtime.process_group import GROUP


class LightGCN(lightgcn.LightGCN):
    """He et al., "LightGCN", SIGIR 2020, with the gradients of RecBole's class."""

    def get_norm_adj_mat(self) -> Propagation:
        return Propagation(self.interaction_matrix, self.n_layers)

    def forward(self) -> tuple[Tensor, Tensor]:
        return self._propagate(torch.arange(self.n_items, device=self.device))[:2]

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.forward()

    def calculate_loss(self, interaction: Any) -> Tensor:
        self.restore_user_e = self.restore_item_e = None
        chosen = torch.cat([interaction[self.ITEM_ID], interaction[self.NEG_ITEM_ID]])
        if chosen.is_cpu:
            chosen, places = chosen.unique(return_inverse=True)
        else:
            # A GPU would have to stop and tell the number of distinct items.
            places = torch.arange(len(chosen), device=self.device)
        triples = torch.stack([interaction[self.USER_ID], *places.chunk(2)], 1)
        users, items, first_items = self._propagate(chosen)
        loss = GROUP.mean_loss(lambda rows: self.mf_loss(margins(users, items, rows), 0), triples)
        return loss + self.reg_weight * self._penalty(first_items, triples)

    def _propagate(self, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.norm_adj_matrix(self.user_embedding.weight, self.item_embedding.weight, chosen)

    def _penalty(self, items: Tensor, triples: Tensor) -> Tensor:
        """RecBole's `EmbLoss`, which would gather every vector and make a GPU wait."""
        of_users, of_items = (v.square().sum(1) for v in (self.user_embedding.weight, items))
        sums = torch.cat([of_users[triples[:, :1]], of_items[triples[:, 1:]]], 1).sum(0)
        return (sums / 2 if self.require_pow else sums.sqrt()).sum() / len(triples)
