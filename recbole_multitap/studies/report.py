"""A comparison as Markdown, LaTeX, CSV and a chart."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure

from dataset_prep.storage import replacing
from recbole_multitap.runs.spreadsheet import guard_text
from recbole_multitap.studies.comparison import METRICS, Comparison
from recbole_multitap.studies.statistics import ALPHA

_NAMES = {"hit": "Hit", "ndcg": "NDCG"}
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"},
    **{"±": r"$\pm$", "†": r"$^\dagger$"},
}


def write_report(comparison: Comparison, folder: Path) -> None:
    labels = guard_text(pa.array(comparison.table.index, pa.string())).to_pylist()
    texts = {
        "md": markdown(comparison),
        "tex": latex(comparison),
        "csv": comparison.table.set_axis(labels).to_csv(
            index_label="model", float_format="%.6g", lineterminator="\n"
        ),
    }
    for suffix, text in texts.items():
        with replacing(folder / f"comparison.{suffix}") as partial:
            partial.write_text(text, encoding="utf-8")
    figure = chart(comparison)
    for suffix in ("png", "pdf"):
        with replacing(folder / f"comparison.{suffix}") as partial:
            figure.savefig(partial, dpi=160)


def markdown(comparison: Comparison) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$])", r"\\\1", " ".join(text.split()))

    header, *rows = ["| " + " | ".join(map(escape, cells)) + " |" for cells in _cells(comparison)]
    table = "\n".join([header, "|---|" + "--:|" * (header.count(" | ")), *rows])
    notes = map(escape, _notes(comparison))
    return "\n\n".join([f"# {escape(comparison.title)}", table, *notes]) + "\n"


def latex(comparison: Comparison) -> str:
    def escape(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    cells = list(_cells(comparison))
    header, *rows = [" & ".join(map(escape, row)) + r" \\" for row in cells]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{escape(comparison.title)}. {' '.join(map(escape, _notes(comparison)))}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def chart(comparison: Comparison) -> Figure:
    table = comparison.table
    longest = max(map(len, table.index))
    figure = Figure((6 + 0.08 * longest, 1.3 + 0.3 * len(table)), layout="constrained")
    figure.suptitle(f"{comparison.title}: mean and deviation over seeds", parse_math=False)
    places = range(len(table))
    colours = ["#0072b2", *["#9aa5b1"] * (len(table) - 1)]
    for axes, metric in zip(figure.subplots(1, 2, sharey=True), METRICS, strict=True):
        axes.barh(places, 100 * table[metric], xerr=100 * table[f"{metric}_sd"], color=colours)
        axes.set_xlabel(f"Test {_NAMES[metric]}@{comparison.k} (%)")
        axes.set_yticks(places, table.index, parse_math=False)
        axes.set_ylim(len(table) - 0.4, -0.6)
        axes.set_xlim(left=0)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _cells(comparison: Comparison) -> Iterator[list[str]]:
    def percent(value: float) -> str:
        return "-" if pd.isna(value) else f"{100 * value:.2f}"

    def headline(row: pd.Series, metric: str) -> str:
        spread = f" ± {percent(row[f'{metric}_sd'])}" if row.seeds > 1 else ""
        return percent(row[metric]) + spread + "†" * bool(row[f"{metric}_p"] < ALPHA)

    hit, ndcg = (f"{_NAMES[metric]}@{comparison.k}" for metric in METRICS)
    yield ["Model", hit, ndcg, f"Warm {hit}", f"Cold {hit}", "Coverage", "Seconds"]
    for label, row in comparison.table.iterrows():
        shares = map(percent, (row.warm_hit, row.cold_hit, row.coverage))
        yield [
            str(label),
            *(headline(row, metric) for metric in METRICS),
            *shares,
            f"{row.seconds:.0f}",
        ]


def _notes(comparison: Comparison) -> Iterator[str]:
    table = comparison.table
    yield (
        f"Percent, over {comparison.users:,} test users; mean ± deviation over "
        f"{table.seeds.max()} seed(s), where the model draws at random. "
        f"† differs from {table.index[0]} (paired t-test over users, Holm's correction, "
        f"p < {ALPHA}). A cold item has no training row. Coverage is the share of the catalogue in "
        "any list. Seconds are for training, reused stages included."
    )
    yield from (f"{label}: {verdict}." for label, verdict in comparison.verdicts.items())
    yield from (f"{label} failed: {reason}" for label, reason in comparison.failures.items())
