"""One of our models as a `CrossDomainRecommender`. All of its work is done by `core`."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from recbole.data.interaction import Interaction
from recbole_cdr.model.crossdomain_recommender import CrossDomainRecommender
from torch import Tensor

from recbole_multitap.plugin.config import CheckedConfig
from recbole_multitap.host.cdr.dataset import JointDataset
from recbole_multitap.host.models import restore, snapshot
from recbole_multitap.training.trainer import Stage, Trainer


class _BeforePhases(Trainer):
    """Trains the stages that a phase loop cannot: another model's, or on batches of their own."""

    def fit(self, stage: Stage) -> str:
        is_phase = hasattr(stage.model, "set_phase") and stage.batches is None
        return "" if is_phase else super().fit(stage)


class Adapter(CrossDomainRecommender):
    """Takes RecBole-CDR's field names and joint item numbers."""

    def __init__(self, config: CheckedConfig, dataset: JointDataset) -> None:
        super().__init__(config, dataset)
        self._config, self._dataset = config, dataset
        self.core = config.recipe.build(dataset.pair, config.settings, self.device)
        self.phase = "TARGET"
        self._has_weights = False
        self.core.register_load_state_dict_post_hook(self._note_weights)

    def _note_weights(self, *_: Any) -> None:
        self._has_weights = True

    def set_phase(self, phase: str) -> None:
        """The stock trainer ends by setting OVERLAP, in which the target is still scored."""
        if not self._has_weights:
            self._pretrain()
        self.phase = "SOURCE" if phase == "SOURCE" else "TARGET"
        self.core.set_phase(self.phase)

    def _pretrain(self) -> None:
        """The stock phase loop knows of no other stages, such as LightGCN's, so this runs them."""
        settings = self._config.settings
        with TemporaryDirectory() as scratch:
            trainer = _BeforePhases(
                self.device, Path(scratch), settings.cache_path / "stages", settings.show_progress
            )
            pretrained = self._config.recipe.train(self._dataset.pair, settings, trainer)
        # In place, since the caller's optimizer already holds the parameters.
        restore(self.core, snapshot(pretrained))

    def calculate_loss(self, interaction: Any) -> Tensor:
        return self.core.calculate_loss(self._own(interaction))

    def predict(self, interaction: Any) -> Tensor:
        return self.core.predict(self._own(interaction))

    def full_sort_predict(self, interaction: Any) -> Tensor:
        return self.core.full_sort_predict(self._own(interaction))

    @property
    def vectors(self) -> Callable[[], tuple[Tensor, Tensor]]:
        """A property, so that it is absent where the core has none."""
        return self.core.vectors

    def _own(self, interaction: Any) -> Interaction:
        return Interaction(self._dataset.half(self.phase).from_joint(interaction))
