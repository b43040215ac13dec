"""The evaluation protocol: which interactions train, which validate and which test.

DuckDB does whatever touches every event, on disk if need be. Only the kept users reach pandas.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from dataset_prep.config.domain import INTERACTION_COLUMNS
from dataset_prep.config.preparation import roles
from dataset_prep.config.split import SplitSettings
from dataset_prep.errors import InputError
from dataset_prep.sources.engine import fetch, first_row
from dataset_prep.sources.raw import RawDomain
from dataset_prep.split import accounts, filters, given
from dataset_prep.split import items as item_rules
from dataset_prep.split.seeding import seeded_hash
from dataset_prep.store.folder import PARTS

MOST_KEPT_ROWS = 20_000_000
# Less from a domain that lies on disk, so that its preparation stays within 4 GB.
MOST_ROWS_FROM_DISK = 2_000_000
MOST_OTHER_USERS = 10_000
# The `part` of an event below `split.min_rating`, in the training period and after it.
LOW_RATED_EARLY, LOW_RATED_LATE = "low_rated_early", "low_rated_late"


@dataclass(frozen=True)
class SplitDomain:
    """One domain, split.

    Attributes:
        interactions: Those that models learn from, and the evaluated overlapping users' held-out
            ones. Each has its `part`.
        other_interactions: All others that are kept. Those marked `hidden` reach no feature.
            The low-rated ones serve only to keep their items out of their users' lists.
        items: With `available` for those on offer when training ends, and `candidate` for those
            that are ranked. The two differ only under the paper's protocol.
        listed: The item table's rows that `items` lacks or may hold without their dates. An
            update needs them.
        counts: The evaluated overlapping users, with their items and interactions.
        span: The dates of the whole domain, in words.
        dropped: How many rows of the input were left out, by reason.
        notices: What the user should know of how the input was read.
        day_first: As in `RawDomain`.
    """

    interactions: pd.DataFrame
    other_interactions: pd.DataFrame
    items: pd.DataFrame
    listed: pd.DataFrame
    counts: dict[str, int]
    span: str
    dropped: dict[str, int]
    notices: Sequence[str]
    day_first: bool | None


def split_domains(
    database: DuckDBPyConnection,
    found: Sequence[RawDomain],
    settings: SplitSettings,
    *,
    train_on_all: bool = False,
) -> list[SplitDomain]:
    """Split the domains.

    Args:
        database: The one that the domains' relations belong to.
        found: The sources, and then the target.
        settings: The protocol, the method and the filters.
        train_on_all: Hold nothing out, for a refit.
    """
    if settings.until:
        found = [raw.before(settings.until.timestamp()) for raw in found]
    domains = {
        role: filters.k_core(database, role, raw, _liked(settings))
        for role, raw in zip(roles(len(found)), found, strict=True)
    }
    # The target first, since a source with its items may be divided where it is.
    for role, raw in reversed(domains.items()):
        _create_events(database, role, raw, settings)
    for role, raw in domains.items():
        if (cutoff := _cutoff(raw, settings)) is not None:
            accounts.check_times_meet_cutoff(database, role, raw, cutoff)
    filters.unlink_users(database, domains, settings)
    item_rules.create_views(database, domains)
    is_cold = "part" in domains["target"].rows.columns and given.tests_cold_users(database)
    for role, raw in domains.items():
        if raw.lacks_validation and not train_on_all:
            given.carve_validation(database, role, settings, is_cold and role == "target")
    if settings.min_rating is not None and not any(
        raw.rows.filter("rating IS NOT NULL").limit(1).fetchall() for raw in found
    ):
        raise InputError("No domain has ratings. Add them, or remove split.min_rating.")
    _create_users(database, domains, settings, train_on_all, is_cold)
    return [_keep(database, role, domains, settings, train_on_all) for role in domains]


def count_parts(rows: pd.DataFrame) -> dict[str, int]:
    """The users and items of some interactions, and how many are in each part."""
    parts = {part: int((rows.part == part).sum()) for part in PARTS}
    return {"users": rows.user_id.nunique(), "items": rows.item_id.nunique(), **parts}


def _cutoff(raw: RawDomain, settings: SplitSettings) -> float | None:
    """The global time that divides a domain, if one does."""
    if settings.method != "cutoff" or settings.cutoff is None or "part" in raw.rows.columns:
        return None
    return settings.cutoff.timestamp()


def _order(settings: SplitSettings) -> str:
    """SQL for the order in which a user's interactions go to training, validation and test."""
    # Not by item id, which often grows with an item's age.
    shuffled = seeded_hash(settings, "user_id", "item_id")
    return shuffled if settings.method == "random" else f"timestamp NULLS FIRST, {shuffled}"


def _liked(settings: SplitSettings) -> str:
    """SQL for the events that pass the rating filter."""
    least = settings.min_rating
    return "true" if least is None else f"coalesce(rating >= {least}, true)"


def _create_events(
    database: DuckDBPyConnection, role: str, raw: RawDomain, settings: SplitSettings
) -> None:
    """The table ROLE_events has each user's earliest event with each item, or where repeats are
    kept, one for each time. `early` marks those of the training period, and `liked` those that
    pass the rating filter."""
    raw.rows.create_view(f"{role}_raw")
    raw.items.create_view(f"{role}_items")
    is_presplit = "part" in raw.rows.columns
    if is_presplit:
        early = "part = 0"
    elif (cutoff := _cutoff(raw, settings)) is not None:
        early = f"timestamp < {cutoff}"
    elif raw.same_items:
        # A view of a held-out purchase would give it away.
        early = """NOT EXISTS (
            FROM target_events AS later WHERE later.user_id = event.user_id AND NOT later.early
        ) OR coalesce(timestamp <= (
            SELECT max(own.timestamp) FILTER (own.early) FROM target_events AS own
            WHERE own.user_id = event.user_id
        ) AND timestamp < (
            SELECT min(own.timestamp) FILTER (NOT own.early) FROM target_events AS own
            WHERE own.user_id = event.user_id
        ), false)"""
    else:
        total = "count(*) FILTER (liked) OVER (PARTITION BY user_id)"
        # At least two rows are held out, or short histories would never reach validation.
        held_out = f"greatest(round_even({total} * {settings.holdout}::DOUBLE, 0), 2)"
        held_out = "2" if settings.method == "leave_one_out" else held_out
        early = f"""count(*) FILTER (liked) OVER (
            PARTITION BY user_id ORDER BY {_order(settings)}
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) < greatest({total} - {held_out}, 1)"""
    keys = "user_id, item_id"
    if raw.repeats:
        keys += ", timestamp, if(timestamp IS NULL, part, 0)" if is_presplit else ", timestamp"
    # The rating settles ties, so that the order of the input never matters. DuckDB would turn
    # row_number() into an aggregate that cannot spill to disk, hence lag().
    database.execute(f"""
        CREATE TABLE {role}_events AS SELECT *, {early} AS early FROM (
            SELECT *, {_liked(settings)} AS liked FROM {role}_raw
            QUALIFY lag(true) OVER (
                PARTITION BY {keys}
                ORDER BY {"part, " if is_presplit else ""} timestamp, rating
            ) IS NULL
        ) AS event
    """)


def _create_users(
    database: DuckDBPyConnection,
    domains: Mapping[str, RawDomain],
    settings: SplitSettings,
    train_on_all: bool,
    is_cold: bool,
) -> None:
    """The table `passing` has the users who pass the filters in the target and in some source,
    and `users` the sample of them, with who is `hidden`. Where the test `is_cold`, its users are
    new to the target, so a source is enough."""
    # With no filter to honour, a refit also takes those who came to overlap after the cutoff.
    before = 0 if train_on_all and not settings.filters_users else settings.min_rows_before
    passing = {
        role: f"""SELECT user_id FROM {role}_events WHERE liked GROUP BY user_id
        HAVING count(*) FILTER (early) >= {before}
            AND count(*) FILTER (NOT early) >= {settings.min_rows_after}"""
        for role in domains
    }
    in_target = passing.pop("target")
    for role, in_source in passing.items():
        if not first_row(database, f"SELECT EXISTS (({in_source}) INTERSECT ({in_target}))")[0]:
            pair = {role: domains[role], "target": domains["target"]}
            raise InputError(accounts.why_no_users(database, pair, settings))
    in_any = " UNION ".join(passing.values())
    in_both = in_any if is_cold else f"({in_any}) INTERSECT ({in_target})"
    database.execute(f"CREATE TABLE passing AS {in_both}")
    (count,) = first_row(database, "SELECT count(*) FROM passing")
    count = min(count, settings.sample_users or count)
    hidden = 0 if train_on_all else round(count * settings.hidden_users)
    if hidden == count:
        raise InputError("split.hidden_users hides every overlapping user. Lower it.")
    database.execute(f"""
        CREATE TABLE users AS SELECT user_id, place <= {hidden} AS hidden FROM (
            SELECT user_id,
                row_number() OVER (ORDER BY {seeded_hash(settings, "user_id")}) AS place
            FROM passing
        ) WHERE place <= {count}
    """)


def _keep(
    database: DuckDBPyConnection,
    role: str,
    domains: Mapping[str, RawDomain],
    settings: SplitSettings,
    train_on_all: bool,
) -> SplitDomain:
    raw = domains[role]
    # Amazon's files can hold more users than fit in memory.
    caps_others = raw.on_disk and (settings.protocol == "paper" or bool(settings.sample_users))
    is_kept = _kept_users(role, settings, caps_others)
    rows = _kept_interactions(database, role, raw, settings, is_kept)
    rows["part"] = "train" if train_on_all else _parts(rows)
    is_hidden = rows.hidden.fillna(False).astype(bool)
    is_evaluated = rows.hidden.notna() & ~is_hidden
    if role != "target":
        # Some overlap by another source alone.
        is_evaluated &= (rows.part == "train").groupby(rows.user_id).transform("any")
    is_hidden &= role == "target"
    rows = rows[[*INTERACTION_COLUMNS, "part"]]
    is_main = is_evaluated
    if settings.protocol == "realistic":
        is_main = is_evaluated | ((rows.part == "train") & ~is_hidden)
    has_everyone = not raw.on_disk or (settings.other_users and not caps_others)
    offered = item_rules.offered_unsold(database, role, domains, is_cut_short=bool(settings.until))
    items = _kept_items(
        database, role, raw, settings, train_on_all, has_everyone, offered, rows[is_main]
    )
    others = rows.assign(hidden=is_hidden)[~is_main]
    if settings.min_rating is not None:
        others = pd.concat([others, _low_rated(database, role, is_kept, train_on_all)])
    return SplitDomain(
        rows[is_main],
        others,
        items[items.candidate | items.item_id.isin(rows.item_id.unique())],
        item_rules.fetch_listed(database, role, None if raw.on_disk else offered),
        count_parts(rows[is_evaluated]),
        accounts.time_span(database, role),
        raw.dropped | accounts.count_dropped(database, role, raw, settings),
        [*raw.notices, *accounts.repeats_notices(database, role, raw, settings)],
        raw.day_first,
    )


def _kept_users(role: str, settings: SplitSettings, caps_others: bool) -> str:
    """SQL that is true of the evaluated users and of the other users, whose `hidden` is null."""
    if not (settings.other_users and caps_others):
        return f"(hidden IS NOT NULL OR {settings.other_users})"
    return f"""(hidden IS NOT NULL OR user_id IN (
        SELECT user_id FROM (
            SELECT DISTINCT user_id FROM {role}_events ANTI JOIN users USING (user_id)
            WHERE liked AND early
        ) ORDER BY {seeded_hash(settings, "user_id")} LIMIT {MOST_OTHER_USERS}
    ))"""


def _kept_interactions(
    database: DuckDBPyConnection, role: str, raw: RawDomain, settings: SplitSettings, is_kept: str
) -> pd.DataFrame:
    database.execute(f"""
        CREATE OR REPLACE TABLE kept AS SELECT * FROM {role}_events LEFT JOIN users USING (user_id)
        WHERE liked AND {is_kept}
    """)
    (count,) = first_row(database, "SELECT count(*) FROM kept")
    limit = MOST_ROWS_FROM_DISK if raw.on_disk else MOST_KEPT_ROWS
    if count > limit:
        too = ", with split.other_users=false" if settings.other_users else ""
        raise InputError(
            f"The split would keep {count:,} interactions of {raw.name}, and the limit is "
            f"{limit:,}. Set split.sample_users or raise split.min_rows_before{too}."
        )
    return fetch(database, f"FROM kept ORDER BY user_id, {_order(settings)}", INTERACTION_COLUMNS)


def _low_rated(
    database: DuckDBPyConnection, role: str, is_kept: str, train_on_all: bool
) -> pd.DataFrame:
    query = f"""
        SELECT {", ".join(INTERACTION_COLUMNS)},
            if(early OR {train_on_all}, '{LOW_RATED_EARLY}', '{LOW_RATED_LATE}') AS part,
            coalesce(hidden, false) AND {role == "target"} AS hidden
        FROM {role}_events LEFT JOIN users USING (user_id) WHERE NOT liked AND {is_kept}
        ORDER BY user_id, timestamp, item_id
    """
    return fetch(database, query, INTERACTION_COLUMNS)


def _parts(rows: pd.DataFrame) -> np.ndarray:
    """The first half of a user's later interactions, rounded down, validates and the rest tests."""
    if "part" in rows:
        return np.array(PARTS)[rows.part]
    later = (~rows.early).groupby(rows.user_id, sort=False)
    is_valid = later.cumsum() <= later.transform("sum") // 2
    return np.select([rows.early, is_valid], ["train", "valid"], "test")


def _kept_items(
    database: DuckDBPyConnection,
    role: str,
    raw: RawDomain,
    settings: SplitSettings,
    train_on_all: bool,
    has_everyone: bool,
    offered: str | None,
    interactions: pd.DataFrame,
) -> pd.DataFrame:
    """Ratings and counts come from all events of the training period, kept or not."""
    counted = "true" if train_on_all else "early"
    if role == "target":
        counted += " AND user_id NOT IN (SELECT user_id FROM users WHERE hidden)"
    ids = "SELECT item_id FROM kept"
    moment = item_rules.end_of_data(database) if train_on_all else _cutoff(raw, settings)
    if settings.protocol == "realistic" and has_everyone and moment is not None:
        ids += f" UNION ALL SELECT item_id FROM {role}_item_events WHERE {counted}"
        ids += f" UNION ALL SELECT item_id FROM {role}_items WHERE {offered}" if offered else ""
        items = item_rules.fetch_items(database, role, ids, counted)
        if not offered:
            # Or a held-out event would be what admits a dated item.
            items["available_from"] = np.nan
        items = item_rules.available_from_first_view(database, role, items, counted)
        items = item_rules.available_at(items, moment, is_end=train_on_all)
        return items.assign(candidate=items.available)
    items = item_rules.fetch_items(database, role, ids, counted)
    items = item_rules.available_if_trained(items, interactions[interactions.part == "train"])
    if settings.protocol == "paper":
        return items.assign(candidate=items.item_id.isin(interactions.item_id.unique()))
    return items.assign(candidate=items.available)
