"""A column of times, which is read one way, rightly, or refused with the row."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from dataset_prep.config.domain import DomainSettings
from dataset_prep.errors import InputError
from dataset_prep.sources import dates
from dataset_prep.sources.values import (
    ROUNDED_BY_SPREADSHEET,
    SPACES,
    Column,
    by_distinct,
    refuse_rounded,
    with_decimal,
    without_exponents,
)

# As seconds this is the year 5138, and as milliseconds 1973.
MILLISECONDS_FROM = 10**11
_TIMES_A_BLOCK = 2**19
_STYLE_SAMPLE = 100_000
_DAY = 86_400
# For each `date_format` that names a unit: its length in seconds, and its count at 1970.
_UNITS = {
    "excel": (_DAY, 25_569),
    "days": (_DAY, 0),
    "seconds": (1, 0),
    "milliseconds": (1e-3, 0),
    "microseconds": (1e-6, 0),
    "nanoseconds": (1e-9, 0),
}
_YEAR, _MONTH, _DAY_OF_MONTH = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_CLOCK = r"(?:[01]\d|2[0-3])(?:[0-5]\d(?:[0-5]\d(?:\d{3})?)?)?"
_AS_FLOAT = r"(?:[.,]0*)?"
# From YYYY to YYYYMMDDhhmmssfff.
_COMPACT = (
    _YEAR + _AS_FLOAT,
    _YEAR + _MONTH + _AS_FLOAT,
    f"{_YEAR}{_MONTH}{_DAY_OF_MONTH}(?:{_CLOCK})?{_AS_FLOAT}",
)
_YEAR_LAST = rf"[0-3]?\d[0-3]\d{_YEAR}{_AS_FLOAT}"
_NUMBER = r"[-+]?\d+(?:[.,]\d*)?"
# What databases write for a date that they lack.
_NO_DATE = rf"(?:(?:0+|-1|9{{6,}}){_AS_FLOAT}|0+[./-]0+[./-]0+(?:[ T][0:.]+)?)"
_ALWAYS_AND_NEVER = r"(?:00010101|99991231)\d*" + _AS_FLOAT
_YEAR_1, _YEAR_1901 = -62_135_683_200, -2_177_452_800
_YEAR_1973, _YEAR_1980, _YEAR_1990, _YEAR_2100 = 1e8, 3.15e8, 6.3e8, 4.1e9
_YEAR_9999, _YEAR_10000 = 253_370_764_800, 253_402_387_200
_SET_FORMAT = "Correct it, or set date_format (such as '%d/%m/%y %H:%M', or seconds) for DOMAIN."


@dataclass(frozen=True)
class Times:
    """A column that has been read.

    Attributes:
        seconds: Since 1970, or NaN. A time with no zone is UTC.
        numeric_example: The place and text of one, if they are numbers of no stated unit.
        day_first: As in `_Style`.
    """

    seconds: pd.Series
    numeric_example: str | None = None
    day_first: bool | None = None


def read_times(
    cells: pd.Series, column: Column, date_format: str | None, day_first: bool | None = None
) -> Times:
    """Read the times of events.

    Args:
        cells: Their text.
        column: Where they stand.
        date_format: A `strptime` pattern or a unit, if the user gave one.
        day_first: The order that earlier files showed. It holds where these cells show none.
    """
    cells = without_exponents(cells)
    style = date_format or _Style.of(
        cells, {True: "%d%m%Y", False: "%m%d%Y", None: None}[day_first]
    )
    seconds = _read(cells, column, style)
    # Among small numbers, which give only an order, 0 is a time like any other.
    is_calendar = style not in _UNITS if isinstance(style, str) else bool(style.compact)
    has_dates = is_calendar or seconds.max() > _YEAR_1990
    if has_dates:
        odd = cells[_is_odd(seconds)]
        seconds[odd.index[odd.str.fullmatch(_NO_DATE)]] = np.nan
        seconds = seconds.mask(_is_stand_in(seconds) | (seconds >= _YEAR_9999))
    if isinstance(style, str):
        return Times(seconds)
    if not style.compact:
        _refuse_unclear_numbers(cells, seconds, column, has_dates)
    first = seconds.first_valid_index()
    is_certain = first is None or style.compact == _COMPACT[-1]
    is_numeric = not is_certain and _counts(cells.loc[[first]]).notna().all()
    return Times(seconds, column.first(cells.loc[[first]]) if is_numeric else None, style.day_first)


def read_item_dates(
    cells: pd.Series, column: Column, domain: DomainSettings, *, is_end: bool
) -> pd.Series:
    """Read when items come or go, in seconds since 1970. Unlike events, these can be of any age.

    Args:
        cells: Their text.
        column: Where they stand.
        domain: Its `item_date_format` holds, or else its `date_format` if every date fits that.
        is_end: Whether they are `available_until`, where a stand-in such as 0 means no end.
    """
    column = replace(column, format_setting="item_date_format")
    cells = without_exponents(cells)
    if domain.item_date_format:
        seconds = _read(cells, column, domain.item_date_format)
    else:
        seconds = _unstated_item_dates(cells, column, domain.date_format)
    return seconds.mask(_is_stand_in(seconds)) if is_end else seconds


def _unstated_item_dates(cells: pd.Series, column: Column, of_events: str | None) -> pd.Series:
    style = _Style.of(cells, of_events, one_unit=True)
    # A unit would fit any number, even a year or a compact date.
    if of_events and not (of_events in _UNITS and style.compact):
        with suppress(InputError):
            return _read(cells, column, of_events)
    seconds = _read(cells, column, style)
    if not style.compact:
        _refuse_unclear_numbers(cells, seconds.mask(seconds <= 0), column, has_dates=False)
        dated = cells[seconds > 0]
        if len(dated) and seconds.max() < _YEAR_1973 and _counts(dated).notna().all():
            column.refuse(dated, "is too small for seconds since 1970", _SET_FORMAT)
    return seconds


def _is_odd(seconds: pd.Series) -> pd.Series:
    return (seconds < _YEAR_1980) | (seconds > _YEAR_2100)


def _is_stand_in(seconds: pd.Series) -> pd.Series:
    """The zeros of Unix, Excel, SQL Server and .NET."""
    return seconds.between(-1, 0) | (seconds < _YEAR_1901)


@dataclass(frozen=True)
class _Style:
    """What only a whole column of times can show.

    Attributes:
        compact: The pattern of its numbers, if they are dates with no marks between the fields.
        day_first: Whether 01/02/2020 is in February, or None if nothing shows it.
        per_second: How many of its numbers' unit make a second, or None if each shows its own.
    """

    compact: str | None
    day_first: bool | None
    per_second: float | None

    @classmethod
    def of(cls, cells: pd.Series, date_format: str | None = None, one_unit: bool = False) -> Self:
        day_first, month_first = (
            cells.str.contains(pattern, na=False).any()
            for pattern in (dates.DAY_FIRST, dates.MONTH_FIRST)
        )
        if not day_first and not month_first and date_format:
            day_first = bool(re.search("%d.*%m.*%[Yy]", date_format))
            month_first = bool(re.search("%m.*%d.*%[Yy]", date_format))
        # The commonest spelling decides, and any other is then refused.
        at = np.flatnonzero(cells.str.fullmatch(_NUMBER, na=False))
        numbers = cells.iloc[at[:: len(at) // _STYLE_SAMPLE + 1]]
        numbers = numbers[~numbers.str.fullmatch(f"(?:{_NO_DATE}|{_ALWAYS_AND_NEVER})")]
        compact = [p for p in _COMPACT if 2 * numbers.str.fullmatch(p).sum() > len(numbers)]
        per_second = None
        if one_unit and len(numbers):
            per_second = float(_per_second(_counts(numbers).abs()).quantile(0.5, "lower"))
        return cls(
            next(iter(compact), None),
            None if day_first == month_first else bool(day_first),
            per_second,
        )


def _read(cells: pd.Series, column: Column, style: _Style | str) -> pd.Series:
    def parse(texts: pd.Series) -> pd.Series:
        refuse_rounded(texts, column, ROUNDED_BY_SPREADSHEET)
        is_stated = isinstance(style, str)
        seconds = (
            _as_stated(texts, style) if isinstance(style, str) else _as_found(texts, column, style)
        )
        wrong = ~seconds.between(_YEAR_1, _YEAR_10000)
        unread = texts[wrong]
        unread = unread[~unread.str.fullmatch(_NO_DATE)]
        if not unread.empty:
            problem = f"does not fit date_format {style}" if is_stated else "is not a time"
            if re.search(r"\d:\d\d.* (?![AP]M|UTC|GMT)[A-Z]{3,4}\b", unread.iloc[0]):
                column.refuse(unread, problem, "Write its zone as an offset, such as +09:00.")
            column.refuse(unread, problem, _SET_FORMAT)
        return seconds.mask(wrong)

    # Nearly every time may be distinct, and parsing makes many copies of each.
    starts = range(0, max(len(cells), 1), _TIMES_A_BLOCK)
    return pd.concat(by_distinct(cells.iloc[at : at + _TIMES_A_BLOCK], parse) for at in starts)


def _as_stated(texts: pd.Series, date_format: str) -> pd.Series:
    if date_format in _UNITS:
        length, at_1970 = _UNITS[date_format]
        counts = _counts(texts) - at_1970
        return (counts * length).round(3) if length >= _DAY else counts / round(1 / length)
    if re.fullmatch("(?:%[YymdjHMS])+", date_format):
        # As numbers, such dates gain a fraction and lose their leading zero.
        width = len(pd.Timestamp("2020-12-31").strftime(date_format))
        texts = texts.str.replace(r"[.,]0*$", "", regex=True)
        texts = texts.mask(texts.str.len() == width - 1, "0" + texts)
    try:
        return dates.as_formatted(texts, date_format)
    except (ValueError, re.error) as error:
        raise InputError(f"date_format: {error}. Write it as in '%d/%m/%Y %H:%M'.") from None


def _as_found(texts: pd.Series, column: Column, style: _Style) -> pd.Series:
    seconds = _counts(texts)
    is_number = seconds.notna()
    if style.compact:
        is_date = texts.str.fullmatch(f"(?:{style.compact}|{_ALWAYS_AND_NEVER})").astype(bool)
        seconds = _as_compact(texts[is_date]).reindex(texts.index)
    else:
        seconds /= style.per_second or _per_second(seconds)
    if not is_number.all():
        written, is_ambiguous = dates.as_written(texts[~is_number], style.day_first)
        if is_ambiguous.any():
            column.refuse(
                texts[~is_number][is_ambiguous],
                "may have the day or the month first",
                "Set date_format to '%d/%m/%Y' or '%m/%d/%Y' (with ' %H:%M' for a time, and '%a ' "
                "for a weekday) for DOMAIN.",
            )
        seconds = seconds.fillna(written)
    return seconds


def _as_compact(texts: pd.Series) -> pd.Series:
    digits = texts.str.replace(r"[.,]0*$", "", regex=True)
    digits = digits.mask(digits.str.len() == 4, digits + "01")
    digits = digits.mask(digits.str.len() == 6, digits + "01").str.pad(17, "right", "0")
    day, clock = divmod(digits.astype("int64"), 10**9)
    # A column has few distinct days, however many times it has.
    codes, days = day.factorize()
    midnights, _ = dates.as_written(pd.Series(days, dtype="string").str.zfill(8), None)
    seconds = clock // 10**7 * 3600 + clock // 10**5 % 100 * 60 + clock % 10**5 / 1000
    return seconds + midnights.to_numpy()[codes]


def _counts(texts: pd.Series) -> pd.Series:
    """The times that are written as numbers."""
    # Spaces may group thousands, but 2020 01 31 is a date.
    digits = texts[texts.str.fullmatch(rf"(?:[-+\d.,eE]+|-?\d{{1,3}}(?:{SPACES}\d{{3}})+[.,]?\d*)")]
    if digits.str.contains(SPACES).any():
        digits = digits.str.replace(SPACES, "", regex=True)
    numbers = with_decimal(digits, ".")
    return numbers.fillna(with_decimal(digits[numbers.isna()], ",")).reindex(texts.index)


def _per_second(counts: pd.Series) -> pd.Series:
    """Seconds, milliseconds, microseconds or nanoseconds, by the size of each count."""
    return 1000.0 ** sum((counts > MILLISECONDS_FROM * 1000.0**n).astype(int) for n in range(3))


def _refuse_unclear_numbers(
    cells: pd.Series, seconds: pd.Series, column: Column, has_dates: bool
) -> None:
    """Small numbers may only give an order, and pass. These look like dates in another notation."""
    is_odd = _is_odd(seconds)
    if not is_odd.any():
        return
    odd = cells[is_odd]
    if has_dates:
        distinct = odd.drop_duplicates()
        numbers = distinct[_counts(distinct).notna()]
        if not numbers.empty:
            year = np.datetime64(int(seconds[numbers.index[0]]), "s").astype("M8[Y]")
            column.refuse(numbers, f"would be in {year}, unlike the other times", _SET_FORMAT)
        return
    # As a spreadsheet's day numbers, these are the years 1982 to 2064.
    if seconds[is_odd].between(30_000, 60_000).all() and _counts(odd.head(1)).notna().all():
        column.refuse(
            odd,
            "may be a spreadsheet's day number",
            "Set date_format to excel or to seconds for DOMAIN.",
        )
    if odd.str.fullmatch(_YEAR_LAST).all():
        column.refuse(
            odd,
            "may have the day or the month first",
            "Set date_format to '%d%m%Y' or '%m%d%Y' for DOMAIN.",
        )
