"""Numbers and times as people write them. What could be read two ways is refused."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

import numpy as np
import pandas as pd

from dataset_prep.errors import InputError

# As seconds this is the year 5138, and as milliseconds 1973.
MILLISECONDS_FROM = 10**11
_NO_VALUE = ["na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "-", "–", "—", r"\n"]  # noqa: RUF001
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽]|[A-Z]{3}|kr\.?|zł)"
_SPACES = "[ \u00a0\u202f\u2009'\u2019]"
_DAY_MONTH_YEAR = r"^(\d\d?)[./-](\d\d?)[./-](\d{4})\b,?"
_OVER_12 = r"(?:1[3-9]|[2-9]\d)"
_TIMES_A_BLOCK = 2**20
_COMPACT_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d{6})?"
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
_SPREADSHEET_DAYS_BEFORE_1970 = 25_569


@dataclass(frozen=True)
class Column:
    """Where some cells stand, for a message that points at one."""

    path: Path
    name: str
    domain: str

    def refuse(self, cells: pd.Series, problem: str, cure: str) -> NoReturn:
        raise InputError(
            f"{self.path}, row {cells.index[0]}: {self.name} '{cells.iloc[0][:60]}' {problem}. "
            + cure.replace("DOMAIN", f"the domain {self.domain}")
        )


def read_ids(cells: pd.Series, column: Column) -> pd.Series:
    _refuse_rounded(cells, column)
    # pandas saves whole-number ids as 7.0 once one of them is missing.
    return cells.str[:-2] if cells.str.fullmatch(r"\d+\.0").all() else cells


def _refuse_rounded(cells: pd.Series, column: Column) -> None:
    """A spreadsheet saves a long id or time as 1.23457E+19, which makes different ones equal."""
    rounded = cells[cells.str.fullmatch(r"\d[.,]\d{1,5}E\+\d\d", na=False)]
    if not rounded.empty:
        column.refuse(
            rounded, "was rounded by a spreadsheet", "Export it again with that column as text."
        )


def read_numbers(
    cells: pd.Series, column: Column, decimal: str | None, point_is_decimal: bool
) -> pd.Series:
    def parse(texts: pd.Series) -> pd.Series:
        bare = texts.str.normalize("NFKC").str.replace(_SPACES, "", regex=True)
        bare = bare.str.replace("\u2212", "-").str.replace(
            f"^(-?){_CURRENCY}|{_CURRENCY}$", r"\1", regex=True
        )
        readings = {mark: _with_decimal(bare, mark) for mark in decimal or ".,"}
        best = min(readings.values(), key=lambda numbers: numbers.isna().sum())
        if best.isna().any():
            column.refuse(
                texts[best.isna()],
                "is not a number like the others",
                "Correct it, or leave it empty.",
            )
        if not decimal and not point_is_decimal and readings[","].notna().all():
            differs = readings[","] != best
            if differs.any():
                column.refuse(
                    texts[differs],
                    "may have decimals or thousands",
                    "Set decimal to '.' or ',' for DOMAIN.",
                )
        return best

    return _by_distinct(cells, parse)


def read_times(cells: pd.Series, column: Column, date_format: str | None) -> pd.Series:
    """Seconds since 1970. A time with no zone is UTC."""
    style = None if date_format else _Style.of(cells)

    def parse(texts: pd.Series) -> pd.Series:
        _refuse_rounded(texts, column)
        seconds = (
            _as_written(texts, column, style) if style else _as_stated(texts, str(date_format))
        )
        # Outside the years 1 to 9999.
        wrong = ~seconds.between(-6.2e10, 2.5e11)
        if wrong.any():
            column.refuse(
                texts[wrong],
                f"does not fit date_format {date_format}" if date_format else "is not a time",
                "Correct it, or set date_format (such as '%d/%m/%y %H:%M') for DOMAIN.",
            )
        return seconds

    # Nearly every time may be distinct, and parsing makes many copies of each.
    starts = range(0, max(len(cells), 1), _TIMES_A_BLOCK)
    seconds = pd.concat(_by_distinct(cells.iloc[at : at + _TIMES_A_BLOCK], parse) for at in starts)
    # As a spreadsheet's day numbers, these are the years 1982 to 2064.
    are_days = style and 30_000 <= seconds.min() <= seconds.max() <= 60_000
    if are_days and _counts(cells[seconds.notna()]).notna().all():
        column.refuse(
            cells[seconds.notna()],
            "may be a spreadsheet's day number",
            "Set date_format to excel or to seconds for DOMAIN.",
        )
    return seconds


@dataclass(frozen=True)
class _Style:
    """What only a whole column of times can show."""

    is_compact: bool
    day_first: bool
    month_first: bool

    @classmethod
    def of(cls, cells: pd.Series) -> Self:
        def has(first: str, second: str) -> bool:
            return cells.str.match(rf"{first}[./-]{second}[./-]\d{{4}}\b", na=False).any()

        is_compact = cells.str.fullmatch(_COMPACT_DATE, na=True)
        is_compact |= cells.str.lower().isin(_NO_VALUE)
        return cls(is_compact.all(), has(_OVER_12, r"\d\d?"), has(r"\d\d?", _OVER_12))


def _by_distinct(cells: pd.Series, parse: Callable[[pd.Series], pd.Series]) -> pd.Series:
    """Parse each distinct text once, under the number of the first row that has it."""
    codes, distinct = cells.factorize()
    # Codes are dealt in order, so a text's first row is where their maximum so far rises.
    is_first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
    texts = pd.Series(distinct.array, index=cells.index[is_first])
    has_value = ~texts.str.lower().isin(_NO_VALUE).to_numpy(bool)
    # The last is for empty cells, whose code is -1.
    values = np.full(len(texts) + 1, np.nan)
    if has_value.any():
        values[:-1][has_value] = parse(texts[has_value]).to_numpy(float)
    return pd.Series(values[codes], index=cells.index)


def _with_decimal(texts: pd.Series, mark: str) -> pd.Series:
    group = "," if mark == "." else "."
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}})"
    fits = texts.str.fullmatch(rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d\d?)?")
    plain = texts[fits].str.replace(group, "").str.replace(mark, ".")
    return plain.astype(float).reindex(texts.index)


def _counts(texts: pd.Series) -> pd.Series:
    """The times that are written as numbers."""
    digits = texts.str.replace(_SPACES, "", regex=True)
    numbers = _with_decimal(digits, ".")
    return numbers.fillna(_with_decimal(digits[numbers.isna()], ","))


def _as_stated(texts: pd.Series, date_format: str) -> pd.Series:
    if date_format == "seconds":
        return _counts(texts)
    if date_format == "excel":
        return ((_counts(texts) - _SPREADSHEET_DAYS_BEFORE_1970) * 86_400).round(3)
    try:
        return _seconds(texts, date_format)
    except ValueError as error:
        raise InputError(f"date_format: {error}. Write it as in '%d/%m/%Y %H:%M'.") from None


def _as_written(texts: pd.Series, column: Column, style: _Style) -> pd.Series:
    if style.is_compact:
        return _seconds(texts.str.replace(r"^(\d{8})(\d{6})$", r"\1T\2", regex=True), "ISO8601")
    seconds = _counts(texts)
    # Milliseconds, then microseconds and nanoseconds.
    seconds /= 1000.0 ** sum(seconds > MILLISECONDS_FROM * 1000.0**n for n in range(3))
    # Without a full year, the parser would fill in today's or guess which field it is.
    dates = _year_first(texts[seconds.isna() & texts.str.contains(r"\d{4}")], column, style)
    seconds = seconds.fillna(_seconds(dates, "ISO8601"))
    return seconds.fillna(_seconds(dates[seconds[dates.index].isna()], "mixed"))


def _year_first(dates: pd.Series, column: Column, style: _Style) -> pd.Series:
    """Reorder dates such as 31/01/2020, where the column shows which field is the day."""
    local = dates[dates.str.match(_DAY_MONTH_YEAR)]
    if local.empty:
        return dates
    first, second = (
        local.str.replace(f"{_DAY_MONTH_YEAR}.*", field, regex=True).astype(int)
        for field in (r"\1", r"\2")
    )
    if style.day_first == style.month_first and (first != second).any():
        column.refuse(
            local[first != second],
            "may have the day or the month first",
            "Set date_format to '%d/%m/%Y' or '%m/%d/%Y' (with ' %H:%M' for a time) for DOMAIN.",
        )
    reordered = r"\3-\2-\1" if style.day_first else r"\3-\1-\2"
    return dates.str.replace(_DAY_MONTH_YEAR, reordered, regex=True)


def _seconds(dates: pd.Series, date_format: str) -> pd.Series:
    moments = pd.to_datetime(dates, format=date_format, utc=True, errors="coerce")
    return ((moments - _EPOCH) / pd.Timedelta(seconds=1)).astype(float)
