import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

from recbole_multitap import load_run
from recbole_multitap.cli import main
from recbole_multitap.studies.ablations import ABLATIONS


@pytest.fixture(scope="module")
def study(pair_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ablate")
    (folder / "c.yaml").write_text(yaml.safe_dump(pair_in(folder)))
    arguments = ["ablate", f"--config_files={folder / 'c.yaml'}", "--seeds=1"]
    outcome = CliRunner().invoke(main, arguments)
    assert outcome.exit_code == 0, outcome.output
    return folder


def test_every_variant_is_a_row_and_a_different_model(study):
    table = pd.read_csv(study / "run/ablation.csv")
    assert len(table) == sum(len(ablation.variants) for ablation in ABLATIONS.values())
    assert set(table.ablation[table.setting == "MultiTAP"]) == set(ABLATIONS)
    runs = [load_run(path) for path in study.glob("run/runs/*")]
    assert len({run.user_vectors().to_numpy().tobytes() for run in runs}) == table.setting.nunique()


def test_a_row_holds_the_result_of_its_setting(study):
    table = pd.read_csv(study / "run/ablation.csv", index_col="variant")
    for path in study.glob("run/runs/*"):
        if (
            json.loads((path / "run.json").read_bytes())["training"]["options"]["aggregation"]
            == "concat"
        ):
            result = load_run(path).result
    row = table.loc["Concatenation"]
    expected = [result["test"]["ndcg@5"], result["valid"]["ndcg@20"]]
    assert [row.ndcg, row.valid] == pytest.approx(expected, abs=6e-5)


def test_variants_share_their_stages(study):
    # Two LightGCNs, and a source stage for MultiTAP, 2 styles, 2 aggregations and 5 criteria.
    assert len(list(study.glob("prepared/_cache/stages/*.safetensors"))) == 2 + 1 + 2 + 2 + 5
    stages = pd.read_csv(study / "run/stages.csv")
    assert list(stages.stage) == ["lightgcn_source", "lightgcn_target", "source", "target"]


def test_the_page_holds_every_figure_and_says_who_wrote_the_personas(study):
    page = (study / "run/report.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") == len(list(study.glob("run/*.pdf"))) == len(ABLATIONS) + 1
    assert "templates, not an LLM" in page


@pytest.mark.parametrize(
    ("argument", "cure"),
    [
        ("--ablations=trasfer", "Did you mean 'transfer'?"),
        ("--model=BPR", "multitap compare"),
        ("--transfer_weight=0", "above 0"),
        ("--persona.style=single_raw", "set persona.style to multi"),
    ],
)
def test_bad_input_stops_it_before_any_run(argument, cure, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cure in CliRunner().invoke(main, ["ablate", "--config_files=demo", argument]).stderr
    assert not list(tmp_path.iterdir())


def test_greek_letters_and_other_scripts_survive_a_cp1252_stream(study, tmp_path):
    arguments = [f"--config_files={study / 'c.yaml'}", "--ablations=weight", "--seeds=1"]
    arguments += ["--target_domain.dataset=游戏", f"--output_dir={tmp_path}", "--epochs=1"]
    command = [sys.executable, "-m", "recbole_multitap", "ablate", *arguments]
    command += [f"--data_path={tmp_path / 'prepared'}"]
    shutil.copytree(study / "prepared/_cache", tmp_path / "prepared/_cache")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    outcome = subprocess.run(command, capture_output=True, env=environment)
    assert outcome.returncode == 0, outcome.stderr
    assert b"Traceback" not in outcome.stderr
    assert "books to 游戏" in outcome.stdout.decode()
    assert "| λ |" in outcome.stdout.decode()
