"""The accuracy tables' arithmetic on made-up figures, and the planning of their runs."""

import numpy as np
import pandas as pd
import pytest
from generated import generate_domain

from benchmarks.accuracy import pages
from benchmarks.accuracy.directions import HAIR_SKIN
from benchmarks.accuracy.jobs import Jobs
from benchmarks.accuracy.scores import Scores, marks
from benchmarks.accuracy.tables import ablations, overall
from recbole_multitap.models.ease import CrossEASE

USERS = np.arange(40)
NOISE = np.tile([0.01, -0.01], 20)


def scores(*levels, noise=0.0, **columns):
    """A seed for each of `levels`."""
    runs = [pd.DataFrame({"user": USERS, "x": level + noise, **columns}) for level in levels]
    return Scores(runs, "x")


def by_name(table):
    return {name: cells for name, *cells in table}


def test_the_ratio_is_to_each_directions_best_baseline():
    own = [scores(0.1, 0.3, noise=NOISE)] * 8
    baselines = {
        "A": [scores(0.1)] * 4 + [scores(0.025)] * 4,
        "B": [scores(0.05)] * 6 + [scores(0.2), scores(0.4)],
    }
    table = by_name(overall.against_baselines(own, baselines, {}))
    assert table["MultiTAPPlus"] == ["20.00"] * 9 + ["2"]
    assert table["A"] == ["10.00↑"] * 4 + ["2.50↑"] * 4 + ["5.00", "1"]
    assert table["The best baseline"][:8] == list("AAAABBBB")
    ratios = ["2.00↑"] * 4 + ["4.00↑"] * 2 + ["1.00", "0.50↓"]
    assert table["MultiTAPPlus over it"] == [*ratios, f"{128 ** (1 / 8):.2f}", "2 / 1"]


def test_an_unfinished_direction_has_no_figure_and_leaves_no_mean():
    own = [scores(0.2), scores(0.2, 0.2), *[scores()] * 6]
    table = by_name(overall.against_baselines(own, {"A": [scores(0.1)] * 7 + [scores()]}, {}))
    assert table["MultiTAPPlus"] == ["20.00"] * 2 + [""] * 7 + ["1 to 2"]
    assert table["MultiTAPPlus over it"][:9] == ["2.00↑"] * 2 + [""] * 7


def test_gains_are_corrected_for_their_number_and_losses_are_not():
    # p is 0.035.
    higher, lower = scores(0.1035, noise=NOISE), scores(0.1)
    assert marks([higher], [lower]) == ["↑"]
    assert marks([higher, lower], [lower, higher]) == ["", "↓"]


def test_users_with_few_target_events_take_in_the_source_only_and_not_the_target_only():
    tests = np.repeat(["source_only", "overlapping", "overlapping", "target_only"], 10)
    about = {"test": tests, "events": np.repeat([0, 2, 3, 1], 10)}

    class Results:
        def row(self, label, test):
            gains = np.repeat([0.3, 0.1, -0.05, 0], 10) * (label == "with")
            return [scores(0.1, noise=gains, **about)] * 8

    table = by_name(ablations.by_target_events(Results(), "with", "without")[1:])
    firsts = [cells[0].rstrip("↑") for cells in table.values()]
    assert firsts == ["4.00", "2.00", "3.00", "1.25", "1.88", "20"]


def test_every_marker_in_the_docs_names_a_table_and_is_filled_in_place():
    texts = (page.read_text("utf-8") for page in pages.pages())
    marked = {found[2] for text in texts for found in pages.MARKED.finditer(text)}
    assert marked == set(pages.TABLES)
    text = "a\n<!-- table: x -->\nold\n<!-- end -->\nb"
    assert pages.filled(text, {"x": r"\_"}) == text.replace("old\n", "\n\\_\n\n")


def test_a_row_with_no_figure_is_left_out():
    header, unfinished = ["Model", "a", "b", "Seeds"], ["Slow", "", "", "0"]
    text = pages.as_markdown([header, unfinished, ["Quick", "", "1.0", "1"]])
    assert ("Quick" in text, "Slow" in text) == (True, False)
    assert pages.as_markdown([header, unfinished]) == "Not run yet."


@pytest.fixture
def planned(tmp_path):
    (tmp_path / "hair_skin").mkdir()
    for seed, name in enumerate(("hair", "skin")):
        events = generate_domain("games", seed)[0]
        events.to_csv(tmp_path / f"hair_skin/{name}.interactions.csv", index=False)

    def plan():
        jobs = Jobs(tmp_path, tmp_path / "out", seeds=2)
        return jobs.in_order(["directions"], [HAIR_SKIN.name], ["CrossEASE", "iALS", "MultiTAP"])

    return plan


def test_jobs_go_seed_by_seed_and_a_new_version_renews_only_its_own(planned, monkeypatch):
    before = planned()
    assert [job.label for job in before] == ["CrossEASE", *["iALS", "MultiTAP"] * 2]
    monkeypatch.setattr(CrossEASE, "version", CrossEASE.version + 1)
    kept = [old.path == new.path for old, new in zip(before, planned(), strict=True)]
    assert kept == [False, True, True, True, True]
