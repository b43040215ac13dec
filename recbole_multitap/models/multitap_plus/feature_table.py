"""The features that MultiTAPPlus reads, in the order of its weights."""

from dataclasses import dataclass, replace
from typing import Literal

from dataset_prep.personas.database import CATEGORY_CRITERIA, CRITERIA, ITEM_CRITERIA
from recbole_multitap.config.settings import Role
from recbole_multitap.models.multitap_plus.config import Part

# In the units of `Clock`.
HALF_LIVES = (1 / 32, 1 / 8, 1 / 2)


@dataclass(frozen=True)
class Feature:
    """One input of the network.

    Attributes:
        name: Unique among the features of its kind and domain.
        parts: The setting `without` switches it off by any of these.
        compression: For a long-tailed one, what it goes through first.
        domain: Whose interactions it is computed from.
    """

    name: str
    parts: tuple[Part, ...] = ()
    compression: Literal["log", "sqrt"] | None = None
    domain: Role = "target"


def _levels(criteria: tuple[str, ...]) -> list[Feature]:
    return [Feature(criterion, ("personas",)) for criterion in criteria]


_PAIR = [
    Feature("title_profile", ("text",)),
    Feature("recent_title_profile", ("text", "time")),
    Feature("words", ("text",), "sqrt"),
    Feature("brand", ("text",), "sqrt"),
    Feature("neighbour_votes", ("neighbours",), "log"),
    Feature("recent_neighbour_votes", ("neighbours", "time"), "log"),
    Feature("neighbour_brand_votes", ("neighbours", "text"), "log"),
]
_USER = [
    Feature("absent"),
    Feature("interactions"),
    *(Feature(name, ("time",)) for name in ("activity", "idle", "visits", "novelty")),
    Feature("mainstream"),
    Feature("audience", ("neighbours",)),
    *_levels(CRITERIA),
]
_BRAND_TREND = Feature("brand_trend", ("text", "time"))
_ITEM = [
    Feature("unsold"),
    Feature("interactions"),
    *(Feature(f"trend_{half_life:g}", ("time",)) for half_life in HALF_LIVES),
    *(Feature(name, ("time",)) for name in ("first_age", "last_age")),
    Feature("audience", ("neighbours",)),
    Feature("titled", ("text",)),
    Feature("drift", ("text", "time")),
    _BRAND_TREND,
    Feature("brand_launch", ("text", "time")),
    *_levels(ITEM_CRITERIA),
]
_TARGET = {"pair": [*_PAIR, *_levels(CATEGORY_CRITERIA)], "user": _USER, "item": _ITEM}
_SOURCE = {"pair": _PAIR, "user": _USER, "item": [_BRAND_TREND]}


def feature_table(with_source: bool) -> dict[str, list[Feature]]:
    """Those of a user and an item together (`pair`), of the `user` alone, and of the `item` alone.

    Example:
        >>> [len(features) for features in feature_table(with_source=False).values()]
        [11, 13, 15]
    """
    return {
        kind: [*features, *(replace(f, domain="source") for f in _SOURCE[kind] if with_source)]
        for kind, features in _TARGET.items()
    }
