"""The tables by name, and their places in the docs."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from benchmarks.accuracy.results import HIT, Results
from benchmarks.accuracy.tables import ablations, claims, overall, published
from benchmarks.accuracy.tables.cells import Table
from dataset_prep.store.files import replacing
from recbole_multitap.studies.markup import markdown_table

ROOT = Path(__file__).parents[2]
TABLES: dict[str, Callable[[Results], Table]] = {
    "summary": overall.summary,
    "splits": overall.splits,
    "ndcg": overall.at_cutoff,
    "hit": partial(overall.at_cutoff, metric=HIT),
    "seeds": overall.over_seeds,
    "source-only": overall.source_only,
    "source": ablations.source,
    "multitap": ablations.over_lightgcn,
    "doppelganger": ablations.doppelganger,
    "backtest": overall.backtest,
    "freshness": overall.freshness,
    "ablation": ablations.parts,
    "sources": ablations.several_sources,
    "repeats": ablations.repeats,
    "published": published.with_twins,
    "over-published": published.over_best,
    "without-twins": published.without_twins,
    "heterogeneity": claims.heterogeneity,
    "competitors": claims.competitors,
    "variants": claims.variants,
}
MARKED = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def as_markdown(table: Table) -> str:
    """Without the rows that have no figure yet."""
    header, *rows = table
    figures = slice(1, -1 if header[-1] == "Seeds" else None)
    rows = [row for row in rows if any(row[figures])]
    return markdown_table([header, *rows]) if rows else "Not run yet."


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def filled(text: str, tables: Mapping[str, str]) -> str:
    """`text` with each pair of markers holding the table that it names."""
    return MARKED.sub(lambda found: f"{found[1]}\n{tables[found[2]]}\n\n{found[3]}", text)


def write_pages(tables: Mapping[str, str]) -> None:
    for page in pages():
        text = page.read_text("utf-8")
        if (new := filled(text, tables)) != text:
            with replacing(page) as partial_page:
                partial_page.write_text(new, "utf-8")
