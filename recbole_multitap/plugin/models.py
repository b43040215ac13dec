"""Our models as `CrossDomainRecommender`s, which take RecBole-CDR's field names and numbers."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from recbole.data.interaction import Interaction
from recbole.utils import InputType
from recbole_cdr.model.crossdomain_recommender import CrossDomainRecommender
from torch import Tensor, nn

from recbole_multitap.models.multitap.stages import Stages
from recbole_multitap.models.multitap_plus import model as plus
from recbole_multitap.plugin.config import CheckedConfig
from recbole_multitap.plugin.loaders import SplitDataset
from recbole_multitap.training.trainer import Trainer


class OwnModel(CrossDomainRecommender):
    """`core` holds all its weights."""

    input_type = InputType.PAIRWISE

    def __init__(self, config: CheckedConfig, dataset: SplitDataset) -> None:
        super().__init__(config, dataset)
        self._settings, self._dataset = config.settings, dataset
        self.core: Any = self._build()
        self.phase = "TARGET"
        self._has_weights = False
        self.core.register_load_state_dict_post_hook(self._note_weights)

    def _build(self) -> nn.Module:
        raise NotImplementedError

    def _pretrain(self, trainer: Trainer) -> None:
        raise NotImplementedError

    def _note_weights(self, *_: Any) -> None:
        self._has_weights = True

    def set_phase(self, phase: str) -> None:
        """The first call trains the stages that the stock loop does not know. That loop ends by
        setting OVERLAP, in which the target is still scored."""
        if not self._has_weights:
            settings, self._has_weights = self._settings, True
            with TemporaryDirectory() as scratch:
                folders = Path(scratch), settings.cache_path / "stages"
                split, progress = self._dataset.split, settings.show_progress
                self._pretrain(Trainer(split, settings, self.device, *folders, progress))
        self.phase = "SOURCE" if phase == "SOURCE" else "TARGET"

    def _own(self, interaction: Any) -> Interaction:
        return Interaction(self._dataset.half(self.phase).from_host(interaction))


class MultiTAP(OwnModel):
    def _build(self) -> nn.Module:
        self._stages = Stages(self._settings, self._dataset.data, self.device)
        return self._stages.module

    def _pretrain(self, trainer: Trainer) -> None:
        self._stages.pretrain(trainer)

    def set_phase(self, phase: str) -> None:
        super().set_phase(phase)
        self.core.set_phase(self.phase)

    def calculate_loss(self, interaction: Any) -> Tensor:
        return self.core.calculate_loss(self._own(interaction))

    def predict(self, interaction: Any) -> Tensor:
        return self.core.predict(self._own(interaction))

    def full_sort_predict(self, interaction: Any) -> Tensor:
        return self.core.full_sort_predict(self._own(interaction))


class MultiTAPPlus(OwnModel):
    def _build(self) -> nn.Module:
        self._model = plus.MultiTAPPlus(self._settings).update(self._dataset.data)
        return self._model.network.to(self.device)

    def _pretrain(self, trainer: Trainer) -> None:
        self._model.fit(self._dataset.data, trainer)

    def calculate_loss(self, interaction: Any) -> Tensor:
        """Nothing, as for RecBole's traditional models. A training interaction is among its own
        user's features, so the model learns from rolling cutoffs, before any phase begins."""
        return torch.zeros((), device=self.device, requires_grad=True)

    def predict(self, interaction: Any) -> Tensor:
        pairs = self._own(interaction)
        users, rows = pairs["user_id"].unique(return_inverse=True)
        return self._score(users)[rows, pairs["item_id"]]

    def full_sort_predict(self, interaction: Any) -> Tensor:
        return self._score(self._own(interaction)["user_id"]).reshape(-1)

    def _score(self, users: Tensor) -> Tensor:
        return self._model.score(self._dataset.split.query(users.cpu().numpy()))
