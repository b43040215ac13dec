"""`recommend` and `backtest` in two processes on loopback."""

import json

import pytest
import watched_job
import yaml
from click.testing import CliRunner
from launch import torchrun
from shop import live_shop

import recbole_multitap
from recbole_multitap.cli import main


@pytest.fixture
def alone(monkeypatch):
    """Runs a command in this process, with the job's batches."""
    name = "recbole_multitap.runs.lists.FEWEST_USERS_A_BATCH"
    monkeypatch.setattr(name, watched_job.USERS_A_BATCH)

    def run(*arguments):
        outcome = CliRunner().invoke(main, list(map(str, arguments)))
        assert outcome.exit_code == 0, outcome.output

    return run


def in_two_processes(*commands):
    """Standard error, and each process's count of users and exit statuses."""
    outcome = torchrun(watched_job.__file__, json.dumps(commands, default=str))
    assert outcome.returncode == 0, outcome.stderr
    lines = (line for line in outcome.stdout.splitlines() if line.startswith('{"rank"'))
    first, second = map(json.loads, lines)
    assert min(first["ranked"], second["ranked"]) > (first["ranked"] + second["ranked"]) / 4
    assert first["statuses"] == second["statuses"]
    return outcome.stderr, first["statuses"]


def test_two_processes_write_the_lists_of_one_and_report_an_error_once(quick, tmp_path, alone):
    run = recbole_multitap.run("MultiTAPPlus", **quick).path
    (tmp_path / "mine.csv").write_text("my,file\n")
    (tmp_path / "0.txt").write_text("u001\n")
    errors = {
        # Met by rank 0 alone, by rank 1 alone, and by both.
        "mine.csv exists": f"--output={tmp_path}/mine.csv",
        "1.txt' does not exist": f"--users={tmp_path}/RANK.txt",
        "Cannot exclude 'all'": "--exclude=all",
        "The processes differ": "--topk=1RANK",
    }
    options = {"csv": ["--topk=3", "--reasons"], "parquet": []}
    said, statuses = in_two_processes(
        *(["recommend", run, option] for option in errors.values()),
        *(
            ["recommend", run, f"--output={tmp_path}/job.{kind}", *options[kind]]
            for kind in options
        ),
    )
    assert statuses == [1, 1, 1, 1, 0, 0]
    assert [said.count(words) for words in (*errors, "Error", "Users, by")] == [1, 1, 1, 1, 4, 2]
    for kind, more in options.items():
        alone("recommend", run, f"--output={tmp_path}/alone.{kind}", *more)
        assert (tmp_path / f"job.{kind}").read_bytes() == (tmp_path / f"alone.{kind}").read_bytes()


def test_two_processes_write_the_backtest_of_one_and_report_an_error_once(pair_in, tmp_path, alone):
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(pair_in(tmp_path, **live_shop())))
    command = ["backtest", f"--config_files={tmp_path}/c.yaml", "--models=TextKNN", "--periods=2"]
    alone(*command)
    written = {path: path.read_bytes() for path in (tmp_path / "run").glob("[!.]*.*")}
    for path in written:
        path.unlink()
    said, statuses = in_two_processes([*command, "--split.cutoff=2021-01-01"], command)
    assert statuses == [1, 0]
    assert said.count("Error") == said.count("Choose a split.cutoff") == 1
    assert {"backtest.csv", "report.html"} < {path.name for path in written}
    assert [path.name for path in written if path.read_bytes() != written[path]] == []
