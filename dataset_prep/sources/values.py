"""Ids and numbers as people write them. What could be read two ways is refused."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd

from dataset_prep.errors import InputError

NO_VALUE = ["na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "-", "–", "—", r"\n"]  # noqa: RUF001
SPACES = "[ \u00a0\u202f\u2009'\u2019]"
# A spreadsheet saves a long id or time as 1.23457E+19, which makes different ones equal.
ROUNDED_BY_SPREADSHEET = r"\d[.,]\d{1,5}E\+\d\d"
# And a float holds 15 digits for certain.
_ROUNDED_ID = rf"{ROUNDED_BY_SPREADSHEET}|\d(?:\.\d+)?[eE]\+(?:1[6-9]|[2-9]\d)|9\d{{15}}\.0"
# How Java, NumPy and R write a float: 2.0230702E7, 1.000e+00 and 1e+05.
_EXPONENT = r"\d(?:\.\d+(?:E|e\+)|e\+)[01]?\d"
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽]|[A-Z]{3}|kr\.?|zł)"


@dataclass(frozen=True)
class Column:
    """Where some cells stand, for a message that points at one.

    Attributes:
        files: Those that make the table, whose rows are numbered on from one to the next.
        name: The column's, as the files spell it.
        domain: Whose settings a cure names. Empty for a table that has none.
        starts: How many rows come before each file.
        format_setting: What gives the format of its times, if that is not `date_format`.
    """

    files: Sequence[object]
    name: str
    domain: str
    starts: Sequence[int] = (0,)
    format_setting: str = "date_format"

    def first(self, cells: pd.Series) -> str:
        """The file, row and text of the first of `cells`."""
        at = max(bisect_left(self.starts, cells.index[0]) - 1, 0)
        row = cells.index[0] - self.starts[at]
        return f"{self.files[at]}, row {row}: {self.name} '{cells.iloc[0][:60]}'"

    def refuse(self, cells: pd.Series, problem: str, cure: str) -> NoReturn:
        """Stop at the first of `cells`. In `cure`, DOMAIN stands for the domain."""
        if "DOMAIN" in cure and not self.domain:
            cure = "Write times as in 2020-01-31 09:30, and numbers as in 4.5."
        advice = f"{problem}. {cure}".replace("date_format", self.format_setting)
        advice = advice.replace("DOMAIN", f"the domain {self.domain}")
        raise InputError(f"{self.first(cells)} {advice}")


def read_ids(cells: pd.Series, column: Column) -> pd.Series:
    """The ids in the `cells` of `column`, as text."""
    has_point = cells.str.contains(r"[.,+]", na=False)
    if not has_point.any():
        return cells
    refuse_rounded(cells, column, _ROUNDED_ID)
    cells = without_exponents(cells)
    # pandas saves whole-number ids as 7.0 once one of them is missing. Beside 7.1, it is a version.
    is_whole = cells.str.fullmatch(r"-?\d+\.0+", na=False)
    if not is_whole.any() or (cells.str.fullmatch(r"-?\d+\.\d+", na=False) & ~is_whole).any():
        return cells
    return cells.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)


def without_exponents(cells: pd.Series) -> pd.Series:
    """The `cells`, with whole numbers such as 2.0230702E7 written out, if a float holds them."""
    texts = cells[cells.str.fullmatch(_EXPONENT, na=False)]
    numbers = texts.astype(float)
    whole = numbers[(numbers % 1 == 0) & (numbers < 2**53)]
    if whole.empty:
        return cells
    return cells.mask(cells.index.isin(whole.index), whole.astype("int64").astype(cells.dtype))


def refuse_rounded(cells: pd.Series, column: Column, pattern: str) -> None:
    """Refuse the `cells` of `column` if one matches `pattern`, which shows lost digits."""
    rounded = cells[cells.str.fullmatch(f"(?:{pattern})", na=False)]
    if not rounded.empty:
        column.refuse(
            rounded,
            "was rounded by a spreadsheet or as a float",
            "Export it again with that column as text.",
        )


def read_numbers(
    cells: pd.Series, column: Column, decimal: str | None, point_is_decimal: bool
) -> pd.Series:
    """Read a column of numbers with one decimal mark.

    Args:
        cells: Their text.
        column: Where they stand.
        decimal: The mark, if the user gave it.
        point_is_decimal: Whether a column that reads both ways has a decimal point.
    """

    def parse(texts: pd.Series) -> pd.Series:
        bare = texts.str.normalize("NFKC").str.replace(SPACES, "", regex=True)
        bare = bare.str.replace("\u2212", "-").str.replace(
            f"^(-?){_CURRENCY}|{_CURRENCY}$", r"\1", regex=True
        )
        readings = {mark: with_decimal(bare, mark) for mark in decimal or ".,"}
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

    return by_distinct(cells, parse)


def by_distinct(cells: pd.Series, parse: Callable[[pd.Series], pd.Series]) -> pd.Series:
    """`parse` each distinct text of `cells` once, under the number of the first row that has it."""
    codes, distinct = cells.factorize()
    # Codes are dealt in order, so a text's first row is where their maximum so far rises.
    is_first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
    texts = pd.Series(distinct.array, index=cells.index[is_first])
    has_value = ~texts.str.lower().isin(NO_VALUE).to_numpy(bool)
    # The last is for empty cells, whose code is -1.
    values = np.full(len(texts) + 1, np.nan)
    if has_value.any():
        values[:-1][has_value] = parse(texts[has_value]).to_numpy(float)
    return pd.Series(values[codes], index=cells.index)


def with_decimal(texts: pd.Series, mark: str) -> pd.Series:
    """The `texts` that are numbers when `mark` is the decimal mark, and NaN for the others."""
    group = "," if mark == "." else "."
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}})"
    fits = texts.str.fullmatch(rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d\d?)?")
    plain = texts[fits].str.replace(group, "").str.replace(mark, ".")
    return plain.astype(float).reindex(texts.index)
