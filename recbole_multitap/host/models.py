"""RecBole's general models: finding them, mending them, scoring with them and saving them."""

from importlib import import_module
from typing import Any, Self
from unittest.mock import patch

import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AbstractRecommender
from recbole.model.general_recommender import admmslim, bpr, ngcf
from torch import Tensor, nn

from recbole_multitap.host.compat import removed_names
from recbole_multitap.ranking import Scorer, VectorScorer
from recbole_multitap.team import TEAM

PAIRS_A_PREDICTION = 2**13
# Models keep these from their last evaluation, even after other weights are loaded.
_CACHES = ("restore_user_e", "restore_item_e", "i_embedding")
# What models change in training but leave out of `state_dict`.
_LOOSE_STATE = ("update", "Lt_history", "Lt_count")


class BPR(bpr.BPR):
    steps_touch_every_id = True

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        return TEAM.mean_loss(super().calculate_loss, interaction)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.user_embedding.weight, self.item_embedding.weight


class NGCF(ngcf.NGCF):
    steps_touch_every_id = True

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
    mended = {"ADMMSLIM": ADMMSLIM, "BPR": BPR, "NGCF": NGCF}
    module = f"recbole.model.general_recommender.{name.lower()}"
    return mended.get(name) or getattr(import_module(module), name)


def scorer_of(model: Any) -> Scorer:
    """Put the model in evaluation mode, and score with the weights that it has now."""
    model.eval()
    for name in _CACHES:
        if hasattr(model, name):
            setattr(model, name, None)
    if hasattr(model, "vectors"):
        with torch.no_grad(), removed_names():
            return VectorScorer(*model.vectors())

    if hasattr(model, "score_anyone"):
        return model.score_anyone

    ranks_all = type(model).full_sort_predict is not AbstractRecommender.full_sort_predict

    def score(users: Tensor) -> Tensor:
        users = users.to(model.device)
        with removed_names():
            scores = (
                model.full_sort_predict(Interaction({model.USER_ID: users}))
                if ranks_all
                else _predict_every_pair(model, users)
            )
        # A copy, since some models return a view of what they hold.
        return scores.reshape(len(users), -1).to(torch.float32, copy=True)

    return score


def _predict_every_pair(model: Any, users: Tensor) -> Tensor:
    pairs = torch.cartesian_prod(users, torch.arange(model.n_items, device=users.device))
    return torch.cat(
        [
            model.predict(
                Interaction({model.USER_ID: block[:, 0], model.ITEM_ID: block[:, 1]})
            ).view(-1)
            for block in pairs.split(PAIRS_A_PREDICTION)
        ]
    )


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """A copy of all that training has changed, on the CPU."""
    loose = {
        name: torch.as_tensor(vars(module)[name]) for name in _LOOSE_STATE if name in vars(module)
    }
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in (module.state_dict() | loose).items()
    }


def restore(module: nn.Module, state: dict[str, Tensor]) -> None:
    loose = [name for name in _LOOSE_STATE if name in vars(module)]
    module.load_state_dict({name: tensor for name, tensor in state.items() if name not in loose})
    for name in loose:
        held = vars(module)[name]
        setattr(
            module,
            name,
            state[name].to(held, copy=True) if isinstance(held, Tensor) else state[name].item(),
        )
