"""What release 0.1.0 stored still opens. The archive has runs on the synthetic pair of
`generated.py`, and beside each the lists that it gave then."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import recbole_multitap
from recbole_multitap.runs.settings import load_settings

MODELS = ["MultiTAP", "MultiTAPPlus", "TextKNN"]


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).parent / "stored" / "runs-v1.tar.xz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    return tmp_path / "stored"


@pytest.mark.parametrize("model", MODELS)
def test_a_run_of_format_1_gives_the_lists_that_it_gave(stored, model):
    assert json.loads((stored / model / "run.json").read_bytes())["format_version"] == 1
    run = recbole_multitap.load_run(stored / model)
    expected = pd.read_parquet(stored / f"{model}.parquet")
    pd.testing.assert_frame_equal(run.recommend(k=5), expected, atol=1e-4)
    assert len(run.explain(expected.user_id[0])["target"]["recent"]) > 0


def test_the_same_settings_still_name_the_same_run(stored, quick):
    changes = {"epochs": 2, "embedding_size": 8, "ffn_size": 8, "learning_rate": 0.002}
    record = json.loads((stored / "MultiTAP" / "run.json").read_bytes())
    assert load_settings((), quick | changes).training == record["training"]


def test_replacing_a_run_removes_its_files_and_no_others(stored, quick):
    folder = stored / "MultiTAPPlus"
    (folder / "lists.parquet").touch()
    run = recbole_multitap.run("Pop", **quick | {"output_dir": folder}, overwrite=True)
    left = {path.name for path in folder.glob("[!.]*")}
    assert left == {"run.json", "lists.parquet", *(path.name for path in run.files)}
    assert "target_titles.safetensors" not in left
