"""The evaluation protocol: which rows train, which validate and which test.

DuckDB does whatever touches every row, on disk if need be. Only the kept users reach pandas.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from dataset_prep.errors import InputError
from dataset_prep.folder import PARTS
from dataset_prep.sources.engine import first_row
from dataset_prep.sources.raw import RawDomain
from dataset_prep.sources.settings import ITEM_COLUMNS, ROW_COLUMNS
from dataset_prep.split_settings import SplitSettings

ROLES = ("source", "target")
MOST_KEPT_ROWS = 5_000_000
# Less from a domain that lies on disk, so that its preparation stays within 4 GB.
MOST_ROWS_FROM_DISK = 2_000_000
MOST_OTHER_USERS = 10_000


@dataclass(frozen=True)
class SplitDomain:
    """`rows` are the protocol's. `other_rows` are the other users', who are served but not
    trained on; those marked `hidden` reach no feature. Both have a `part` column."""

    rows: pd.DataFrame
    other_rows: pd.DataFrame
    items: pd.DataFrame
    dropped: dict[str, int]


def split_pair(
    database: DuckDBPyConnection,
    pair: Sequence[RawDomain],
    settings: SplitSettings,
    *,
    train_on_all: bool = False,
) -> list[SplitDomain]:
    """Split the source and the target, whose relations belong to `database`."""
    for role, raw in zip(ROLES, pair, strict=True):
        _create_events(database, role, raw, settings)
    if settings.min_rating is not None and not any(
        raw.rows.filter("rating IS NOT NULL").limit(1).fetchall() for raw in pair
    ):
        raise InputError("Neither domain has ratings. Add them, or remove split.min_rating.")
    if not _create_users(database, settings, train_on_all):
        raise InputError(_why_no_users(database, pair, settings))
    return [
        _keep(database, role, raw, settings, train_on_all)
        for role, raw in zip(ROLES, pair, strict=True)
    ]


def count_parts(rows: pd.DataFrame) -> dict[str, int]:
    parts = {part: int((rows.part == part).sum()) for part in PARTS}
    return {"users": rows.user_id.nunique(), "items": rows.item_id.nunique(), **parts}


def time_span(rows: pd.DataFrame) -> str:
    times = rows.timestamp.dropna()
    if times.empty:
        return "without times"
    first, last = (np.datetime64(int(t), "s").astype("M8[D]") for t in times.agg(["min", "max"]))
    return f"from {first} to {last}"


def _lot(settings: SplitSettings, *keys: str) -> str:
    """SQL for a seeded random order that depends on the keys alone, not on the order of rows."""
    return f"md5(concat_ws(chr(31), '{settings.seed}', {', '.join(keys)}))"


def _order(settings: SplitSettings) -> str:
    """SQL for the order in which a user's rows go to training, validation and test."""
    if settings.method == "random":
        return _lot(settings, "user_id", "item_id")
    return "timestamp, item_id"


def _create_events(
    database: DuckDBPyConnection, role: str, raw: RawDomain, settings: SplitSettings
) -> None:
    """The table ROLE_events has each user's earliest event with each item. `early` marks those
    of the training period, and `liked` those that pass the rating filter."""
    raw.rows.create_view(f"{role}_raw")
    is_presplit = "part" in raw.rows.columns
    if is_presplit:
        early = "part = 0"
    elif settings.method == "cutoff":
        assert settings.cutoff is not None
        early = f"timestamp < {settings.cutoff.timestamp()}"
    else:
        total = "count(*) FILTER (liked) OVER (PARTITION BY user_id)"
        # At least two rows are held out, or short histories would never reach validation.
        held_out = f"greatest(round_even({total} * {settings.holdout}::DOUBLE, 0), 2)"
        early = f"""count(*) FILTER (liked) OVER (
            PARTITION BY user_id ORDER BY {_order(settings)}
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) < greatest({total} - {held_out}, 1)"""
    liked = "true" if settings.min_rating is None else f"rating >= {settings.min_rating}"
    # The rating settles ties, so that the order of the input never matters. DuckDB would turn
    # row_number() into an aggregate that cannot spill to disk, hence lag().
    database.execute(f"""
        CREATE TABLE {role}_events AS SELECT *, {early} AS early FROM (
            SELECT *, coalesce({liked}, true) AS liked FROM {role}_raw
            QUALIFY lag(true) OVER (
                PARTITION BY user_id, item_id
                ORDER BY {"part, " if is_presplit else ""} timestamp, rating
            ) IS NULL
        )
    """)


def _create_users(database: DuckDBPyConnection, settings: SplitSettings, train_on_all: bool) -> int:
    """The table `passing` has the users who pass the filters in both domains, and `users` the
    sample of them, with who is `hidden`. Returns the size of the sample."""
    # With no filter to honour, a refit also takes those who became shared after the cutoff.
    before = 0 if train_on_all and not settings.filters_users else settings.min_rows_before
    passing = " INTERSECT ".join(
        f"""SELECT user_id FROM {role}_events WHERE liked GROUP BY user_id
        HAVING count(*) FILTER (early) >= {before}
            AND count(*) FILTER (NOT early) >= {settings.min_rows_after}"""
        for role in ROLES
    )
    database.execute(f"CREATE TABLE passing AS {passing}")
    (count,) = first_row(database, "SELECT count(*) FROM passing")
    count = min(count, settings.sample_users or count)
    hidden = 0 if train_on_all else round(count * settings.hidden_users)
    if count and hidden == count:
        raise InputError("split.hidden_users hides every shared user. Lower it.")
    database.execute(f"""
        CREATE TABLE users AS SELECT user_id, place <= {hidden} AS hidden FROM (
            SELECT user_id, row_number() OVER (ORDER BY {_lot(settings, "user_id")}) AS place
            FROM passing
        ) WHERE place <= {count}
    """)
    return count


def _keep(
    database: DuckDBPyConnection,
    role: str,
    raw: RawDomain,
    settings: SplitSettings,
    train_on_all: bool,
) -> SplitDomain:
    rows = _kept_rows(database, role, raw, settings)
    rows["part"] = "train" if train_on_all else _parts(rows)
    is_hidden = rows.hidden.fillna(False).astype(bool)
    is_shared = rows.hidden.notna() & ~is_hidden
    rows = rows[[*ROW_COLUMNS, "part"]]
    counted = "true" if train_on_all else "early"
    if role == "target":
        counted += " AND user_id NOT IN (SELECT user_id FROM users WHERE hidden)"
    return SplitDomain(
        rows[is_shared],
        rows.assign(hidden=is_hidden & (role == "target"))[~is_shared],
        _kept_items(database, role, raw, counted),
        raw.dropped | _count_dropped(database, role, settings),
    )


def _kept_rows(
    database: DuckDBPyConnection, role: str, raw: RawDomain, settings: SplitSettings
) -> pd.DataFrame:
    """The rows of the sampled users, and of the others who are served, whose `hidden` is null."""
    others = str(settings.other_users)
    if settings.other_users and raw.on_disk:
        others = f"""user_id IN (
            SELECT user_id FROM (
                SELECT DISTINCT user_id FROM {role}_events ANTI JOIN users USING (user_id)
                WHERE liked AND early
            ) ORDER BY {_lot(settings, "user_id")} LIMIT {MOST_OTHER_USERS}
        )"""
    database.execute(f"""
        CREATE OR REPLACE TABLE kept AS SELECT * FROM {role}_events LEFT JOIN users USING (user_id)
        WHERE liked AND (hidden IS NOT NULL OR {others})
    """)
    (count,) = first_row(database, "SELECT count(*) FROM kept")
    limit = MOST_ROWS_FROM_DISK if raw.on_disk else MOST_KEPT_ROWS
    if count > limit:
        too = " and split.other_users=false" if settings.other_users and not raw.on_disk else ""
        raise InputError(
            f"The split would keep {count:,} rows of {raw.name}, and the limit is {limit:,}. "
            f"Set split.sample_users{too}, or raise split.min_rows_before."
        )
    return _fetch(database, f"FROM kept ORDER BY user_id, {_order(settings)}", ROW_COLUMNS)


def _parts(rows: pd.DataFrame) -> np.ndarray:
    """The first half of a user's later rows, rounded down, validates and the rest tests."""
    if "part" in rows:
        return np.array(PARTS)[rows.part]
    later = (~rows.early).groupby(rows.user_id, sort=False)
    is_valid = later.cumsum() <= later.transform("sum") // 2
    return np.select([rows.early, is_valid], ["train", "valid"], "test")


def _kept_items(
    database: DuckDBPyConnection, role: str, raw: RawDomain, counted: str
) -> pd.DataFrame:
    """The kept rows' items, with ratings and counts from all `counted` events, kept or not."""
    raw.items.create_view(f"{role}_items")
    query = f"""
        WITH ids AS (SELECT DISTINCT item_id FROM kept),
        described AS (
            FROM {role}_items SEMI JOIN ids USING (item_id)
            QUALIFY lag(true) OVER (PARTITION BY item_id ORDER BY {", ".join(ITEM_COLUMNS)}) IS NULL
        ),
        rated AS (
            -- Rounding lets equal means tie, whatever order they were summed in.
            SELECT item_id, round(favg(rating), 9) AS train_rating, count(*) AS train_count
            FROM {role}_events SEMI JOIN ids USING (item_id) WHERE {counted} GROUP BY item_id
        )
        FROM ids LEFT JOIN described USING (item_id) LEFT JOIN rated USING (item_id)
        ORDER BY item_id
    """
    return _fetch(database, query, ITEM_COLUMNS | {"train_rating": "float", "train_count": "float"})


def _count_dropped(
    database: DuckDBPyConnection, role: str, settings: SplitSettings
) -> dict[str, int]:
    is_strict = settings.min_rows_before > 1 or settings.min_rows_after > 0
    too_few = "with too few rows" if is_strict else "without training rows"
    reasons = {
        "repeats of a user's earlier event with the item": f"""
            (SELECT count(*) FROM {role}_raw) - count(*)""",
        "rated below split.min_rating": "count(*) FILTER (NOT liked)",
        f"users {too_few} in {'one of the' if is_strict else 'both'} domains": """
            count(*) FILTER (liked AND passes IS NULL)""",
        "users outside split.sample_users": "count(*) FILTER (liked AND passes AND hidden IS NULL)",
        "hidden users": "count(*) FILTER (liked AND hidden)",
    }
    query = f"""
        SELECT {", ".join(reasons.values())} FROM {role}_events
        LEFT JOIN (SELECT user_id, true AS passes FROM passing) USING (user_id)
        LEFT JOIN users USING (user_id)
    """
    return dict(zip(reasons, first_row(database, query), strict=True))


def _fetch(database: DuckDBPyConnection, query: str, types: dict[str, str]) -> pd.DataFrame:
    return database.sql(query).to_arrow_table().to_pandas().astype(types)


def _why_no_users(
    database: DuckDBPyConnection, pair: Sequence[RawDomain], settings: SplitSettings
) -> str:
    def count_shared(condition: str) -> int:
        each = (f"SELECT user_id FROM {role}_events WHERE {condition}" for role in ROLES)
        return first_row(database, f"SELECT count(*) FROM ({' INTERSECT '.join(each)})")[0]

    if not count_shared("true"):
        examples = " and ".join(repr(raw.rows.min("user_id").fetchall()[0][0]) for raw in pair)
        return (
            f"{pair[0].name} and {pair[1].name} share no user_id (they have ids such as "
            f"{examples}). Give each person the same id in both."
        )
    if active := count_shared("early"):
        return (
            f"None of the {active:,} shared users passes the filters. Lower split.min_rows_before, "
            "split.min_rows_after or split.min_rating."
        )
    if settings.method != "cutoff":
        return "No user has training rows in both domains. Check the files named as interactions."
    ends = "unnest([min(timestamp), max(timestamp)]) AS timestamp"
    spans = " and ".join(
        f"{raw.name} runs {time_span(database.sql(f'SELECT {ends} FROM {role}_events').df())}"
        for role, raw in zip(ROLES, pair, strict=True)
    )
    return (
        f"No user has rows in both domains before {settings.cutoff:%Y-%m-%d}: {spans}. "
        "Choose a later split.cutoff, or set split.method to per_user."
    )
