"""Figures as cells and rows of text. What is not finished is left empty."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from benchmarks.accuracy.directions import EIGHT
from benchmarks.accuracy.scores import Row, geometric_mean, marks, means, ratios

Table = list[list[str]]


def number(value: float, form: str = ".2f") -> str:
    return "" if np.isnan(value) else format(value, form)


def percent(value: float) -> str:
    return number(100 * value)


def spread(by_seed: pd.Series) -> str:
    """The mean in percent, and the standard deviation if there are several seeds."""
    return " ± ".join(filter(None, map(percent, (by_seed.mean(), by_seed.std()))))


def seeds(row: Row) -> str:
    """How many the finished cells of `row` have."""
    counts = sorted({len(scores.runs) for scores in row if scores.runs}) or [0]
    return str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"


def header(corner: str) -> list[str]:
    return [corner, *(direction.heading for direction in EIGHT), "Mean", "Seeds"]


def plain_row(name: str, cells: Iterable[str]) -> list[str]:
    """With no mean and no seeds."""
    return [name, *cells, "", ""]


def level_row(name: str, row: Row, signs: Sequence[str] = ()) -> list[str]:
    """Percentages with any `signs`, and their geometric mean."""
    values = means(row)
    cells = map(str.__add__, map(percent, values), signs or [""] * len(row))
    return [name, *cells, percent(geometric_mean(values)), seeds(row)]


def ratio_row(name: str, ones: Row, others: Row, signs: Sequence[str] = ()) -> list[str]:
    """`ones` over `others` with their significance, unless `signs` give it, and the mean."""
    values = ratios(means(ones), means(others))
    cells = map(str.__add__, map(number, values), signs or marks(ones, others))
    return [name, *cells, number(geometric_mean(values)), f"{seeds(ones)} / {seeds(others)}"]


def users_row(name: str, row: Row) -> list[str]:
    return plain_row(name, (number(scores.users, ",") for scores in row))


def marks_against(reference: Row, rows: Mapping[str, Row]) -> dict[str, list[str]]:
    """By label, where `reference` is above or below that row. Each direction is one family."""
    columns = zip(reference, zip(*rows.values(), strict=True), strict=True)
    by_direction = [marks([own] * len(others), others) for own, others in columns]
    return dict(zip(rows, map(list, zip(*by_direction, strict=True)), strict=True))


def tested_table(headings: Sequence[str], rows: Mapping[str, Row]) -> Table:
    """Means and deviations, where the first of `rows` is tested against each of the others."""
    first, *others = rows
    signs = marks_against(rows[first], {name: rows[name] for name in others})
    table = [[*headings, "Seeds"]]
    for name, row in rows.items():
        figures = (spread(scores.by_seed) for scores in row)
        table.append(
            [name, *map(str.__add__, figures, signs.get(name, [""] * len(row))), seeds(row)]
        )
    return table
