"""The base of each model's settings. Nothing heavy is imported, so a typo is answered at once."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from dataset_prep.config.preparation import PrepSettings
from dataset_prep.config.section import Section
from recbole_multitap.config.loop import LoopSettings
from recbole_multitap.config.settings import Role

NEGATIVES_SPACE = {"train_neg_sample_args.sample_num": [1, 3, 5]}


class ModelConfig(Section):
    """A model's own settings, as fields with their defaults, and what it needs of a run.

    Attributes:
        space: What `tune` searches: for each setting a list, or a range with `low` and `high`.
        grid: The values that the model itself tries on validation, for each setting left unset.
        seeded: Whether it draws anything at random, beyond the order of ties.
        reads_personas: Whether its domains need `personas`.
        one_source: Whether it is built for exactly one source, and so refuses several.
    """

    space: ClassVar[Mapping[str, Any]] = {}
    grid: ClassVar[Mapping[str, Sequence[Any]]] = {}
    seeded: ClassVar[bool] = True
    reads_personas: ClassVar[bool] = False
    one_source: ClassVar[bool] = False

    @property
    def reads_titles(self) -> tuple[Role, ...]:
        """The domains that need `titles`."""
        return ()

    @classmethod
    def defaults_for(cls, settings: PrepSettings) -> dict[str, Any]:
        """Where the data's `settings` call for other defaults than the fields'."""
        return {}

    def search_space(self) -> Mapping[str, Any]:
        """`space`, where it depends on these settings."""
        return self.space

    def without_source(self) -> dict[str, Any]:
        """The changes that cut the model off from the source. Empty if there are none to make."""
        return {}

    def check(self, settings: PrepSettings) -> None:
        """Raise `InputError` if these settings do not suit the data's `settings`."""

    def options(self) -> dict[str, Any]:
        """The values, as `TrainingSettings.options` holds them."""
        return self.model_dump(mode="json", exclude_none=True)


class GradientConfig(ModelConfig, LoopSettings):
    """For a model that the training loop trains."""

    space: ClassVar[Mapping[str, Any]] = {
        "learning_rate": {"low": 3e-4, "high": 2e-2, "log": True},
        "weight_decay": [0, 1e-7, 1e-6, 1e-5],
        **NEGATIVES_SPACE,
    }
