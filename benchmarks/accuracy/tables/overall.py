"""Every model against the baselines on the eight directions, at the cutoff and in the backtest."""

from collections.abc import Mapping, Sequence

from benchmarks.accuracy.directions import EIGHT
from benchmarks.accuracy.parts import BASELINES, PAPER, PEER, PLUS, UPDATED_BASELINES
from benchmarks.accuracy.results import HIT, NDCG, Results
from benchmarks.accuracy.scores import Row, best_of, geometric_mean, means
from benchmarks.accuracy.tables import cells
from benchmarks.accuracy.tables.cells import Table, header, level_row, plain_row, ratio_row
from recbole_multitap.data.split import OVERLAPPING, SOURCE_ONLY, TARGET_ONLY
from recbole_multitap.studies.backtest import STALE, UPDATED
from recbole_multitap.studies.entries import BESTSELLERS

_BEST = "The best baseline"


def against_baselines(own: Row, baselines: Mapping[str, Row], others: Mapping[str, Row]) -> Table:
    """MultiTAPPlus's row, `own`, tested against each of `baselines` and `others`."""
    rows = {**others, **baselines}
    signs, (labels, best) = cells.marks_against(own, rows), best_of(baselines)
    best_signs = [signs[label][place] if label else "" for place, label in enumerate(labels)]
    return [
        header("Model"),
        level_row(PLUS, own),
        *(level_row(label, row, signs[label]) for label, row in rows.items()),
        plain_row(_BEST, labels),
        ratio_row(f"{PLUS} over it", own, best, best_signs),
    ]


def _rows(results: Results, labels: Sequence[str], test: str, metric: str) -> dict[str, Row]:
    return {label: results.row(label, test, metric) for label in labels}


def at_cutoff(results: Results, metric: str = NDCG, test: str = OVERLAPPING) -> Table:
    rows = (_rows(results, labels, test, metric) for labels in (BASELINES, [PAPER, PEER]))
    own, peer = (results.row(label, test, metric) for label in (PLUS, PEER))
    return [*against_baselines(own, *rows), ratio_row(f"{PLUS} over {PEER}", own, peer)]


def source_only(results: Results) -> Table:
    own, bestsellers = (results.row(label, SOURCE_ONLY) for label in (PLUS, BESTSELLERS))
    ratio = ratio_row(f"{PLUS} over {BESTSELLERS}", own, bestsellers)
    return [*at_cutoff(results, test=SOURCE_ONLY), ratio]


def backtest(results: Results) -> Table:
    baselines = _rows(results, UPDATED_BASELINES, UPDATED, NDCG)
    return against_baselines(results.row(PLUS, UPDATED), baselines, {})


def freshness(results: Results) -> Table:
    labels = (PLUS, BESTSELLERS, "UserKNN", "LightGCN")
    rows = (ratio_row(m, results.row(m, UPDATED), results.row(m, STALE)) for m in labels)
    return [header("Updated over stale"), *rows]


def summary(results: Results) -> Table:
    """The geometric means alone, for the README."""
    columns = []
    for metric in (NDCG, HIT):
        best = best_of(_rows(results, BASELINES, OVERLAPPING, metric))[1]
        rows = _rows(results, [PLUS, PEER, PAPER, "LightGCN"], OVERLAPPING, metric)
        columns.append({PLUS: rows[PLUS], f"{_BEST} of each direction": best} | rows)
    table = [["Test %, geometric mean", "NDCG@20", "Hit@5", "Seeds"]]
    for name, row in columns[0].items():
        figures = (cells.percent(geometric_mean(means(column[name]))) for column in columns)
        table.append([name, *figures, cells.seeds(row)])
    return table


def splits(results: Results) -> Table:
    """Of the split, which any finished model tells."""
    table = [["Direction", "Overlapping", "Target-only", "Source-only", "Unreachable"]]
    for direction in EIGHT:
        tests = (OVERLAPPING, TARGET_ONLY, SOURCE_ONLY)
        found = [results.scores(BASELINES[0], direction, test) for test in tests]
        share = cells.number(found[0].fact("unreachable").mean(), ".0%")
        table.append([direction.heading, *(cells.number(s.users, ",") for s in found), share])
    return table


def over_seeds(results: Results) -> Table:
    table = [header("Standard deviation")]
    for label in (PLUS, PAPER, "LightGCN", PEER):
        for metric, name in ((NDCG, "NDCG@20"), (HIT, "Hit@5")):
            row = results.row(label, metric=metric)
            deviations = (cells.percent(scores.by_seed.std()) for scores in row)
            table.append([f"{label}, {name}", *deviations, "", cells.seeds(row)])
    return [[*row[:-2], row[-1]] for row in table]
