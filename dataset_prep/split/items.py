"""A split's items: what is known of each, and which are candidates."""

import math

import pandas as pd
from duckdb import DuckDBPyConnection

from dataset_prep.config.domain import ITEM_COLUMNS
from dataset_prep.sources.engine import fetch, first_row
from dataset_prep.split.availability import DATES, is_available


def fetch_items(database: DuckDBPyConnection, role: str, ids: str, counted: str) -> pd.DataFrame:
    """The item table's columns, with each item's mean `train_rating` and its `train_count`.

    Args:
        database: It holds ROLE_items and ROLE_events.
        role: `source` or `target`.
        ids: A query for the ids of the items to fetch.
        counted: A condition for the events that the rating and the count come from.
    """
    query = f"""
        WITH ids AS (SELECT DISTINCT item_id FROM ({ids})),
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
    return fetch(database, query, ITEM_COLUMNS | {"train_rating": "float", "train_count": "float"})


def available_at(items: pd.DataFrame, moment: float, *, is_end: bool) -> pd.DataFrame:
    """`items`, with those `available` at `moment` marked. `is_end` says that the data ends there.

    An item table is known to be true only as of its export. So an item with neither an interaction
    nor a date is available from the end of the data.
    """
    has_interaction = items.train_count.notna().to_numpy()
    if is_end:
        undated = ~has_interaction & items.available_from.isna()
        items = items.assign(available_from=items.available_from.mask(undated, moment))
    return items.assign(available=is_available(items, has_interaction, moment))


def available_if_trained(items: pd.DataFrame, training: pd.DataFrame) -> pd.DataFrame:
    """`items` without their dates, with those of the `training` interactions marked `available`."""
    undated = dict.fromkeys(DATES, math.nan)
    return items.assign(**undated, available=items.item_id.isin(training.item_id.unique()))


def end_of_data(database: DuckDBPyConnection) -> float:
    """The time of the last event. Without times, that of the last launch, or else infinity."""
    (end,) = first_row(
        database,
        """SELECT coalesce(
            (SELECT max(timestamp) FROM (
                SELECT timestamp FROM source_events UNION ALL SELECT timestamp FROM target_events
            )),
            (SELECT max(available_from) FROM (FROM source_items UNION ALL FROM target_items)),
            'infinity'::DOUBLE
        )""",
    )
    return end


def has_joint_item_table(database: DuckDBPyConnection) -> bool:
    """Whether one table lists both domains' items, with nothing to tell whose an unsold one is."""
    (is_joint,) = first_row(
        database,
        """SELECT NOT EXISTS (FROM source_items EXCEPT FROM target_items)
            AND NOT EXISTS (FROM target_items EXCEPT FROM source_items)
            AND NOT EXISTS (
                SELECT item_id FROM source_events WHERE early
                INTERSECT SELECT item_id FROM target_events WHERE early
            )""",
    )
    return is_joint
