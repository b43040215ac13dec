"""Synthetic files in the format of Amazon Reviews 2023, at any size.

Each user has a favourite department and price tier, the same in every category. Items arrive over
the years, and a few draw most of the reviews.
"""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from dataset_prep.sources.amazon.files import NAMES, SYNTHETIC_MARK, open_raw, present
from dataset_prep.sources.engine import open_database, sql_text
from dataset_prep.store.files import locked, replacing
from dataset_prep.store.ownership import require_replaceable

DEPARTMENTS = ("Travel", "Kids", "Office", "Outdoor", "Music", "Fitness", "Craft", "Pets")
TIERS = ("Basic", "Standard", "Premium")
# The chance that a review follows its user's favourite department, and likewise tier.
LOYALTY = 0.7
REVIEWS_PER_USER = 12
REVIEWS_PER_ITEM = 20
# From 2012 to September 2023, in milliseconds.
START, END = 1_325_376_000_000, 1_694_000_000_000
_GROUPS = len(DEPARTMENTS) * len(TIERS)
_BLOCK = 250_000
_ITEM_ID = re.compile(SYNTHETIC_MARK.encode() + rb"[0-9A-F]{8}-\d")
# Brings a line to the 500 bytes of an average real one, which a reader's speed depends on.
_REVIEW_TEXT = "This review is synthetic, and no person wrote it or bought the item. " * 4


@dataclass(frozen=True)
class _Catalogue:
    """Items in order of group (a department and tier), and within it of arrival."""

    group: np.ndarray
    arrival: np.ndarray
    appeal: np.ndarray
    quality: np.ndarray
    price: np.ndarray


def write_synthetic(
    raw_dir: Path,
    categories: Sequence[str],
    reviews: int,
    *,
    seed: int = 0,
    rating_only: bool = False,
    compress: bool = False,
) -> list[Path]:
    """Write reviews and metadata for each category, in place of earlier synthetic files only.

    Args:
        raw_dir: The folder to write to.
        categories: Their names, as Amazon's files spell them.
        reviews: How many in each category.
        seed: One seed gives one set of files.
        rating_only: Write the rating CSV, not review JSONL.
        compress: Write gzip archives.

    Returns:
        The files that were written.
    """
    written = []
    with locked(raw_dir / ".lock"), open_database(raw_dir / "_scratch") as database:
        earlier = _earlier_files(raw_dir, categories)
        for category in categories:
            random = np.random.default_rng([seed, zlib.crc32(category.encode())])
            catalogue = _draw_catalogue(random, max(reviews // REVIEWS_PER_ITEM, 4 * _GROUPS))
            blocks = _draw_reviews(random, catalogue, reviews, seed)
            item_id = f"'{_item_prefix(category)}' || item"
            ending = ".gz" if compress else ""
            for name, content, query in (
                (f"meta_{category}.jsonl", _item_table(catalogue), _metadata(category, item_id)),
                (
                    f"{category}.{'csv' if rating_only else 'jsonl'}",
                    pa.RecordBatchReader.from_batches(_REVIEW_SCHEMA, blocks),
                    _reviews(item_id, rating_only),
                ),
            ):
                database.register("drawn", content)
                written.append(raw_dir / f"{name}{ending}")
                with replacing(written[-1]) as partial:
                    database.execute(f"""
                        COPY ({query}) TO {sql_text(partial.absolute())} (
                            FORMAT {"csv" if name.endswith(".csv") else "json"},
                            COMPRESSION {"gzip" if compress else "uncompressed"},
                            USE_TMP_FILE false)
                    """)
            # Only now, so that a full disk loses nothing. A reader would prefer some of them.
            for path in earlier.pop(category, set()).difference(written):
                path.unlink()
    return written


def _item_prefix(category: str) -> str:
    return f"{SYNTHETIC_MARK}{zlib.crc32(category.encode()):08X}-"


def _earlier_files(raw_dir: Path, categories: Sequence[str]) -> dict[str, set[Path]]:
    earlier = {
        category: {
            path for kind in NAMES["2023"] for path in present(raw_dir, category, "2023", kind)
        }
        for category in categories
    }
    paths = sorted(path for paths in earlier.values() for path in paths)
    require_replaceable(paths, _is_wholly_synthetic, cure="Choose another --raw_dir.")
    return earlier


def _is_wholly_synthetic(path: Path) -> bool:
    """Every line counts, since real reviews may have been added to a file of ours."""
    with open_raw(path) as file:
        lines = islice(file, int(".csv" in path.suffixes), None)
        is_marked = (_ITEM_ID.search(line) is not None for line in lines)
        return next(is_marked, False) and all(is_marked)


def _draw_catalogue(random: np.random.Generator, count: int) -> _Catalogue:
    group = np.sort(np.arange(count) % _GROUPS)
    # Some are there from the start, and at least one of each group.
    arrival = random.uniform(-0.2, 1, count).clip(0)
    arrival[np.searchsorted(group, np.arange(_GROUPS))] = 0
    return _Catalogue(
        group,
        arrival[np.lexsort((arrival, group))],
        appeal=random.lognormal(0, 1.5, count),
        quality=random.normal(4.2, 0.5, count).clip(1, 5),
        price=(10 * 3.0 ** (group % len(TIERS)) * random.lognormal(0, 0.3, count)).round(2),
    )


_REVIEW_SCHEMA = pa.schema(dict.fromkeys(["person", "item", "stars", "moment"], pa.int64()))


def _draw_reviews(
    random: np.random.Generator, catalogue: _Catalogue, count: int, seed: int
) -> Iterator[pa.RecordBatch]:
    users = max(count // REVIEWS_PER_USER, 1)
    taste = np.random.default_rng(seed).integers(_GROUPS, size=users, dtype=np.int8)
    appeal_below = np.concatenate([[0], catalogue.appeal.cumsum()])
    shelf = catalogue.group + catalogue.arrival
    group_starts = np.searchsorted(catalogue.group, np.arange(_GROUPS))
    for done in range(0, count, _BLOCK):
        size = min(_BLOCK, count - done)
        # Users with low numbers write more, in every category.
        user = (users * random.random(size) ** 1.5).astype(int)
        department, tier = (
            np.where(random.random(size) < LOYALTY, favourite, random.integers(options, size=size))
            for favourite, options in zip(
                np.divmod(taste[user], len(TIERS)), (len(DEPARTMENTS), len(TIERS)), strict=True
            )
        )
        group, when = department * len(TIERS) + tier, random.random(size) ** 0.9
        # By appeal, among the group's items that have arrived.
        first, end = group_starts[group], np.searchsorted(shelf, group + when, "right")
        lot = random.uniform(appeal_below[first], appeal_below[end])
        item = np.searchsorted(appeal_below, lot, "right") - 1
        stars = random.normal(catalogue.quality[item], 0.9).round().clip(1, 5)
        columns = (user, item, stars, START + when * (END - START))
        yield pa.record_batch([column.astype(np.int64) for column in columns], _REVIEW_SCHEMA)


def _item_table(catalogue: _Catalogue) -> pa.Table:
    department, tier = np.divmod(catalogue.group, len(TIERS))
    return pa.table(
        {
            "item": np.arange(len(tier)),
            "department": pa.array(DEPARTMENTS).take(department),
            "tier": pa.array(TIERS).take(tier),
            "price": catalogue.price,
            "quality": catalogue.quality.round(1),
            "votes": np.ceil(catalogue.appeal * 10).astype(int),
        }
    )


def _metadata(category: str, item_id: str) -> str:
    domain = sql_text(category.replace("_", " "))
    # As in the real files, some prices and some paths of categories are missing.
    return f"""
        SELECT {domain} AS main_category, concat_ws(' ', tier, department, 'item', item) AS title,
            quality AS average_rating, votes AS rating_number, []::VARCHAR[] AS features,
            ['A synthetic item.'] AS description, if(item % 10 = 9, NULL, price) AS price,
            []::VARCHAR[] AS images, []::VARCHAR[] AS videos, 'Maker ' || item % 50 AS store,
            if(item % 50 = 7, [], [{domain}, department, tier || ' ' || department]) AS categories,
            '{{}}'::JSON AS details, {item_id} AS parent_asin, NULL AS bought_together
        FROM drawn
    """


def _reviews(item_id: str, rating_only: bool) -> str:
    user = f"'{SYNTHETIC_MARK}USER-' || lpad(person::VARCHAR, 13, '0') AS user_id"
    item, rating = f"{item_id} AS parent_asin", "stars::DOUBLE AS rating"
    if rating_only:
        return f"SELECT {user}, {item}, {rating}, moment AS timestamp FROM drawn"
    return f"""
        SELECT {rating}, 'A synthetic review' AS title, '{_REVIEW_TEXT}' AS text,
            []::VARCHAR[] AS images, 'VARIANT-' || item AS asin, {item}, {user},
            moment AS timestamp, 0 AS helpful_vote, true AS verified_purchase
        FROM drawn
    """
