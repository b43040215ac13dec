"""What each part of MultiTAPPlus and of MultiTAP adds."""

from benchmarks.accuracy.directions import REPEATS, SEVERAL
from benchmarks.accuracy.parts import (
    ABLATED,
    NO_SOURCE,
    NO_TRANSFER,
    PAPER,
    PLUS,
    RECENT_LIGHTGCN,
    REPEAT_MODELS,
    SOURCE_SETS,
)
from benchmarks.accuracy.results import HIT, NDCG, Results
from benchmarks.accuracy.tables import cells
from benchmarks.accuracy.tables.cells import Table, header, ratio_row
from recbole_multitap.data.split import OVERLAPPING
from recbole_multitap.evaluation.segments import APART

# Target-only users have no source, and so count under `Everyone` alone.
_FEW = "test != 'target_only' and events <= 2"
_GROUPS = {
    "No target event": "events == 0",
    "One or two": f"{_FEW} and events > 0",
    "At most two": _FEW,
    "Overlapping": f"test == '{OVERLAPPING}'",
    "Everyone": "events >= 0",
}


def by_target_events(results: Results, label: str, control: str) -> Table:
    """`label` over `control`, for groups of users by their training events in the target."""
    rows, table = [results.row(name, None) for name in (label, control)], [header("Users")]
    for group, condition in _GROUPS.items():
        own, other = ([scores.where(condition) for scores in row] for row in rows)
        table.append(ratio_row(group, own, other))
    few = [scores.where(_FEW) for scores in rows[0]]
    return [*table, cells.users_row("Number with at most two", few)]


def source(results: Results) -> Table:
    return by_target_events(results, PLUS, NO_SOURCE)


def doppelganger(results: Results) -> Table:
    return by_target_events(results, PAPER, NO_TRANSFER)


def over_lightgcn(results: Results) -> Table:
    rows = (
        ratio_row(f"{words}, {name}", *(results.row(m, metric=metric) for m in (PAPER, label)))
        for words, label in (("LightGCN", "LightGCN"), ("With recent draws", RECENT_LIGHTGCN))
        for metric, name in ((NDCG, "NDCG@20"), (HIT, "Hit@5"))
    )
    return [header(f"{PAPER} over"), *rows]


def parts(results: Results) -> Table:
    whole = results.row(PLUS)
    rows = (ratio_row(part, whole, results.row(label)) for part, label in ABLATED.items())
    return [header("With over without"), *rows]


def several_sources(results: Results) -> Table:
    table = [[f"{PLUS} reads", "Validation NDCG@20", "Test NDCG@20", "Seconds to train", "Seeds"]]
    for name, label in SOURCE_SETS.items():
        scores = results.scores(label, SEVERAL)
        figures = map(cells.spread, (scores.fact("valid"), scores.by_seed))
        seconds = cells.number(scores.fact("train_seconds").mean(), ".0f")
        table.append([name, *figures, seconds, cells.seeds([scores])])
    return table


def repeats(results: Results) -> Table:
    tests = (OVERLAPPING, *APART.values())
    rows = {m: [results.scores(m, REPEATS, test) for test in tests] for m in REPEAT_MODELS}
    return cells.tested_table(["Model", "All items", "Repeats", "New items"], rows)
