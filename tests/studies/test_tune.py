import json
import signal
import subprocess
import sys

import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

import recbole_multitap
from recbole_multitap.cli import main
from recbole_multitap.evaluation.full_ranking import Evaluation
from recbole_multitap.runs.settings import load_settings
from recbole_multitap.studies import tuning
from recbole_multitap.studies.spaces import Space

RATES = "--space={learning_rate: {low: 0.0001, high: 0.1, log: true}}"


@pytest.fixture
def arguments(quick, tmp_path):
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(quick))
    return ["tune", f"--config_files={tmp_path / 'c.yaml'}", "--model=BPR"]


@pytest.fixture
def tune(arguments, tmp_path):
    def call(*more):
        outcome = CliRunner().invoke(main, [*arguments, *more])
        assert outcome.exit_code == 0, outcome.output
        return pd.read_csv(tmp_path / "run/trials.csv")

    return call


def test_multitaps_space_is_the_papers_less_what_the_command_line_fixes():
    space = Space("demo", {"model": "MultiTAP", "train_neg_sample_args.sample_num": "1"})
    assert space.dimensions == {
        "dropout_prob": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7],
        "reg_weight": [1e-4, 5e-4, 1e-3, 5e-3],
    }
    whole = Space("demo", {"model": "MultiTAP"})
    assert whole.dimensions["train_neg_sample_args.sample_num"] == [1, 3, 5]


def test_it_tests_only_the_best_and_its_preset_repeats_that_run(tune, tmp_path, monkeypatch):
    parts, construct = [], Evaluation.__init__

    def note(evaluation, domain, part, *rest):
        parts.append(part)
        construct(evaluation, domain, part, *rest)

    monkeypatch.setattr(Evaluation, "__init__", note)
    trials = tune(RATES, "--trials=6", "--epochs=5")
    # The one run's three segments.
    assert parts[parts.index("test") - 1 :] == ["valid", "test"] * 3
    assert trials.score.nunique() > 3
    assert trials.learning_rate.isna().tolist() == [True] + [False] * 5

    (tested,) = tmp_path.glob("run/runs/*/result.json")
    files = [tmp_path / "c.yaml", tmp_path / "run/best.yaml"]
    again = recbole_multitap.run(config_files=files, output_dir=tmp_path / "again").result
    assert again["test"] == json.loads(tested.read_bytes())["test"]
    assert again["valid"]["ndcg@20"] == pytest.approx(trials.score.max(), abs=6e-5)


@pytest.mark.parametrize("model", ["MultiTAP", "MultiTAPPlus", "NGCF", "TextKNN", "ItemKNN"])
def test_each_kind_of_model_has_a_space_that_changes_its_score(tune, model):
    assert (
        tune(f"--model={model}", "--trials=3", *["--k=5"] * (model == "ItemKNN")).score.nunique()
        > 1
    )


def test_more_trials_continue_the_study(tune):
    first, more = tune(RATES, "--trials=2"), tune(RATES, "--trials=4")
    pd.testing.assert_frame_equal(more.head(2), first)
    assert more.learning_rate.nunique() == 3


def test_hopeless_trials_are_pruned_and_diverging_ones_survived(tune):
    space = "--space={learning_rate: [1e-9, 2e-9, 3e-9, 0.011, 0.012, 0.013, 0.014, 1e30]}"
    trials = tune(space, "--trials=24", "--epochs=14", "--stopping_step=14")
    outcomes = trials.outcome.str.split().str[0]
    assert "pruned" in set(outcomes[trials.learning_rate < 1e-8])
    assert set(outcomes[trials.learning_rate > 1]) == {"failed:"}


def test_a_time_budget_ends_it_with_a_result(tune, tmp_path):
    assert tune(RATES, "--trials=500", "--minutes=0.0001").outcome.tolist() == ["finished"]
    assert (tmp_path / "run/report.html").exists()


def test_a_killed_trial_is_replaced_and_the_given_settings_still_run(tune, arguments, monkeypatch):
    killer = """
import os, sys, time
from recbole_multitap.cli import main
from recbole_multitap.training.trainer import Trainer
Trainer.fit = lambda *_: (time.sleep(0.5), os.kill(os.getpid(), 9))
main(sys.argv[1:])
"""
    killed = subprocess.run([sys.executable, "-c", killer, *arguments, RATES, "--trials=2"])
    assert killed.returncode == -signal.SIGKILL
    monkeypatch.setattr(tuning, "SILENCE", 6)
    trials = tune(RATES, "--trials=2")
    assert trials.outcome.tolist() == ["interrupted", "finished", "finished"]
    assert trials.learning_rate[1:].isna().sum() == 1


def test_two_workers_share_a_study_through_a_url(arguments, tmp_path):
    # Neither ends its first trial until the other has begun one.
    worker = """
import pathlib, sys, time
from recbole_multitap.cli import main
from recbole_multitap.training.trainer import Trainer
fit, folder = Trainer.fit, pathlib.Path(sys.argv[1]).parent
def meet(*arguments):
    pathlib.Path(sys.argv[1]).touch()
    for _ in range(1200):
        if len(list(folder.glob("*.began"))) < 2:
            time.sleep(0.1)
    return fit(*arguments)
Trainer.fit = meet
main(sys.argv[2:])
"""
    shared = [*arguments, RATES, "--trials=6", f"--storage=sqlite:///{tmp_path}/shared.db"]
    workers = [
        subprocess.Popen(
            [
                sys.executable,
                "-c",
                worker,
                tmp_path / f"{name}.began",
                *shared,
                f"--output_dir={tmp_path / name}",
            ],
            stderr=subprocess.PIPE,
            text=True,
        )
        for name in "ab"
    ]
    logs = [process.communicate()[1].splitlines() for process in workers]
    assert [process.returncode for process in workers] == [0, 0], logs
    ran = [[int(line.split()[1]) for line in log if line.startswith("Trial ")] for log in logs]
    assert all(ran)
    numbers = sorted(ran[0] + ran[1])
    assert numbers in (list(range(6)), list(range(7)))
    assert pd.read_csv(next(tmp_path.glob("[ab]/trials.csv"))).trial.tolist() == numbers


@pytest.mark.parametrize(
    ("argument", "cure"),
    [
        ("--model=Pop", "nothing to search"),
        ("--space={lerning_rate: [1]}", "Did you mean 'learning_rate'?"),
        ("--space={learning_rate: [0.1, fast]}", "not 'fast'"),
        ("--space={learning_rate: {low: 1, high: 0}}", "a list, or a range"),
        ("--space={epochs: {low: 1.5, high: 9}}", "valid integer"),
        ("--space={train_neg_sample_args: [{sample_num: 1}]}", "is a block"),
        ("--space={split.cutoff: [2020-01-01]}", "multitap compare"),
        ("--space={temperature: [0.1, 0.2]}", "BPR has no setting 'temperature'"),
        ("--space={eval_step: [1, 2]}", "BPR has no setting 'eval_step'"),
        ("--space=missing.yaml", "missing.yaml"),
        ("--storage=nosuch://me:secret@127.0.0.1/db", "install its driver"),
    ],
)
def test_bad_input_gets_the_cure(arguments, argument, cure):
    outcome = CliRunner().invoke(main, [*arguments, argument])
    assert outcome.exit_code == 1
    assert cure in outcome.stderr
    assert "secret" not in outcome.output


def test_a_second_round_builds_on_the_first_ones_preset(tune, arguments, tmp_path):
    first, second = tmp_path / "first/best.yaml", tmp_path / "run/best.yaml"
    tune("--space={learning_rate: [0.1]}", "--trials=2")
    more = ["--space={weight_decay: [1e-5]}", "--trials=2"]
    refused = CliRunner().invoke(main, [*arguments, f"--config_files={second}", *more])
    assert "best.yaml is an input" in refused.stderr
    second.parent.rename(first.parent)
    trials = tune(f"--config_files={first}", *more)
    assert load_settings([tmp_path / "c.yaml", second]).options["learning_rate"] == 0.1
    (result,) = (json.loads(path.read_bytes()) for path in tmp_path.glob("run/runs/*/result.json"))
    assert result["valid"]["ndcg@20"] >= trials.score[0] - 6e-5


def test_ranges_of_whole_numbers_and_parts_left_out_by_a_file_are_kept(tune, tmp_path):
    drawn = tune("--model=ItemKNN", "--k=5", "--space={k: {low: 3, high: 20}}", "--trials=3").k
    assert (drawn[1:] % 1 == 0).all()
    (tmp_path / "p.yaml").write_text("extends: demo\nmodel: MultiTAPPlus\nwithout: [text]")
    assert all("text" in parts for parts in Space(tmp_path / "p.yaml", {}).dimensions["without"])


def test_other_users_interactions_make_another_study_of_multitap(tune, tmp_path):
    first = tune("--model=MultiTAP", "--trials=1")
    rows = pd.read_csv(tmp_path / "games.interactions.csv")
    others = rows[rows.item_id < "g020"].assign(user_id="x" + rows.user_id, rating=1)
    pd.concat([rows, others]).to_csv(tmp_path / "games.interactions.csv", index=False)
    assert tune("--model=MultiTAP", "--trials=1").score[0] != first.score[0]
