import math
import os

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from generated import CUTOFF_SECONDS, generate_domain
from scipy import stats

from recbole_multitap import load_run
from recbole_multitap.cli import main
from recbole_multitap.runs.settings import load_settings
from recbole_multitap.studies.comparison import Comparison
from recbole_multitap.studies.comparison_report import comparison_report
from recbole_multitap.studies.entries import plan_entries
from recbole_multitap.studies.statistics import holm, paired_p
from recbole_multitap.studies.worker import RunFailed, Worker

MODELS = "crossease,BPR/learning_rate=1e30,Random,Pop"


def test_holm_matches_a_hand_worked_case():
    np.testing.assert_allclose(holm([0.04, 0.01, 0.03, 0.6]), [0.09, 0.04, 0.09, 0.6])


def test_the_paired_test_agrees_with_scipy_and_finds_nothing_between_equals():
    one, other = np.random.default_rng(0).random((2, 50))
    assert paired_p(one, other) == pytest.approx(stats.ttest_rel(one, other).pvalue)
    assert paired_p(one, one) == 1


def games_that_only_the_source_explains():
    """A user's one training row says nothing of their taste, unless they are among the first 60.
    One item in each category has no training row."""
    rows, items = generate_domain("games", 2, users=240)
    early = rows.timestamp < CUTOFF_SECONDS
    rows.loc[early & ((rows.user_id >= "u060") | (rows.item_id >= "g042")), "item_id"] = "g000"
    return rows.drop_duplicates(["user_id", "item_id"]), items


@pytest.fixture(scope="module")
def study(pair_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    tables = {
        "books": generate_domain("books", 1, users=240),
        "games": games_that_only_the_source_explains(),
    }
    (folder / "c.yaml").write_text(yaml.safe_dump(pair_in(folder, **tables)))
    arguments = [
        "compare",
        f"--config_files={folder / 'c.yaml'}",
        f"--models={MODELS}",
        "--seeds=2",
    ]
    return folder / "run", arguments, CliRunner().invoke(main, arguments)


def test_the_table_agrees_with_the_runs_and_their_lists(study):
    folder, _, _ = study
    table = pd.read_csv(folder / "comparison.csv", index_col="model")
    assert table.seeds.to_dict() == {
        "CrossEASE": 1,
        "Random": 2,
        "Pop": 1,
        "CrossEASE without source": 1,
    }
    runs = [load_run(path) for path in (folder / "runs").glob("*-Random-*")]
    hits = [run.result["test"]["hit@5"] for run in runs]
    assert table.hit["Random"] == pytest.approx(np.mean(hits), abs=1e-4)
    assert table.hit_sd["Random"] == pytest.approx(abs(hits[0] - hits[1]) / math.sqrt(2), abs=1e-4)

    rows, _ = games_that_only_the_source_explains()
    later = rows[rows.timestamp >= CUTOFF_SECONDS].groupby("user_id")
    test = later.apply(lambda user: user.iloc[len(user) // 2 :]).reset_index(0)
    cold, shares = test[test.item_id >= "g042"], []
    for run in runs:
        found = run.recommend(k=5, exclude="train,valid").merge(cold, on=["user_id", "item_id"])
        shares.append(found.user_id.nunique() / cold.user_id.nunique())
    assert table.cold_hit["Random"] == pytest.approx(np.mean(shares), abs=1e-5)
    assert (table.cold_hit["Pop"], table.coverage["Random"]) == (0, 1)
    assert table.hit_p["Random"] < 0.001


def test_it_reports_the_source_and_a_failure_in_every_format(study):
    folder, _, outcome = study
    assert outcome.exit_code == 1
    for suffix in ("md", "tex"):
        text = (folder / f"comparison.{suffix}").read_text(encoding="utf-8")
        assert "CrossEASE: the source helped" in text
        assert r"BPR/learning\_rate=1e30 failed" in text
    assert (folder / "comparison.png").read_bytes().startswith(b"\x89PNG")


def test_a_second_call_trains_nothing_that_is_finished(study):
    folder, arguments, first = study
    stamps = {path: path.stat().st_mtime_ns for path in folder.glob("runs/*/result.json")}
    assert CliRunner().invoke(main, arguments).stdout == first.stdout
    assert {path: path.stat().st_mtime_ns for path in folder.glob("runs/*/result.json")} == stamps


def test_a_mistyped_model_stops_it_before_any_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = CliRunner().invoke(main, ["compare", "--config_files=demo", "--models=Pop,EASY"])
    assert "Did you mean 'EASE'?" in outcome.stderr
    assert not list(tmp_path.iterdir())


class Fatal:
    """Ends the process that receives it."""

    def __reduce__(self):
        return os._exit, (9,)


def test_the_worker_outlives_a_run_whose_process_dies(quick, tmp_path):
    settings = load_settings((), quick | {"model": "Pop"})
    with Worker(tmp_path / "runs", 0) as worker:
        with pytest.raises(RunFailed, match="died"):
            worker.run(settings.with_options({"fatal": Fatal()}))
        assert load_run(worker.run(settings)).result["model"] == "Pop"


def test_labels_stay_text(study, tmp_path):
    table = (
        pd.read_csv(study[0] / "comparison.csv", index_col="model")
        .head(1)
        .set_axis([r"=a|$\b{$<i>"])
    )
    comparison = Comparison("R&D", 5, "ndcg@20", 1, table.rename_axis("model"), {}, {}, {})
    page = comparison_report(comparison).write(tmp_path).read_text(encoding="utf-8")
    assert "<h1>R&amp;D</h1>" in page
    assert "&lt;i&gt;</td>" in page
    assert r"| =a\|\$\\b{\$\<i\> |" in (tmp_path / "comparison.md").read_text(encoding="utf-8")
    assert r"=a\textbar{}\$\textbackslash{}b\{\$" in (tmp_path / "comparison.tex").read_text(
        encoding="utf-8"
    )
    assert "\n'=a|" in (tmp_path / "comparison.csv").read_text(encoding="utf-8")


def test_models_with_different_measures_stop_it_before_any_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for other in ("Pop/topk=3", "Pop/valid_metric=hit@5"):
        arguments = ["compare", "--config_files=demo", f"--models=Pop,{other}"]
        assert "one measure" in CliRunner().invoke(main, arguments).stderr
    assert not list(tmp_path.iterdir())


def test_a_control_lacks_the_source_and_all_else_that_its_model_lacks():
    _, control = plan_entries(["MultiTAPPlus"], 1, "demo", {"without": "text"})
    assert control.runs[0].options == {"without": ["text", "source"]}
    assert len(plan_entries(["MultiTAPPlus"], 1, "demo", {"without": "source"})) == 1
    assert len(plan_entries(["MultiTAP"], 1, "demo", {"transfer_weight": 0})) == 1
