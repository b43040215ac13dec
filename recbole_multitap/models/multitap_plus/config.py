"""MultiTAPPlus's settings."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, PositiveFloat, PositiveInt

from recbole_multitap.config.settings import Listed, Role
from recbole_multitap.models.config import ModelConfig

Part = Literal["source", "personas", "text", "time", "neighbours", "repeats", "network"]
# The network is the same size on any data, and has settled by then.
MOST_EPOCHS = 6
# One for each member of the ensemble. They nearly tie, so a choice among them would be by chance.
PENALTIES = (0.003, 0.009, 0.027)


def _no_prior(parts: Any) -> Any:
    """Nobody can learn that prior now, so whoever leaves it out has what they ask for."""
    return (
        [part for part in parts if part != "new_item_prior"] if isinstance(parts, list) else parts
    )


class PlusConfig(ModelConfig):
    """What can be set. Nothing is chosen on validation.

    Attributes:
        without: The parts to leave out.
        windows: Whether training cuts all users at one `time`, cuts each user's own history, or
            holds out whole users as `cold` ones. By default, as the split does.
        penalty: One weight decay for all members of the ensemble, in place of `PENALTIES`.
        pruning: Whether features are pruned, so that a list's cost does not grow with the data. By
            default, where the data is large.
        epochs: How many, if fewer than `MOST_EPOCHS`.
    """

    without: Annotated[
        list[Part], BeforeValidator(_no_prior), Listed, AfterValidator(lambda p: sorted(set(p)))
    ] = []
    windows: Literal["time", "per_user", "cold"] | None = None
    penalty: PositiveFloat | None = None
    pruning: bool | None = None
    epochs: Annotated[PositiveInt, AfterValidator(lambda n: min(n, MOST_EPOCHS))] = MOST_EPOCHS

    space = {"penalty": {"low": 1e-3, "high": 0.1, "log": True}}

    @property
    def roles(self) -> tuple[Role, ...]:
        """The domains that it reads."""
        return ("target",) if "source" in self.without else ("target", "source")

    @property
    def reads_titles(self) -> tuple[Role, ...]:
        return self.roles

    def search_space(self) -> Mapping[str, Any]:
        parts: tuple[list[str], ...] = ([], ["source"], ["personas"], ["neighbours"])
        return {**self.space, "without": [sorted({*self.without, *more}) for more in parts]}

    def without_source(self) -> dict[str, Any]:
        return {} if "source" in self.without else {"without": [*self.without, "source"]}
