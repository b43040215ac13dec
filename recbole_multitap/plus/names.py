"""The signals that MultiTAPPlus reads, in the order of its weights.

A name's prefixes, as in `text/time/drift`, are the parts that `without` can switch off.
"""

from dataset_prep.personas.database import CATEGORY_CRITERIA, CRITERIA, ITEM_CRITERIA

# In the units of `History`.
HALF_LIVES = (1 / 32, 1 / 8, 1 / 2)

_EITHER_DOMAIN = (
    *("text/profile", "text/time/profile", "text/words", "text/brand"),
    *("neighbours/items", "neighbours/time/items", "neighbours/text/brands"),
)
_USER = (
    *("absent", "rows", "time/activity", "time/idle", "time/visits", "time/novelty"),
    *("mainstream", "neighbours/audience", *(f"personas/{name}" for name in CRITERIA)),
)
_ITEM = (
    *("new", "rows", *(f"time/trend{n}" for n in range(len(HALF_LIVES)))),
    *("time/first", "time/last", "neighbours/audience", "text/titled"),
    *("text/time/drift", "text/time/brand_trend", "text/time/brand_launch"),
    *(f"personas/{name}" for name in ITEM_CRITERIA),
)
_SOURCE = {"pair": _EITHER_DOMAIN, "user": _USER, "item": ("text/time/brand_trend",)}
_TARGET = {
    "pair": (*_EITHER_DOMAIN, *(f"personas/{name}" for name in CATEGORY_CRITERIA)),
    "user": _USER,
    "item": _ITEM,
}


def signal_names(with_source: bool) -> dict[str, list[str]]:
    """Of a user and an item together (`pair`), of the `user` alone, and of the `item` alone."""
    return {
        kind: [*names, *(f"source/{name}" for name in _SOURCE[kind] if with_source)]
        for kind, names in _TARGET.items()
    }
