"""What release 0.2.0 stored still opens.

The archive was written by that release, on a small synthetic pair. Its personas and vectors came
from the stand-in of `llm_server.py`, which is not running now, so any call to it would fail.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from click.testing import CliRunner

import recbole_multitap
from dataset_prep.store.files import file_digest
from recbole_multitap.cli import main

RUNS = [
    *("MultiTAP", "MultiTAPPlus", "TextKNN", "RecentPop", "EASE", "CrossEASE", "LightGCN"),
    *("NeuMF", "ItemKNN", "Joint", "refit", "hidden"),
]
PAPER = {"split": {"protocol": "paper"}, "budget": 0}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "stored/release-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def digests(folder):
    return {path: file_digest(path) for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_the_lists_that_it_gave(name, monkeypatch):
    if name == "Joint":
        pytest.importorskip("recbole_cdr")
        monkeypatch.setenv("MULTITAP_TRUST_MODEL", "cdr_models.Joint")
    before = digests("runs")
    assert json.loads(Path("runs", name, "run.json").read_bytes())["format_version"] == 2
    run, expected = (
        recbole_multitap.load_run(f"runs/{name}"),
        pd.read_parquet(f"lists/{name}.parquet"),
    )
    pd.testing.assert_frame_equal(run.recommend(k=5), expected, atol=1e-4)
    assert run.recommend(k=5).attrs == expected.attrs
    assert len(run.explain("u001")["target"]["recent"]) == 9
    assert digests("runs") == before


def test_what_an_earlier_run_cannot_do_names_the_cure():
    run = recbole_multitap.load_run("runs/MultiTAPPlus")
    history = pd.DataFrame({"user_id": ["v"], "domain": "games", "item_id": "g001"})
    for ask in (
        run.update,
        lambda: run.recommend(history=history),
        lambda: run.recommend(reasons=True),
        lambda: run.similar_items("g001"),
    ):
        with pytest.raises(
            recbole_multitap.InputError, match=r"from release 0\.2\.0.* Train it again"
        ):
            ask()


def test_a_run_keeps_its_vectors_and_personas():
    run = recbole_multitap.load_run("runs/MultiTAP")
    lists = pd.read_parquet("lists/MultiTAP.parquet")
    users, items = run.user_vectors().loc[lists.user_id], run.item_vectors().loc[lists.item_id]
    np.testing.assert_allclose((users.to_numpy() * items.to_numpy()).sum(1), lists.score, atol=1e-5)
    assert run.explain("u001")["source"]["personas"]["price"].startswith("Synthetic price")


def test_under_the_papers_protocol_the_caches_answer_every_call():
    before = recbole_multitap.load_run("runs/MultiTAP")
    run = recbole_multitap.run("MultiTAP", "pair.yaml", **PAPER)
    assert before.result["counts"].items() <= run.result["counts"].items()
    for user in run.users.index:
        for role in ("source", "target"):
            found, expected = (r.explain(user, 1)[role].get("personas") for r in (run, before))
            assert found == expected


def test_an_earlier_split_is_not_taken_for_a_realistic_one():
    run = recbole_multitap.run("Pop", "pair.yaml")
    # The three users of the target alone now count too.
    assert run.recommend("stranger", 99).score.sum() == (18 + 3) * 6


def test_an_earlier_run_is_not_taken_for_this_releases_and_is_replaced_on_request():
    folder = Path("runs/RecentPop")
    with pytest.raises(recbole_multitap.InputError, match="another release"):
        recbole_multitap.run("RecentPop", "pair.yaml", output_dir=folder, **PAPER)
    (folder / "lists.parquet").touch()
    recbole_multitap.run("Pop", "pair.yaml", output_dir=folder, overwrite=True)
    files = json.loads((folder / "run.json").read_bytes())["files"]
    assert {path.name for path in folder.glob("[!.]*")} == {"run.json", "lists.parquet", *files}
    assert "target_rows.parquet" not in files


def test_a_tuned_preset_runs_and_its_study_keeps_its_trials():
    run = recbole_multitap.run(config_files="pair.yaml,tuned/best.yaml", **PAPER)
    assert run.result["model"] == "MultiTAPPlus"
    arguments = ["tune", "--config_files=pair.yaml", "--model=EASE", "--trials=1"]
    outcome = CliRunner().invoke(main, [*arguments, "--output_dir=tuned"])
    assert outcome.exit_code == 0, outcome.output
    studies = optuna.get_all_study_summaries("sqlite:///tuned/study.sqlite")
    assert sorted(study.n_trials for study in studies) == [1, 2]


def test_a_comparison_is_made_again_from_new_runs_and_keeps_the_old():
    before = digests("compared/runs")
    arguments = ["compare", "--config_files=pair.yaml", "--models=Pop,RecentPop"]
    outcome = CliRunner().invoke(
        main, [*arguments, "--split.protocol=paper", "--output_dir=compared"]
    )
    assert outcome.exit_code == 0, outcome.output
    assert before.items() < digests("compared/runs").items()
    assert len(list(Path("compared/runs").iterdir())) == 4
