"""Dates written out in words or fields.

A general parser guesses: it fills in a missing year, tries the day and the month both ways round,
and takes GMT+0900 for nine hours behind. So every part of a text is accounted for here.
"""

import re
from datetime import date
from functools import lru_cache, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {"sept": 9} | {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3])
}
_IDLE_WORD = re.compile(
    "(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|of|at|utc|gmt|[年月日년월일]"
)
_CLOCK = (
    r"^(?:(?P<before>.*?)(?:[\st,_日]|:))??(?P<hour>\d\d?)"
    r"(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:[.,]\d+)?))?(?:\s?(?P<half>[ap])\.?m\b\.?)?"
    r"|\s?(?P<bare_half>[ap])\.?m\b\.?)"
    r"(?:\s*(?:utc|gmt|z)?(?:\s?(?P<sign>[+-])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?)"
    r"(?P<after>[\s,].*)?$"
)
# What JavaScript, Java and Go print after an offset, which says it all.
_ZONE_NAME = r"([+-]\d\d:?\d\d|\dz)\s*(?:\([^)]*\)|\[[^]]*\]|[a-z]{3,5}$)"
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
_OVER_12 = r"(?:1[3-9]|[23]\d)"


def _day_and_month(first: str, second: str) -> str:
    return rf"(?:^|[^\d:./+-]){first}[./ -]+{second}[./ -]+\d{{4}}(?:\D|$)"


DAY_FIRST = _day_and_month(_OVER_12, r"\d\d?")
MONTH_FIRST = _day_and_month(r"\d\d?", _OVER_12)


def as_formatted(texts: pd.Series, date_format: str) -> pd.Series:
    """Seconds since 1970 of the `texts` that fit `date_format`, and NaN for the others."""
    moments = pd.to_datetime(texts, format=date_format, utc=True, errors="coerce")
    return ((moments - _EPOCH) / pd.Timedelta(seconds=1)).astype(float)


def as_written(texts: pd.Series, day_first: bool | None) -> tuple[pd.Series, pd.Series]:
    """Read dates that have a year of four digits.

    Args:
        texts: Dates, each with or without a time of day and a zone.
        day_first: Whether 01/02/2020 is in February, or None if that is not known.

    Returns:
        Seconds since 1970, or NaN, and which texts have none only for want of `day_first`.
    """
    texts = texts.str.replace(r"^(\d{8})[ _](\d{4}|\d{6})$", r"\1T\2", regex=True)
    # Apart, since pandas 2 gives a time with no zone that of the one before it.
    is_iso = texts.str.match(r"(?:\d{4}-\d\d-\d\d|\d{8}T)", na=False).astype(bool)
    has_zone = texts.str.contains(r"[T ].*[Z+-]", na=False).astype(bool)
    seconds = pd.Series(np.nan, index=texts.index)
    for chosen in (is_iso & has_zone, is_iso & ~has_zone):
        seconds[chosen] = as_formatted(texts[chosen], "ISO8601")
    is_ambiguous = pd.Series(False, index=texts.index)
    rest = seconds.isna()
    if rest.any():
        dates, clock = _split_off_clock(texts[rest])
        # A column has few distinct days, however many times it has.
        codes, distinct = dates.factorize()
        by_day, by_month = (
            np.array(list(map(partial(_day_number, day_first=order), distinct)))[codes]
            for order in (True, False)
        )
        days = by_day if day_first else by_month
        if day_first is None:
            is_ambiguous[rest] = (by_day != by_month) & ~(np.isnan(by_day) & np.isnan(by_month))
        seconds[rest] = days * 86_400 + clock
    return seconds.mask(is_ambiguous), is_ambiguous


def _split_off_clock(texts: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Each text without its time of day, and that time in seconds from midnight UTC."""
    lower = pc.utf8_lower(pa.array(texts).cast(pa.string()))
    lower = pc.replace_substring_regex(lower, "[\u00a0\u202f]", " ")
    lower = pc.replace_substring_regex(lower, _ZONE_NAME, r"\1")
    found = pc.extract_regex(lower, _CLOCK)

    def text(name: str) -> pa.Array:
        return pc.struct_field(found, name).fill_null("")

    def number(name: str) -> np.ndarray:
        digits = pc.replace_substring(text(name), ",", ".")
        return np.asarray(pc.if_else(pc.equal(digits, ""), "0", digits).cast(pa.float64()))

    half = pc.binary_join_element_wise(text("half"), text("bare_half"), "")
    is_morning, is_afternoon = (np.asarray(pc.equal(half, letter)) for letter in "ap")
    hour, minute, second, zone_hours, zone_minutes = map(
        number, ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    is_valid = (hour <= np.where(is_morning, 12, 23)) & (minute < 60) & (second < 61)
    is_valid &= (zone_hours <= 14) & (zone_minutes < 60)
    hour = np.where(is_morning | is_afternoon, hour % 12 + 12 * is_afternoon, hour)
    ahead = np.where(pc.equal(text("sign"), "-"), -60, 60) * (zone_hours * 60 + zone_minutes)
    clock = np.where(is_valid, hour * 3600 + minute * 60 + second - ahead, np.nan)
    rest = pc.binary_join_element_wise(text("before"), text("after"), " ")
    return pd.Series(
        pd.arrays.ArrowExtensionArray(pc.if_else(found.is_valid(), rest, lower))
    ), clock


@lru_cache(2**15)
def _day_number(text: str, day_first: bool) -> float:
    """Days since 1970, or NaN for a text that is anything but a whole date or a month."""
    # A sign apart from the date's own dashes is a zone that was not read.
    if re.search(r"[+:]|(?:\s|utc|gmt)-\d", text):
        return np.nan
    numbers = re.findall("[0-9]+", text)
    words = [word for word in re.findall(r"[^\W\d_]+", text) if not _IDLE_WORD.fullmatch(word)]
    if len(numbers) == 1 and len(numbers[0]) == 8:
        numbers = [numbers[0][:4], numbers[0][4:6], numbers[0][6:]]
    years = [number for number in numbers if len(number) == 4]
    others = [int(number) for number in numbers if len(number) <= 2]
    if len(years) != 1 or len(others) != len(numbers) - 1 or not set(words) <= _MONTHS.keys():
        return np.nan
    if words:
        others = [*(_MONTHS[word] for word in words), *others]
    elif numbers[-1] == years[0] and day_first:
        others.reverse()
    if len(words) > 1 or len(others) not in (1, 2):
        return np.nan
    try:
        return (date(int(years[0]), *[*others, 1][:2]) - date(1970, 1, 1)).days
    except ValueError:
        return np.nan
