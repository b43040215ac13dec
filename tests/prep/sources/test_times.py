"""A column of times is read one way, rightly, or refused with the row."""

import pandas as pd
import pytest
from data_support import split
from generated import generate_domain, write_pair

from dataset_prep.config.domain import DomainSettings
from dataset_prep.errors import InputError
from dataset_prep.sources import times
from dataset_prep.sources.values import Column

COLUMN = Column(["log.csv"], "time", "shop")


def cells(texts):
    return pd.Series(texts, range(1, len(texts) + 1), dtype="string[pyarrow]")


def shown(seconds):
    return [None if pd.isna(s) else str(pd.Timestamp(round(s * 1e3), unit="ms")) for s in seconds]


def read(texts, date_format=None):
    return shown(times.read_times(cells(texts), COLUMN, date_format).seconds)


@pytest.mark.parametrize(
    "text",
    [
        "202307130100",
        "2023071301",
        "2.023071301E9",
        "2.023071301000000000e+11",
        "20230713010000.0",
        "20230713010000000",
        "20230713T010000Z",
        "20230713 01:00",
        "20230713 0100",
        "20230713_010000",
        "13/7/2023 1:0:0",
        "Thu Jul 13 2023 10:00:00 GMT+0900",
        "Thu Jul 13 2023 10:00:00 GMT+0900 (Japan Standard Time)",
        "2023-07-13 10:00 UTC+9",
        "2023-07-13 06:30 UTC+05:30",
        "2023-07-12 20:00:00 GMT-5",
        "2023-07-13 10:00:00 +0900 JST",
        "2023-07-13T10:00+09:00[Asia/Tokyo]",
        "2023-07-13 01:00:00 UTC",
        "Thu Jul 13 01:00:00 +0000 2023",
        "Thu, 13 Jul 2023 01:00:00 GMT",
        "13/Jul/2023:03:00:00 +0200",
        "13JUL2023:01:00:00",
        "Thursday, July 13th, 2023 at 1 AM",
        "7/12/2023 1:00\u202fPM -12:00",
        "Thu 13/07/2023 01:00",
        "01:00 13.07.2023",
        "13. 7. 2023, 1:00",
        "2023/7/13 1:00",
        "2023年7月13日 01:00",
        "1689210000000.0",
        "1.68921e9",
        "1 689 210 000",
    ],
)
def test_one_moment_in_many_spellings(text):
    day_shown = ["7/31/2023"] if text.startswith("7/") else []
    assert read([text, *day_shown])[0] == "2023-07-13 01:00:00"


@pytest.mark.parametrize(
    ("texts", "first"),
    [
        (["202307", "202308.0"], "2023-07-01"),
        (["2023", "2024"], "2023-01-01"),
        (["20230702", "2023-07-03"], "2023-07-02"),
        (["Mon 03/07/2023", "NA", "Thu 13/07/2023"], "2023-07-03"),
        (["Tue, 03.07.2023", "Thu, 07.13.2023", None], "2023-03-07"),
        (["01/02/2020", None, "01/02/2020", "13/02/2020"], "2020-02-01"),
        (["7", "0", "2023"], "1970-01-01 00:00:07"),
    ],
)
def test_the_whole_column_decides_even_across_blocks(monkeypatch, texts, first):
    monkeypatch.setattr(times, "_TIMES_A_BLOCK", 2)
    found = read(texts)
    assert found[0] == str(pd.Timestamp(first))
    assert [time is None for time in found] == [text in ("NA", None) for text in texts]


@pytest.mark.parametrize("date", ["20230702", "20230702.0", "2023-07-02", "1688256000"])
@pytest.mark.parametrize(
    "stand_in",
    ["0", "0.0", "-1", "00000000", "0000-00-00 00:00:00", "1900-01-01", "9999-12-31", "99999999"],
)
def test_a_stand_in_beside_dates_is_no_time(date, stand_in):
    assert read([stand_in, stand_in, date]) == [None, None, "2023-07-02 00:00:00"]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["20230702", "20230703", "20231301"], "row 3.*not a time"),
        (["20230702", "20230703", "1688256000"], "row 3.*not a time"),
        (["1688256000", "1688256001", "20230702"], "row 3.*would be in 1970"),
        (["1688256000000", "1688256000001", "202307021000"], "row 3.*would be in 1976"),
        (["2023-07-02", "45109"], "row 2.*would be in 1970"),
        (["2072023", "13072023"], "row 1.*%d%m%Y"),
        (["Mon 03/07/2023", "Tue 04/07/2023"], "row 1.*day or the month"),
        (["13/07/2023", "07/14/2023"], "row 1.*day or the month"),
        (["03/07/23 10:00 +0900"], "not a time"),
        (["2023-07-03 10:00 CST"], "as an offset"),
        (["2023-07-03 25:00"], "not a time"),
        (["2023-13-07"], "not a time"),
        (["July 3 10:00"], "not a time"),
        (["3 Jul 2023 +09"], "not a time"),
    ],
)
def test_what_could_be_misread_is_refused(texts, message):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        read(texts)


@pytest.mark.parametrize(
    ("text", "date_format"),
    [
        ("2072023.0", "%d%m%Y"),
        ("230702", "%y%m%d"),
        ("Sun 02/07/2023", "%a %d/%m/%Y"),
        ("19540", "days"),
        ("1688256000000", "milliseconds"),
    ],
)
def test_a_stated_format(text, date_format):
    assert read([text], date_format) == ["2023-07-02 00:00:00"]


@pytest.mark.parametrize(
    ("texts", "date_format", "is_end", "expected"),
    [
        (["1999", "0"], None, False, ["1999-01-01", None]),
        (["1999"], "seconds", False, ["1999-01-01"]),
        (["01/02/2020"], "%d/%m/%Y %H:%M", False, ["2020-02-01"]),
        (["31536000000", *["1580515200000"] * 2], None, False, ["1971-01-01", *["2020-02-01"] * 2]),
        (["0", "1900-01-01", "2020-02-01"], None, True, [None, None, "2020-02-01"]),
        (["99991231", "20200201"], None, True, ["9999-12-31", "2020-02-01"]),
    ],
)
def test_item_dates(texts, date_format, is_end, expected):
    domain = DomainSettings(dataset="shop", interactions="log.csv", date_format=date_format)
    seconds = times.read_item_dates(cells(texts), COLUMN, domain, is_end=is_end)
    assert [text and text[:10] for text in shown(seconds)] == expected


def test_a_domain_that_its_reading_puts_before_the_cutoff_is_caught(tmp_path):
    rows, items = generate_domain("books", 1)
    moments = pd.to_datetime(rows.timestamp, unit="s")
    settings = write_pair(tmp_path, (rows.assign(timestamp=moments.dt.strftime("%y%m%d")), items))
    with pytest.raises(InputError, match=r"row 1: timestamp '191226'.*long before.*date_format"):
        split(settings)
    books, _ = split(settings, {"source_domain.date_format": "%y%m%d"})
    assert books.record("split")["counts"]["test"] == 120


def test_a_domain_that_truly_ends_before_the_cutoff_is_not(tmp_path):
    rows, items = generate_domain("books", 1)
    books, _ = split(write_pair(tmp_path, (rows.assign(timestamp=rows.timestamp - 10**8), items)))
    assert books.record("split")["counts"]["train"] == len(rows)


@pytest.mark.parametrize(("text", "unit"), [("45109", "excel"), ("1688256000", "seconds")])
def test_a_zero_among_dates_in_a_stated_unit_is_no_time(text, unit):
    assert read([text, "0"], unit) == ["2023-07-02 00:00:00", None]
    assert None not in read(["7", "0"], "seconds")
