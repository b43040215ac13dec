"""The conditions of `where`. They are parsed, and never evaluated as code."""

import operator
import re
from collections.abc import Sequence

import pandas as pd

from dataset_prep.config.domain import COMPARISON, DomainSettings
from dataset_prep.errors import InputError
from dataset_prep.sources.dates import as_written
from dataset_prep.sources.times import read_times
from dataset_prep.sources.values import Column, read_numbers

_ORDERINGS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


def passes(
    cells: pd.Series,
    conditions: Sequence[str],
    column: Column,
    domain: DomainSettings,
    point_is_decimal: bool,
) -> pd.Series:
    """Mark the cells that equal one of the plain values, if there are any, and pass all the rest.

    Args:
        cells: The text of one column.
        conditions: Values such as `books`, and comparisons such as `> 0`.
        column: Where the cells stand.
        domain: It says how numbers and times are written.
        point_is_decimal: Whether a column of numbers that reads both ways has a decimal point.
    """
    lower, wanted = cells.str.lower(), []
    result = pd.Series(True, index=cells.index)
    for condition in (condition.strip() for condition in conditions):
        parsed = re.fullmatch(COMPARISON, condition)
        # A column of age bands may itself hold `<18`.
        if not parsed or lower.isin([condition.lower()]).any():
            wanted += _spellings(condition)
            continue
        sign, operand = parsed[1], re.sub(r"""^(['"])(.*)\1$""", r"\2", parsed[2])
        if sign in ("=", "=="):
            wanted += _spellings(operand)
        elif sign in ("!=", "<>"):
            result &= ~lower.fillna("").isin(_spellings(operand))
        elif re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", operand):
            numbers = read_numbers(cells, column, domain.decimal, point_is_decimal)
            result &= _ORDERINGS[sign](numbers, float(operand))
        else:
            moment = _moment(operand, f"{column.name} {condition}", domain)
            result &= _ORDERINGS[sign](
                read_times(cells, column, domain.date_format).seconds, moment
            )
    return result & lower.fillna("").isin(wanted) if wanted else result


def _spellings(value: str) -> list[str]:
    """pandas saves 7 as 7.0 once a value of its column is missing, and a ledger as 7.00."""
    whole = re.fullmatch(r"(-?\d+)(?:\.0{1,2})?", value)
    if not whole:
        return [value.lower()]
    return [whole[1] + zeros for zeros in ("", ".0", ".00", ".0000", ",0", ",00")]


def _moment(operand: str, condition: str, domain: DomainSettings) -> float:
    (seconds,), _ = as_written(pd.Series([operand], dtype="string[pyarrow]"), None)
    if pd.isna(seconds):
        raise InputError(
            f"'where' of the domain {domain.dataset} has {condition}, which compares with neither "
            "a number nor a date. Write it as in '> 0' or '>= 2020-01-31', and two as a list."
        )
    return seconds
