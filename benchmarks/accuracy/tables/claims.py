"""The evidence for the paper's claims."""

from collections.abc import Mapping

from benchmarks.accuracy.directions import HAIR_SKIN
from benchmarks.accuracy.parts import COMPETITORS, PAPER, PAPER_VARIANTS
from benchmarks.accuracy.results import HIT, NDCG, Results
from benchmarks.accuracy.tables.cells import Table, tested_table
from recbole_multitap.studies.analysis import analyze


def _against_paper(results: Results, corner: str, labels: Mapping[str, str]) -> Table:
    rows = {
        name: [results.scores(label, HAIR_SKIN, metric=m) for m in (HIT, "ndcg@5", NDCG)]
        for name, label in {PAPER: PAPER, **labels}.items()
    }
    return tested_table([corner, "Hit@5", "NDCG@5", "NDCG@20"], rows)


def competitors(results: Results) -> Table:
    return _against_paper(results, "Model", {label: label for label in COMPETITORS})


def variants(results: Results) -> Table:
    return _against_paper(results, "Variant", PAPER_VARIANTS)


def heterogeneity(results: Results) -> Table:
    """It takes seconds and no training, so it is not stored."""
    settings = results.jobs.of(HAIR_SKIN, PAPER)[0].settings
    # Both arguments shape only the figures.
    sections = [s for s in analyze(settings, shown=1, min_support=1).sections if s.table]
    rows = ([section.heading, *row] for section in sections for row in section.table[1:])
    return [["Domain", *sections[0].table[0]], *rows]
