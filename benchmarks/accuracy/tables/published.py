"""Our figures on the field's benchmarks, beside the published ones."""

import numpy as np

from benchmarks.accuracy.directions import PUBLISHED
from benchmarks.accuracy.parts import PLUS, PUBLISHED_MODELS
from benchmarks.accuracy.results import Results
from benchmarks.accuracy.scores import Row, Scores, geometric_mean, means
from benchmarks.accuracy.tables.cells import Table, number, percent, seeds

# HR@10 / NDCG@10 by target, as Samra et al. (RecSys 2024) report them.
_REPORTED = {
    "CDIMF": "23.85/17.12 20.74/15.11 22.66/14.65 28.57/18.30 9.19/4.53 8.50/4.36",
    "UniCDR": "18.37/10.98 17.85/11.20 22.92/13.83 24.72/13.77 8.78/4.63 10.74/5.89",
}
# The highest NDCG@10 that we found in any paper. docs/results.md names them.
_BEST_REPORTED = np.array([18.44, 16.84, 16.53, 22.64, 4.63, 6.49]) / 100
_WARM = slice(4)
_HEADER = ["Model", *(direction.target.capitalize() for direction in PUBLISHED), "Seeds"]


def _row(results: Results, label: str, metric: str) -> Row:
    return results.row(label, metric=metric, directions=PUBLISHED)


def _ours(results: Results, condition: str) -> Table:
    table = []
    for label in PUBLISHED_MODELS:
        hits, gains = (
            [scores.where(condition) for scores in _row(results, label, metric)]
            for metric in ("hit@10", "ndcg@10")
        )
        pairs = zip(hits, gains, strict=True)
        found = (f"{percent(hit.mean)} / {percent(gain.mean)}" * bool(hit) for hit, gain in pairs)
        table.append([label, *found, seeds(hits)])
    return table


def with_twins(results: Results) -> Table:
    reported = (
        [f"{model}, published", *(cell.replace("/", " / ") for cell in row.split()), ""]
        for model, row in _REPORTED.items()
    )
    return [_HEADER, *_ours(results, "events >= 0"), *reported]


def over_best(results: Results) -> Table:
    row = _row(results, PLUS, "ndcg@10")
    ratios = means(row) / _BEST_REPORTED
    mean = number(geometric_mean(ratios[_WARM]))
    return [
        ["NDCG@10", *_HEADER[1:-1], "Mean of the first four", "Seeds"],
        ["The best published", *map(percent, _BEST_REPORTED), "", ""],
        [f"{PLUS} over it", *map(number, ratios), mean, seeds(row)],
    ]


def without_twins(results: Results) -> Table:
    columns = zip(*(_row(results, label, "has_twin") for label in PUBLISHED_MODELS), strict=True)
    finished: list[Scores] = [max(column, key=bool) for column in columns]
    shares = (number(scores.mean, ".0%") for scores in finished)
    return [_HEADER, ["Share left out", *shares, ""], *_ours(results, "not has_twin")]
