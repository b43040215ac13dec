"""RecBole's general models: mending them, and scoring with them."""

from importlib import import_module
from typing import Any, Self
from unittest.mock import patch

import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AbstractRecommender, AutoEncoderMixin
from recbole.model.general_recommender import admmslim, bpr, enmf, ngcf
from torch import Tensor

from recbole_multitap.host.compat import removed_names
from recbole_multitap.runtime.process_group import GROUP

PAIRS_A_PREDICTION = 2**13
# These learn from batches of whole users.
BY_USER = (AutoEncoderMixin, enmf.ENMF)
# Models keep these from their last evaluation, even after other weights are loaded.
_CACHES = ("restore_user_e", "restore_item_e", "i_embedding")


class BPR(bpr.BPR):
    def calculate_loss(self, interaction: Interaction) -> Tensor:
        return GROUP.mean_loss(super().calculate_loss, interaction)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.user_embedding.weight, self.item_embedding.weight


class NGCF(ngcf.NGCF):
    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self._training_dropout = config["message_dropout"]

    def train(self, mode: bool = True) -> Self:
        # RecBole 1.2.0 makes a new dropout layer at each call, which is always in training mode.
        self.message_dropout = self._training_dropout if mode else 0.0
        return super().train(mode)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.forward()


class ADMMSLIM(admmslim.ADMMSLIM):
    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        # It breaks ties by fresh noise, so an export would differ from the lists that were tested.
        with patch.object(admmslim, "add_noise", lambda scores: scores):
            return super().full_sort_predict(interaction)


def general_model(name: str) -> type:
    """RecBole's class `name`, mended where it needs to be."""
    mended = {"ADMMSLIM": ADMMSLIM, "BPR": BPR, "NGCF": NGCF}
    module = f"recbole.model.general_recommender.{name.lower()}"
    return mended.get(name) or getattr(import_module(module), name)


def begin_scoring(module: Any) -> None:
    """Put `module` in evaluation mode, so that it scores with the weights that it has now."""
    module.eval()
    for name in vars(module).keys() & _CACHES:
        setattr(module, name, None)


def ranks_all(module: Any) -> bool:
    """Whether `module` scores all items at once, and not only pair by pair."""
    return type(module).full_sort_predict is not AbstractRecommender.full_sort_predict


@torch.no_grad()
def score_all_items(module: Any, users: Tensor) -> Tensor:
    """The scores [users, items] of `module`, for `users` in its own numbers."""
    users = users.to(module.device)
    with removed_names():
        if ranks_all(module):
            scores = module.full_sort_predict(Interaction({module.USER_ID: users}))
        else:
            pairs = torch.cartesian_prod(users, torch.arange(module.n_items, device=users.device))
            batches = (
                Interaction({module.USER_ID: block[:, 0], module.ITEM_ID: block[:, 1]})
                for block in pairs.split(PAIRS_A_PREDICTION)
            )
            scores = torch.cat([module.predict(batch).view(-1) for batch in batches])
    # A copy, since some models return a view of what they hold.
    return scores.reshape(len(users), -1).to(torch.float32, copy=True)
