"""A comparison as the paper's Table 3, with a chart."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from recbole_multitap.studies.comparison import METRICS, Comparison
from recbole_multitap.studies.figures import bars
from recbole_multitap.studies.report import Report, Section
from recbole_multitap.studies.statistics import ALPHA

_NAMES = {"hit": "Hit", "ndcg": "NDCG"}


def comparison_report(comparison: Comparison) -> Report:
    table, hit = comparison.table, f"Hit@{comparison.k}"
    header = [
        "Model",
        *score_header(comparison),
        *(f"Warm {hit}", f"Cold {hit}", "Coverage", "Seconds"),
    ]
    rows = [
        [
            str(label),
            *score_cells(row),
            *map(percent, (row.warm_hit, row.cold_hit, row.coverage)),
            f"{row.seconds:.0f}",
        ]
        for label, row in table.iterrows()
    ]
    notes = [
        f"{method_note(comparison)} A cold item has no training row. Coverage is the share of the "
        "catalogue in any list. Seconds are for training, reused stages included.",
        *(f"{label}: {verdict}." for label, verdict in comparison.verdicts.items()),
        *failure_notes(comparison),
    ]
    chart = partial(bars, table, chart_columns(comparison), table.index[0])
    section = Section("Models compared", [header, *rows], notes, {"comparison": chart})
    return Report("comparison", comparison.title, [section], {"comparison": table.reset_index()})


def percent(value: float) -> str:
    return "-" if pd.isna(value) else f"{100 * value:.2f}"


def score_header(comparison: Comparison) -> list[str]:
    tested = (f"{_NAMES[metric]}@{comparison.k}" for metric in METRICS)
    return [*tested, f"Valid {comparison.valid_metric}"]


def score_cells(row: pd.Series) -> list[str]:
    def cell(column: str) -> str:
        spread = f" ± {percent(row[f'{column}_sd'])}" if row.seeds > 1 else ""
        return percent(row[column]) + spread + "†" * bool(row.get(f"{column}_p", 1) < ALPHA)

    return [cell(column) for column in (*METRICS, "valid")]


def chart_columns(comparison: Comparison) -> dict[str, str]:
    return {metric: f"Test {_NAMES[metric]}@{comparison.k} (%)" for metric in METRICS}


def method_note(comparison: Comparison) -> str:
    table = comparison.table
    return (
        f"Times 100, over {comparison.users:,} test users; mean ± deviation over "
        f"{table.seeds.max()} seed(s), where the model draws at random. "
        f"† differs from {table.index[0]} (paired t-test over users, Holm's correction, "
        f"p < {ALPHA})."
    )


def failure_notes(comparison: Comparison) -> Iterator[str]:
    return (f"{label} failed: {reason}" for label, reason in comparison.failures.items())
