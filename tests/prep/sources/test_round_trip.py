"""Random tables, written in each supported spelling, read back as the same data."""

import csv
import io
import random
from datetime import UTC, datetime, timedelta, timezone

import duckdb
import pytest
from data_support import table_reader

from dataset_prep.sources import matching
from dataset_prep.sources.ids import loose_key

DAY = 86_400
ROWS = 60
# How finely each spelling tells the time, in seconds, and how it is written.
TIMES = {
    "%Y-%m-%d": DAY,
    "%Y%m%d": DAY,
    "%Y%m%d.0": DAY,
    "%Y%m%d%H": 3600,
    "%Y%m%d%H%M": 60,
    "%Y%m%d%H%M%S": 1,
    "%Y%m%d%H%M%S.0": 1,
    "%Y/%m/%d %H:%M": 60,
    "%d/%m/%Y": DAY,
    "%d.%m.%Y %H:%M:%S": 1,
    "%m/%d/%Y %I:%M:%S %p": 1,
    "%a %d/%m/%Y": DAY,
    "%A, %m-%d-%Y %H:%M": 60,
    "%H:%M %d/%m/%Y": 60,
    "%d %b %Y": DAY,
    "%d-%b-%Y %H:%M": 60,
    "%B %d, %Y": DAY,
    "%Y-%m-%dT%H:%M:%S.%fZ": 0.125,
    "%Y-%m-%d %H:%M:%S%z": 1,
    "%Y-%m-%d %H:%M:%S.%f UTC%z": 0.125,
    "%a %b %d %Y %H:%M:%S GMT%z": 1,
    "%a, %d %b %Y %H:%M:%S %z": 1,
}
COUNTS = [(1, "{:d}"), (1, "{:d}.0"), (10**3, "{:d}"), (10**6, "{:d}"), (10**9, "{:d}")]
NUMBERS = [
    lambda x: f"{x:.2f}",
    lambda x: f"${x:,.2f}",
    lambda x: f"{x:.2f}".replace(".", ","),
    lambda x: f"{x:,.2f} €".translate(str.maketrans(",.", ".,")),
    lambda x: f"{x:,.2f}".replace(",", "\u202f").replace(".", ","),
    lambda x: f"CHF {x:,.2f}".replace(",", "'"),
    lambda x: f"{x:.8e}",
]
# From a number to the id, and from that to its cell.
IDS = [
    (str, str),
    (str, "{}.0".format),
    ("{:012d}".format, " {} ".format),
    (lambda n: str(n * 10**15 + 1), str),
    (lambda n: ["NA", "nan", "é,茶", 'a"b', "1e5", "x;y"][n % 6] + "-" * (n % 2), str),
]


def write_time(draw, spelling):
    if spelling not in TIMES:
        seconds = draw.randrange(10**9, 18 * 10**8)
        return seconds, spelling[1].format(seconds * spelling[0])
    step = TIMES[spelling]
    seconds = draw.randrange(int(10**9 / step), int(18 * 10**8 / step)) * step
    zone = timezone(timedelta(minutes=15 * draw.randint(-48, 56))) if "%z" in spelling else UTC
    return seconds, datetime.fromtimestamp(seconds, zone).strftime(spelling)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("spelling", [*TIMES, *COUNTS], ids=str)
def test_a_random_table_reads_back(tmp_path, spelling, seed):
    draw = random.Random(f"{spelling}{seed}")
    write_number, (make_id, write_id) = draw.choice(NUMBERS), draw.choice(IDS)
    text, expected = io.StringIO(), []
    writer = csv.writer(
        text,
        delimiter=draw.choice(",;\t|"),
        quoting=draw.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
        lineterminator=draw.choice(["\n", "\r\n"]),
    )
    writer.writerow(["user_id", "item_id", "timestamp", "rating"])
    for _ in range(ROWS):
        user, item = (make_id(draw.randrange(1, 10**9)) for _ in range(2))
        seconds, time = write_time(draw, spelling)
        rating = draw.randrange(10**7) / 100
        writer.writerow([write_id(user), write_id(item), time, write_number(rating)])
        expected.append((user, item, pytest.approx(seconds, abs=1e-6), rating))
    content = text.getvalue().encode(draw.choice(["utf-8", "utf-8-sig", "utf-16"]))
    assert table_reader(tmp_path)(content).rows.fetchall() == expected


def test_respelt_ids_have_one_key_in_python_and_in_sql():
    draw, database = random.Random(0), duckdb.connect()
    query = f"SELECT {matching._key('id')} FROM (SELECT unnest(?) AS id)"
    keys = set()
    for number in draw.sample(range(10**7), 20) + list(range(11)):
        plain = ["{}", "{:09d}", "{}.0", "{}.00", "{:,}", "'{:08d}", '="{:08d}"']
        for spellings in (plain, ["É-{}", "é-{:09d}"]):
            ids = [spelling.format(number) for spelling in spellings]
            in_sql = [key for (key,) in database.execute(query, [ids]).fetchall()]
            (key,) = {*in_sql, *map(loose_key, ids)}
            keys.add(key)
    assert len(keys) == 62
