"""Our models as `CrossDomainRecommender`s, which take RecBole-CDR's field names and numbers."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from recbole.data.interaction import Interaction
from recbole.utils import InputType
from recbole_cdr.model.crossdomain_recommender import CrossDomainRecommender
from torch import Tensor, nn

from recbole_multitap.evaluation.ranking import Scorer
from recbole_multitap.evaluation.serving import Serving
from recbole_multitap.host.state import restore, snapshot
from recbole_multitap.models.base import Recommender
from recbole_multitap.models.joint import JointModel, triples_of
from recbole_multitap.models.multitap.stages import Stages
from recbole_multitap.models.multitap_plus import model as plus
from recbole_multitap.models.registry import create_model, recommender_class
from recbole_multitap.plugin.config import REGISTERED, CheckedConfig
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


class Wrapper(OwnModel):
    """Any `Recommender` whose `build(data, device)` makes a `module` with all its weights, and
    which `load` can make again from those alone, under "weights"."""

    _model: Any
    _scores: Scorer | None = None

    def _build(self) -> nn.Module:
        self._model = create_model(self._settings)
        self._model.build(self._dataset.data, self.device)
        return self._model.module

    def _pretrain(self, trainer: Trainer) -> None:
        fitted = create_model(self._settings).fit(self._dataset.data, trainer)
        restore(self.core, fitted.state()["weights"])

    def _note_weights(self, *_: Any) -> None:
        super()._note_weights()
        self._scores = None

    def _serving_model(self) -> Recommender:
        """The model with the weights that `core` has now."""
        state = {"weights": snapshot(self.core)}
        return create_model(self._settings).load(self._dataset.data, state)

    def calculate_loss(self, interaction: Any) -> Tensor:
        """Nothing, as for RecBole's traditional models. The model learns from histories, which
        the host's batches lack, and so has done that before any phase begins."""
        return torch.zeros((), device=self.device, requires_grad=True)

    def predict(self, interaction: Any) -> Tensor:
        pairs = self._own(interaction)
        users, rows = pairs["user_id"].unique(return_inverse=True)
        return self._score(users)[rows, pairs["item_id"]]

    def full_sort_predict(self, interaction: Any) -> Tensor:
        return self._score(self._own(interaction)["user_id"]).reshape(-1)

    @torch.no_grad()
    def _score(self, users: Tensor) -> Tensor:
        if self._scores is None:
            self._scores = Serving.of(self._serving_model(), self._dataset.split)
        distinct, rows = users.cpu().unique(return_inverse=True)
        return self._scores(distinct)[rows].to(self.device)


class JointWrapper(Wrapper):
    """A `JointModel`, which the host's own loop can train in phase BOTH."""

    def _pretrain(self, trainer: Trainer) -> None:
        self._model.pretrain(trainer)

    def _serving_model(self) -> Recommender:
        return self._model.serve_module()

    def calculate_loss(self, interaction: Any) -> Tensor:
        self._scores = None
        halves = {role: self._dataset.half(role.upper()) for role in ("source", "target")}
        return self.core.calculate_loss(
            {role: triples_of(half.from_host(interaction)) for role, half in halves.items()}
        )


class MultiTAPPlus(Wrapper):
    def _build(self) -> nn.Module:
        data = self._dataset.data
        self._model = plus.MultiTAPPlus(self._settings).choose_pruning(data).update(data)
        return self._model.network.to(self.device)

    def _pretrain(self, trainer: Trainer) -> None:
        self._model.fit(self._dataset.data, trainer)

    def _serving_model(self) -> Recommender:
        return self._model


def _wrapper_class(model: str) -> type[Wrapper]:
    base = JointWrapper if issubclass(recommender_class(model), JointModel) else Wrapper
    return type(model, (base,), {"__module__": __name__})


# RecBole-CDR looks for a class of the model's name.
globals().update({name: _wrapper_class(name) for name in REGISTERED if name not in globals()})
