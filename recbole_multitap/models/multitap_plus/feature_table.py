"""The features that MultiTAPPlus reads, in the order of its weights."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from dataset_prep.personas.database import CATEGORY_CRITERIA, CRITERIA, ITEM_CRITERIA
from recbole_multitap.data.dataset import Domain
from recbole_multitap.models.multitap_plus.config import Part

# In the units of `Clock`.
HALF_LIVES = (1 / 32, 1 / 8, 1 / 2)
STEADY_HALF_LIVES = (1 / 4, 1)
# How many users a walk passes through.
WALKS = (1, 3)
# The first axes of an SVD tell broad tastes apart, and the later ones niches.
RANKS = (16, 96)
# Of the table. A stored run goes on reading the features that it was trained on.
VERSION = 2


@dataclass(frozen=True)
class Feature:
    """One input of the network.

    Attributes:
        name: Unique among the features of its kind and domain.
        parts: The setting `without` switches it off by any of these.
        compression: For a long-tailed one, what it goes through first.
        domain: The role of the one whose interactions it is computed from.
        deviation: Its standard deviation, once standardised.
        retrieves: Whether few items have it, and those are worth retrieving.
        since: The first `VERSION` that has it.
    """

    name: str
    parts: tuple[Part, ...] = ()
    compression: Literal["log", "sqrt"] | None = None
    domain: str = "target"
    deviation: float = 1.0
    retrieves: bool = False
    since: int = 1

    def is_on(self, without: Collection[str]) -> bool:
        return set(self.parts).isdisjoint(without)


def _levels(criteria: tuple[str, ...]) -> list[Feature]:
    return [Feature(criterion, ("personas",)) for criterion in criteria]


_PAIR = [
    Feature("title_profile", ("text",)),
    Feature("recent_title_profile", ("text", "time")),
    Feature("words", ("text",), "sqrt"),
    Feature("brand", ("text",), "sqrt"),
    Feature("neighbour_votes", ("neighbours",), "log", retrieves=True),
    Feature("recent_neighbour_votes", ("neighbours", "time"), "log", retrieves=True),
    Feature("neighbour_brand_votes", ("neighbours", "text"), "log"),
    Feature("item_votes", ("neighbours",), "log", retrieves=True, since=2),
    Feature("nearest_item", ("neighbours",), since=2),
]
# Through all the domains that are read. They are the target's, as it has them without a source.
_JOINT = [
    *(
        Feature(f"walk_{length}", ("neighbours",), "log", retrieves=True, since=2)
        for length in WALKS
    ),
    *(Feature(f"svd_{rank}", ("neighbours",), since=2) for rank in RANKS),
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
_TRENDS = [Feature(f"trend_{half_life:g}", ("time",)) for half_life in HALF_LIVES]
_DEMAND = ["age_spread", "median_age", "recent_age", *(f"steady_{h:g}" for h in STEADY_HALF_LIVES)]
_BUYERS = ["newcomers", "basket", "buyers_stayed", "buyers_idle", "user_trend", "returning_trend"]
_ITEM = [
    Feature("unsold"),
    Feature("interactions"),
    *_TRENDS,
    *(Feature(name, ("time",)) for name in ("first_age", "last_age")),
    Feature("audience", ("neighbours",)),
    Feature("titled", ("text",)),
    Feature("drift", ("text", "time")),
    _BRAND_TREND,
    Feature("brand_launch", ("text", "time")),
    *_levels(ITEM_CRITERIA),
    *(Feature(name, ("time",), since=2) for name in _DEMAND),
    *(Feature(name, ("time", "neighbours"), since=2) for name in _BUYERS),
]
_TARGET = {"pair": [*_PAIR, *_JOINT, *_levels(CATEGORY_CRITERIA)], "user": _USER, "item": _ITEM}
_SOURCE = {
    "pair": _PAIR,
    "user": _USER,
    "item": [_BRAND_TREND, Feature("audience", ("neighbours",), since=2)],
}
# From a user's own events with the very item: earlier purchases of it, or views.
_OWN_ITEMS = {
    "pair": [
        Feature("had", ("repeats",), retrieves=True),
        *(Feature(name, ("repeats",)) for name in ("times", "had_by_repeat_rate")),
        *(
            Feature(name, ("repeats", "time"))
            for name in ("last_time", "due", "share_of_visits", "visits_without")
        ),
        *(
            Feature(f"times_{life:g}", ("repeats", "time"), "sqrt", retrieves=True)
            for life in HALF_LIVES
        ),
    ],
    "user": [Feature("repeat_share", ("repeats",))],
    "item": [Feature("repeat_rate", ("repeats",)), Feature("interval", ("repeats", "time"))],
}
_VIEWS = _OWN_ITEMS | {"item": _TRENDS}


def feature_table(
    domains: Mapping[str, Domain], version: int = VERSION
) -> dict[str, list[Feature]]:
    """Those of a user and an item together (`pair`), of the `user` alone, and of the `item` alone.

    Args:
        domains: Those that are read, by role, with the target first.
        version: Of the table.
    """
    table: dict[str, list[Feature]] = {kind: [] for kind in _TARGET}
    n_shops = sum(not domain.same_items for domain in domains.values()) - 1
    for role, domain in domains.items():
        deviation = 1.0
        if role == "target":
            groups = [_TARGET, _OWN_ITEMS] if domain.repeats else [_TARGET]
        elif domain.same_items:
            groups = [_SOURCE, _VIEWS]
        else:
            # Together they vary as much as one, or each new source would add to overfitting.
            groups, deviation = [_SOURCE], n_shops**-0.5
        for kind, features in table.items():
            features += (
                replace(feature, domain=role, deviation=deviation)
                for group in groups
                for feature in group[kind]
                if feature.since <= version
            )
    return table
