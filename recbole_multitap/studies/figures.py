"""The look that all figures share, and the charts that several studies draw."""

import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping
from io import BytesIO
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#9aa5b1"
# Okabe and Ito's, which colour-blind readers can tell apart.
LINE_COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    # A name with two dollar signs is no formula.
    "text.parse_math": False,
    "text.usetex": False,
    # Publishers refuse the default, Type 3.
    "pdf.fonttype": 42,
}
# For the scripts that matplotlib's own font lacks.
_MORE_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")


def render(draw: Callable[[], Figure]) -> tuple[bytes, bytes]:
    """The figure as PNG and as PDF."""
    fonts = ["DejaVu Sans", *sorted(set(_MORE_FONTS) & set(get_font_names()))]
    png, pdf = BytesIO(), BytesIO()
    with matplotlib.rc_context({**_STYLE, "font.family": fonts}), warnings.catch_warnings():
        # One for each character. The tables beside a figure hold its names in full.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw()
        figure.savefig(png, format="png", dpi=200)
        # The layout is settled, and is half of the work.
        figure.set_layout_engine("none")
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()


def wrapped(names: Iterable[str], width: int, lines: int = 2) -> list[str]:
    """Names that fit an axis without running into one another."""
    return [textwrap.fill(name, width, max_lines=lines, placeholder="…") for name in names]


def bars(table: pd.DataFrame, columns: Mapping[str, str], leading: str) -> Figure:
    """A panel of percentages for each of `columns`, under its label. `COLUMN_sd` is the whisker,
    and the row `leading` stands out."""
    figure = Figure((7.5, 0.8 + 0.34 * len(table)))
    places = range(len(table))
    colours = [BLUE if label == leading else GREY for label in table.index]
    for axes, (column, label) in zip(
        figure.subplots(1, len(columns), sharey=True), columns.items(), strict=True
    ):
        axes.barh(places, 100 * table[column], xerr=100 * table[f"{column}_sd"], color=colours)
        axes.set(xlabel=label, ylim=(len(table) - 0.4, -0.6))
        axes.set_xlim(left=0)
        axes.set_yticks(places, wrapped(table.index, 36))
    return figure


def curves(table: pd.DataFrame, columns: Mapping[str, str]) -> Figure:
    """As `bars`, against the numbers of the index, whose name labels them."""
    figure = Figure((7.5, 2.5))
    for axes, (column, label) in zip(
        figure.subplots(1, len(columns)), columns.items(), strict=True
    ):
        values, spread = 100 * table[column], 100 * table[f"{column}_sd"]
        axes.errorbar(table.index, values, spread, marker="o", markersize=4, color=BLUE, capsize=2)
        axes.set(xlabel=table.index.name, ylabel=label)
        # From zero, so that noise does not pass for a trend.
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    return figure
