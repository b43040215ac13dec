"""A `Split` with more in it: for good after an update, or for one request's history."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dataset_prep.additions import Additions, typed
from dataset_prep.config.domain import INTERACTION_COLUMNS, ITEM_COLUMNS
from dataset_prep.split.availability import DATES, is_available
from recbole_multitap.data.dataset import ITEM_FACTS
from recbole_multitap.data.loading import DomainTables, numbered_split
from recbole_multitap.data.lookup import numbers_in
from recbole_multitap.data.split import LOW_RATED, DomainSplit, Split

log = logging.getLogger("multitap")

_ITEM_TYPES = {name: ITEM_COLUMNS[name] for name in (*ITEM_FACTS, *DATES)}


def kept_events(
    events: pd.DataFrame, keys: list[str], min_rating: float | None, repeats: bool
) -> pd.DataFrame:
    """The split's rule for repeats and low ratings, with all that is kept in training.

    Args:
        events: With a `timestamp` and a `rating`, in any order.
        keys: Its columns for the user and the item. The earliest event of each pair stays.
        min_rating: The setting `split.min_rating`.
        repeats: Whether a pair keeps an event for each of its times.
    """
    keys = [*keys, "timestamp"] if repeats else keys
    events = events.sort_values(["timestamp", "rating"], kind="stable").drop_duplicates(keys)
    is_low = events.rating < (-math.inf if min_rating is None else min_rating)
    return events.assign(part=np.where(is_low, LOW_RATED["train"], "train"), hidden=False)


def with_additions(
    split: Split, additions: Mapping[str, Additions], min_rating: float | None, moment: float
) -> Split:
    """All that `split` holds, its held-out parts too, and `additions`, as training data.

    The result depends only on the union of the events, and not on how they arrived.

    Args:
        split: It is left as it is.
        additions: By the name of each domain, with ids spelt as in `split`.
        min_rating: The setting `split.min_rating`.
        moment: The time at which the candidates are available.
    """
    domains = list(split.domains.values())
    events = {half.name: _merged_events(half, additions[half.name], min_rating) for half in domains}
    shared = [split.target, *(source for source in split.sources if source.same_items)]
    tables = [
        _merged(
            half,
            shared if half.same_items or half is split.target else [half],
            events,
            additions,
            moment,
        )
        for half in domains
    ]
    merged = numbered_split(tables, split.synthetic)
    overlapping = np.zeros_like(merged.evaluated)
    overlapping[np.flatnonzero(merged.dataset.overlapping)] = True
    unread = {source.name for source in split.sources} - split.dataset.sources.keys()
    return replace(merged, evaluated=overlapping).without_sources(unread)


def _merged_events(half: DomainSplit, new: Additions, min_rating: float | None) -> pd.DataFrame:
    known = half.interactions
    known = known.assign(user_id=half.users[known["user"]], item_id=half.items.index[known["item"]])
    events = pd.concat([typed(known, INTERACTION_COLUMNS), new.interactions], ignore_index=True)
    events = kept_events(events, ["user_id", "item_id"], min_rating, half.repeats)
    return events.sort_values(["timestamp", "item_id"], kind="stable")


def _merged(
    half: DomainSplit,
    sharing: Sequence[DomainSplit],
    events: Mapping[str, pd.DataFrame],
    additions: Mapping[str, Additions],
    moment: float,
) -> DomainTables:
    """`sharing` are the domains that have the items of `half`, with it among them."""
    had = pd.Index(pd.concat([events[domain.name].item_id for domain in sharing]).unique())
    new = [additions[domain.name] for domain in sharing]
    # The first value of each item and column wins.
    tables = [
        *(found.listed for found in new),
        *(table for domain in sharing for table in (domain.items.iloc[1:], domain.listed)),
        *(found.described[had.get_indexer(found.described.index) >= 0] for found in new),
        pd.DataFrame(index=had),
    ]
    items = pd.concat([_item_facts(table) for table in tables]).groupby(level=0).first()
    # On text in Arrow arrays, `isin` is many times slower.
    is_had = had.get_indexer(items.index) >= 0
    # An item with no date is on offer once it is listed.
    is_out = is_had | items.available_from.isna().to_numpy()
    available, own = is_available(items, is_out, moment), events[half.name]
    return DomainTables(
        half.name,
        own.assign(learnt=own.part == "train", evaluated=False),
        items.assign(available=available, candidate=available),
        items[~available & (pd.Index(own.item_id.unique()).get_indexer(items.index) < 0)],
        half.counts,
        half.day_first,
        half.same_items,
        half.repeats,
    )


def _item_facts(table: pd.DataFrame) -> pd.DataFrame:
    return typed(table, _ITEM_TYPES).set_axis(pd.Index(table.index, dtype="string", name="item_id"))


def with_history(
    split: Split, users: pd.Index, history: Mapping[str, Additions], min_rating: float | None
) -> tuple[Split, np.ndarray]:
    """Just the interactions of `users`, with `history` added. The `dataset` stays as it is.

    Args:
        split: It is left as it is.
        users: The ids of a request. Those that are new and have a history are numbered last.
        history: By the name of each domain, with ids spelt as in `split`.
        min_rating: The setting `split.min_rating`.

    Returns:
        That split, and the numbers of the users whose history holds a known item.
    """
    known = split.target.users
    asked = numbers_in(known, users)
    halves = list(split.domains.values())
    tables = [_of_known_items(half, history[half.name].interactions, users) for half in halves]
    having = pd.unique(np.concatenate([table["user"] for table in tables]))
    visitors = having[asked[having] < 0]
    asked[visitors] = len(known) + np.arange(len(visitors))
    everyone = known.append(users[visitors]) if len(visitors) else known

    def extended(half: DomainSplit, new: dict[str, np.ndarray]) -> DomainSplit:
        own = half.of_users(np.sort(asked[asked >= 0]))
        if len(new["user"]):
            events = pd.DataFrame(new | {"user": asked[new["user"]], "learnt": False})
            is_early = own.part.isin(["train", LOW_RATED["train"]]) & ~own.hidden
            early = pd.concat([own[is_early], events]) if len(own) else events
            early = kept_events(early, ["user", "item"], min_rating, half.repeats)
            both = pd.concat([early, own[~is_early]]) if len(own) else early
            own = both.sort_values("user", kind="stable", ignore_index=True)
        return replace(half, users=everyone, interactions=own)

    return split.with_domains(map(extended, halves, tables)), asked[having]


def _of_known_items(
    half: DomainSplit, events: pd.DataFrame, users: pd.Index
) -> dict[str, np.ndarray]:
    """The columns of the `events` of `users`, where `user` is a place among those."""
    places, items = users.get_indexer(events.user_id), numbers_in(half.items.index, events.item_id)
    is_unknown = (places >= 0) & (items < 0)
    if is_unknown.any():
        log.warning(
            "%d of the history's %d items in %s are unknown to the run, such as '%s', and play no "
            "part. An update adds items.",
            *(is_unknown.sum(), (places >= 0).sum(), half.name, events.item_id[is_unknown].iloc[0]),
        )
    columns = {name: events[name].to_numpy(float) for name in ("timestamp", "rating")}
    columns |= {"user": places, "item": items}
    return {name: values[(places >= 0) & (items > 0)] for name, values in columns.items()}
