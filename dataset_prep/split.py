"""The evaluation protocol: which rows train, which validate and which test."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dataset_prep.errors import InputError
from dataset_prep.folder import PARTS
from dataset_prep.sources.raw import RawDomain
from dataset_prep.split_settings import SplitSettings
from dataset_prep.storage import fingerprint


@dataclass(frozen=True)
class SplitDomain:
    """`rows` are the protocol's. `other_rows` are the other users', who are served but not
    trained on; those marked `hidden` reach no feature. Both have a `part` column."""

    rows: pd.DataFrame
    other_rows: pd.DataFrame
    items: pd.DataFrame
    dropped: dict[str, int]


def split_pair(
    source: RawDomain, target: RawDomain, settings: SplitSettings, *, train_on_all: bool = False
) -> tuple[SplitDomain, SplitDomain]:
    source_rows, target_rows = (
        _assign_parts(_earliest_events(raw.rows), settings, train_on_all)
        for raw in (source, target)
    )
    users = _training_users(source_rows).intersection(_training_users(target_rows))
    if users.empty:
        raise InputError(_why_no_users(source, target, settings))
    hidden = sample_ids(
        users, 0 if train_on_all else round(len(users) * settings.hidden_users), settings.seed
    )
    users = users.difference(hidden)
    if users.empty:
        raise InputError("split.hidden_users hides every shared user. Lower it.")
    return (
        _keep(source, source_rows, users, served=hidden, hidden=hidden[:0], settings=settings),
        _keep(target, target_rows, users, served=hidden, hidden=hidden, settings=settings),
    )


def sample_ids(ids: pd.Index, count: int, seed: int) -> pd.Index:
    """A seeded sample that depends on the ids alone, not on their order."""
    if count == 0:
        return ids[:0]
    lots = pd.util.hash_array(ids.to_numpy(object), hash_key=fingerprint(seed)[:16])
    return ids[np.argsort(lots)[:count]]


def count_parts(rows: pd.DataFrame) -> dict[str, int]:
    parts = {part: int((rows.part == part).sum()) for part in PARTS}
    return {"users": rows.user_id.nunique(), "items": rows.item_id.nunique(), **parts}


def _earliest_events(rows: pd.DataFrame) -> pd.DataFrame:
    # The rating settles ties, so that the order of the input never matters.
    ordered = rows.sort_values(["user_id", "timestamp", "item_id", "rating"])
    return ordered.drop_duplicates(["user_id", "item_id"], ignore_index=True)


def _assign_parts(rows: pd.DataFrame, settings: SplitSettings, train_on_all: bool) -> pd.DataFrame:
    if train_on_all:
        return rows.assign(part="train")
    by_user = rows.groupby("user_id", sort=False)
    position, total = by_user.cumcount(), by_user.item_id.transform("size")
    if settings.method == "cutoff":
        assert settings.cutoff is not None
        is_early = rows.timestamp < settings.cutoff.timestamp()
        training = is_early.groupby(rows.user_id, sort=False).transform("sum")
    else:
        # At least two rows are held out, or short histories would never reach validation.
        held_out = (total * settings.holdout).round().clip(lower=2)
        training = (total - held_out).clip(lower=1)
    valid_ends = training + (total - training) // 2
    part = np.select([position < training, position < valid_ends], ["train", "valid"], "test")
    return rows.assign(part=part)


def _training_users(rows: pd.DataFrame) -> pd.Index:
    return pd.Index(rows.user_id[rows.part == "train"].unique())


def _keep(
    raw: RawDomain,
    rows: pd.DataFrame,
    users: pd.Index,
    served: pd.Index,
    hidden: pd.Index,
    settings: SplitSettings,
) -> SplitDomain:
    rows = rows.assign(hidden=rows.user_id.isin(hidden))
    is_shared = rows.user_id.isin(users)
    is_kept = is_shared | rows.user_id.isin(served) | settings.other_users
    dropped = raw.dropped | {
        "repeats of a user's earlier event with the item": len(raw.rows) - len(rows),
        "users without training rows in both domains": int(
            (~is_shared & ~rows.user_id.isin(served)).sum()
        ),
        "hidden users": int(rows.user_id.isin(served).sum()),
    }
    ratings = rows[(rows.part == "train") & ~rows.hidden].groupby("item_id").rating
    items = (
        raw.items.set_index("item_id")
        .reindex(pd.Index(rows.item_id[is_kept].unique(), name="item_id").sort_values())
        # Rounding lets equal means tie, whatever order they were summed in.
        .assign(train_rating=ratings.mean().round(9), train_count=ratings.size())
        .reset_index()
    )
    return SplitDomain(
        rows[is_shared].drop(columns="hidden"), rows[is_kept & ~is_shared], items, dropped
    )


def _why_no_users(source: RawDomain, target: RawDomain, settings: SplitSettings) -> str:
    if not source.rows.user_id.isin(target.rows.user_id).any():
        return (
            f"{source.name} and {target.name} share no user_id (they have ids such as "
            f"'{source.rows.user_id.iloc[0]}' and '{target.rows.user_id.iloc[0]}'). "
            "Give each person the same id in both."
        )
    spans = " and ".join(f"{raw.name} runs {time_span(raw.rows)}" for raw in (source, target))
    return (
        f"No user has rows in both domains before {settings.cutoff:%Y-%m-%d}: {spans}. "
        "Choose a later split.cutoff, or set split.method to per_user."
    )


def time_span(rows: pd.DataFrame) -> str:
    first, last = (
        np.datetime64(int(t), "s").astype("M8[D]") for t in rows.timestamp.agg(["min", "max"])
    )
    return f"from {first} to {last}"
