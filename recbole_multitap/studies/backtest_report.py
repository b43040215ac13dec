"""A backtest in plain words, tables and charts over time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from recbole_multitap.studies.backtest import EVERYONE, STALE, UPDATED, Backtest
from recbole_multitap.studies.comparison_report import percent
from recbole_multitap.studies.entries import BESTSELLERS
from recbole_multitap.studies.figures import GREY, LINE_COLOURS, wrapped
from recbole_multitap.studies.report import Report, Section
from recbole_multitap.studies.statistics import ALPHA, holm, paired_p, ratio_interval
from recbole_multitap.studies.timeline import NEW, SEGMENTS


def backtest_report(found: Backtest) -> Report:
    """The findings over all users, and then over each segment that has any."""
    segments = found.users.index.get_level_values("segment")
    sections = [_section(found, EVERYONE, found.users)]
    sections += [_section(found, s, found.users[segments == s]) for s in SEGMENTS if s in segments]
    sections.append(Section("Method", notes=list(_method(found))))
    times = {name: found.periods[name].dt.tz_localize(None) for name in ("start", "end")}
    periods = found.periods.assign(**times)
    is_all = periods.segment == EVERYONE
    data = {"backtest": periods[is_all].drop(columns="segment"), "segments": periods[~is_all]}
    return Report("backtest", f"Backtest of {found.title}", sections, data)


def _section(found: Backtest, segment: str, users: pd.DataFrame) -> Section:
    # A user's periods are not independent, so each user counts once in a test or an interval.
    totals, means = users.groupby("user_id").sum(), users.mean()
    first, *tested = labels = found.models
    raw = [
        paired_p(totals[label, UPDATED].values, totals[first, UPDATED].values) for label in tested
    ]
    differs = {label for label, p in zip(tested, holm(raw), strict=True) if p < ALPHA}
    name = f"NDCG@{found.k}"
    table = [["Model", f"{name}, updated", f"{name}, stale"]]
    for label in found.seeds:
        updated, stale = percent(means[label, UPDATED]), percent(means[label, STALE])
        table.append([label, updated + "†" * (label in differs), stale])
    count = f"Times 100, over {len(users):,} lists for {len(totals):,} users."
    if segment == NEW:
        notes = [f"{count} Nothing was known of them, so each model gave them its popular items."]
    else:
        notes = [*_findings(found, first, totals), count]
    starts = found.periods.groupby("period").start.first()
    curves = users[labels].groupby("period").mean().reindex(starts.index).set_axis(starts)
    chart = {"backtest" if segment == EVERYONE else segment: partial(_over_time, curves, name)}
    return Section(f"{segment.replace('_', '-').capitalize()} users", table, notes, chart)


def _findings(found: Backtest, first: str, totals: pd.DataFrame) -> Iterator[str]:
    def compared(label: str, mode: str, other: str) -> str:
        interval = ratio_interval(totals[label, mode].values, totals[other, UPDATED].values)
        if interval is None:
            return "there are too few hits to tell"
        change, low, high = (ratio - 1 for ratio in interval)
        size = f"{abs(change):.1%} {'lower' if change < 0 else 'higher'}"
        doubt = ", which is no clear difference" if low <= 0 <= high else ""
        return f"its NDCG@{found.k} is {size} (95% interval {low:+.1%} to {high:+.1%}){doubt}"

    if first != BESTSELLERS and BESTSELLERS in found.seeds:
        yield f"{first} against current bestsellers: {compared(first, UPDATED, BESTSELLERS)}."
    for label, controls in found.controls.items():
        for words, control in controls.items():
            yield f"What {words} adds to {label}: with it, {compared(label, UPDATED, control)}."
    yield f"What waiting costs {first}: with no update, {compared(first, STALE, first)}."


def _method(found: Backtest) -> Iterator[str]:
    periods = found.periods
    yield (
        f"{periods.period.max()} period(s) run from {periods.start.min():%F %R} to "
        f"{periods.end.max():%F %R} UTC. Each model was fitted, and its settings chosen, on "
        "earlier events alone. At the start of a period it makes a list for each user who then has "
        "an interaction to predict in the target. An item that it could not know of is a miss."
    )
    yield (
        "An updated model has taken in all earlier periods. A stale one stays as it was fitted. "
        f"Current bestsellers are {BESTSELLERS}, updated. A user's segment is where they had "
        "interactions when the period began."
    )
    yield (
        f"Figures are means over {max(found.seeds.values())} seed(s), where the model draws at "
        f"random. Intervals are over users. † differs from {next(iter(found.seeds))} (paired "
        f"t-test over users, Holm's correction, p < {ALPHA})."
    )
    yield from (f"{name} was trained again {n} time(s)." for name, n in found.refits.items() if n)
    yield from (f"{label} failed: {reason}" for label, reason in found.failures.items())


def _over_time(curves: pd.DataFrame, name: str) -> Figure:
    """`curves` has a row for each period's start, and a column for each model and mode."""
    figure = Figure((7.5, 3))
    axes, labels = figure.subplots(), curves.columns.unique(0)
    styles: dict[str, dict[str, Any]] = {
        UPDATED: {"linestyle": "-", "marker": "o"},
        STALE: {"linestyle": ":", "marker": "x"},
    }
    colours = [LINE_COLOURS[place % len(LINE_COLOURS)] for place in range(len(labels))]
    for label, colour in zip(labels, colours, strict=True):
        for mode, style in styles.items():
            axes.plot(curves.index, 100 * curves[label, mode], color=colour, markersize=4, **style)
    keys = [Line2D([], [], color=colour) for colour in colours]
    keys += [Line2D([], [], color=GREY, markersize=4, **style) for style in styles.values()]
    figure.legend(keys, [*wrapped(labels, 24), *styles], loc="outside right upper", frameon=False)
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.set(xlabel="Start of the period", ylabel=f"{name} (%)")
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    return figure
