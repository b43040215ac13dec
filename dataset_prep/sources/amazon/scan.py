"""One pass over a raw Amazon file, into Parquet that holds only what the method needs."""

import ast
import html
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from dataset_prep.errors import InputError
from dataset_prep.sources.amazon.files import check_whole, open_raw, read_start
from dataset_prep.sources.engine import first_line, sql_file, sql_text
from dataset_prep.sources.times import MILLISECONDS_FROM
from dataset_prep.store.files import private_path, replacing

FORMAT_VERSION = 2
LONGEST_DESCRIPTION = 500
LONGEST_LINE = 2**24
# By name, so that a title keeps its <Black>. Some tags are cut off before their end.
_TAG = (
    r"(?i)</?(a|b|br|div|em|font|h\d|hr|i|img|li|ol|p|script|span|strong|style|sub|sup|table|tbody"
    r"|td|th|tr|u|ul)([\s/][^>]*(>|$)|>)"
)

# What each release calls a review's user, item, rating and time.
_REVIEW_KEYS = {
    "2023": ("user_id", "parent_asin", "rating", "timestamp"),
    "2018": ("reviewerID", "asin", "overall", "unixReviewTime"),
    "2014": ("reviewerID", "asin", "overall", "unixReviewTime"),
}
_REVIEW_TYPES = ("VARCHAR", "VARCHAR", "DOUBLE", "BIGINT")
# And an item's id, path of categories and brand.
_ITEM_KEYS = {
    "2023": ("parent_asin", "categories", "store"),
    "2018": ("asin", "category", "brand"),
    "2014": ("asin", "categories", "brand"),
}


def scan_reviews(
    database: duckdb.DuckDBPyConnection, path: Path, release: str, target: Path
) -> None:
    """Write `user_id`, `item_id`, `timestamp` in seconds, and `rating`."""
    user, item, rating, time = _REVIEW_KEYS[release]
    start = read_start(path)
    if release == "2023" and re.search(rb'(?:[{,] ?"|,)sort_timestamp\b', start):
        time = "sort_timestamp"
    columns = dict(zip((user, item, rating, time), _REVIEW_TYPES, strict=True))
    if ".csv" in path.suffixes:
        has_header = release == "2023"
        if has_header and not start.removeprefix(b"\xef\xbb\xbf").startswith(
            ",".join(columns).encode()
        ):
            raise InputError(_unreadable(path, release, f"No header {','.join(columns)}."))
        if release == "2018":
            columns = {item: "VARCHAR"} | columns
        records = f"""read_csv({sql_file(path)}, auto_detect = false, header = {has_header},
            columns = {columns}, hive_partitioning = false)"""
    else:
        records = _json_records(path, columns)
    query = f"""
        SELECT {user} AS user_id, {item} AS item_id,
            if({time} > {MILLISECONDS_FROM}, {time} / 1000, {time})::DOUBLE AS timestamp,
            {rating} AS rating
        FROM {records}
    """
    _write(database, query, path, release, target)


def scan_metadata(
    database: duckdb.DuckDBPyConnection, path: Path, release: str, target: Path
) -> None:
    """Write the item columns. `category` is the second entry of an item's path of categories,
    since the first names the domain, and `finer_category` is the third."""
    item, categories, brand = _ITEM_KEYS[release]
    columns = dict.fromkeys([item, "title", brand, "price"], "VARCHAR") | {
        categories: "VARCHAR[]",
        "description": "JSON",
        "average_rating": "VARCHAR",
        "rating_number": "VARCHAR",
    }
    # Cut loosely here, which bounds the cleaning, and exactly once the tags are gone.
    description = f"""left(CASE json_type(description)
        WHEN 'ARRAY' THEN array_to_string(description ->> '$[*]', ' ')
        ELSE description ->> '$' END, {4 * LONGEST_DESCRIPTION})"""
    # Anything else in a price is a range, a word or a stray piece of the page.
    price = r"regexp_extract(trim(price), '^\$?(\d[\d,]*(\.\d+)?)$', 1)"
    with _as_json(path, release, target) as lines, _unescaping(database):
        query = f"""
            SELECT {item} AS item_id, {_clean("title")} AS title,
                {_clean(f"{categories}[2]")} AS category,
                {_clean(f"{categories}[3]")} AS finer_category,
                {_clean(brand)} AS brand,
                try_cast(replace({price}, ',', '') AS DOUBLE) AS price,
                left({_clean("summary")}, {LONGEST_DESCRIPTION}) AS description,
                try_cast(average_rating AS DOUBLE) AS average_rating,
                try_cast(rating_number AS DOUBLE) AS rating_number,
                NULL::DOUBLE AS available_from, NULL::DOUBLE AS available_until
            FROM (SELECT *, {description} AS summary FROM {_json_records(lines, columns)})
        """
        _write(database, query, path, release, target)


def _json_records(path: Path, columns: dict[str, str]) -> str:
    return f"""read_json({sql_file(path)}, format = 'newline_delimited', columns = {columns},
        maximum_object_size = {LONGEST_LINE}, hive_partitioning = false)"""


def _clean(text: str) -> str:
    """SQL for the text without the tags and entities of the page that it was crawled from."""
    bare = f"regexp_replace({text}, '{_TAG}', ' ', 'g')"
    plain = rf"if(regexp_matches({text}, '&#?\w+;'), unescape_html({bare}), {bare})"
    return rf"nullif(trim(regexp_replace({plain}, '\s\s+|[\t\n]', ' ', 'g')), '')"


@contextmanager
def _unescaping(database: duckdb.DuckDBPyConnection) -> Iterator[None]:
    def unescape(text: str) -> str:
        return html.unescape(text)

    database.create_function("unescape_html", unescape)
    try:
        yield
    finally:
        database.remove_function("unescape_html")


@contextmanager
def _as_json(path: Path, release: str, target: Path) -> Iterator[Path]:
    """The 2014 metadata are Python literals, and give each item several paths of categories."""
    if release != "2014":
        yield path
        return
    converted = private_path(target.parent, f"{path.name}.jsonl")
    domain = re.split(r"[_.]", path.name)[1]
    try:
        with open_raw(path) as file, converted.open("w", encoding="utf-8") as lines:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), b""), 1):
                try:
                    if line.strip():
                        lines.write(json.dumps(_literal_item(line, domain)) + "\n")
                except (SyntaxError, ValueError, TypeError, LookupError, AttributeError):
                    cause = f"Line {number} is not an item."
                    raise InputError(_unreadable(path, release, cause)) from None
        yield converted
    finally:
        converted.unlink(missing_ok=True)


def _literal_item(line: bytes, domain: str) -> dict[str, object]:
    item = ast.literal_eval(line.decode())
    paths = [path for path in item.get("categories", []) if path]
    own = (path for path in paths if path[0].startswith(domain))
    kept = {key: item.get(key) for key in ("title", "brand", "price", "description")}
    return kept | {"asin": item["asin"], "categories": next(own, paths[0] if paths else [])}


def _write(
    database: duckdb.DuckDBPyConnection, query: str, path: Path, release: str, target: Path
) -> None:
    check_whole(path)
    try:
        with replacing(target) as partial:
            # Keeping the rows in order would hold finished ones in memory. Ids hardly repeat
            # within a block, so building dictionaries of them would only take time.
            database.execute(f"""
                COPY ({query}) TO {sql_text(partial.absolute())} (FORMAT parquet,
                    PRESERVE_ORDER false, USE_TMP_FILE false, DICTIONARY_SIZE_LIMIT 100)
            """)
    except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
        cause = re.sub(r'^[\w ]+ Error: | in file ".*"|\s*Try .*', "", first_line(error))
        raise InputError(_unreadable(path, release, cause)) from None


def _unreadable(path: Path, release: str, cause: str) -> str:
    return (
        f"{path} is not a whole file of the {release} release. {cause} Fetch it again, or set "
        "amazon_release to the release that it comes from."
    )
