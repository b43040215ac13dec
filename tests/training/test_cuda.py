"""The CUDA path. All of it is skipped without a GPU."""

import group_gradients
import pandas as pd
import pytest
import torch
import yaml
from launch import torchrun
from shop import as_update, between, live_shop

import recbole_multitap
from recbole_multitap.models.registry import OWN_MODELS, create_model
from recbole_multitap.runs.experiment import prepare_split
from recbole_multitap.runs.settings import load_settings
from recbole_multitap.training.trainer import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CUDA, GPU = torch.device("cuda", 0), {"use_gpu": True}


@pytest.fixture
def on_gpu(quick):
    return quick | GPU


@pytest.fixture
def config(on_gpu, tmp_path):
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(on_gpu))
    return tmp_path / "c.yaml"


@pytest.mark.parametrize(
    "model", [*OWN_MODELS, "BPR", "NGCF", "NeuMF", "MultiVAE", "cdr_models.Staged"]
)
def test_a_model_trained_on_cuda_serves_on_the_cpu(model, on_gpu, metrics_of):
    if model.startswith("cdr_models"):
        pytest.importorskip("recbole_cdr")
    run = recbole_multitap.run(model, **on_gpu)
    assert metrics_of(run, on_gpu).items() <= run.result["test"].items()


@pytest.mark.parametrize("model", ["MultiTAP", "MultiTAPPlus", "LightGCN"])
def test_hidden_users_are_served_and_the_model_is_refitted(model, on_gpu):
    split = on_gpu["split"] | {"hidden_users": 0.2}
    run = recbole_multitap.run(model, **on_gpu | {"split": split, "refit": True})
    assert run.result["source_only"]["test"]["users"] > 0
    assert len(run.recommend(k=5)) == 5 * len(run.users)


@pytest.mark.parametrize("model", ["MultiTAP", "MultiTAPPlus", "LightGCN"])
def test_a_model_trained_on_cuda_is_updated_alike_in_memory_and_from_disk(model, pair_in, tmp_path):
    shop = live_shop()
    run = recbole_multitap.run(model, **pair_in(tmp_path, **between(shop, end=10)) | GPU)
    later = as_update(between(shop, start=10))
    updated = run.update(**later)
    stored = run.update(**later, output_dir=tmp_path / "updated")
    assert len(updated.users) > len(run.users)
    pd.testing.assert_frame_equal(
        updated.recommend(k=5), recbole_multitap.load_run(stored.path).recommend(k=5)
    )


def test_the_gradients_are_those_of_the_cpu(config):
    # The two devices draw other numbers.
    cases = [
        case | {"dropout_prob": 0}
        for case in group_gradients.CASES
        if "exact_users" not in case and case["model"] != "NGCF"
    ]
    found, expected = (group_gradients.gradients(config, cases, d) for d in (CUDA, "cpu"))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("model", ["MultiTAP", "LightGCN"])
def test_a_stopped_run_resumes_to_the_very_same_weights(model, on_gpu, tmp_path):
    settings = load_settings((), on_gpu | {"model": model})
    split = prepare_split(settings)

    def stop(stage, epoch, score):
        if epoch == 2:
            raise KeyboardInterrupt

    def train(folder, watch=None):
        trainer = Trainer(split, settings, CUDA, folder, folder, watch=watch)
        return create_model(settings).fit(split.dataset, trainer).state()

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "stopped", stop)
    resumed, whole = train(tmp_path / "stopped"), train(tmp_path / "whole")
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_a_job_over_every_gpu_ends_like_one_process(config, on_gpu, tmp_path):
    """With one GPU this covers joining and leaving a job, but no exchange."""
    arguments = ("-m", "recbole_multitap", "run", f"--config_files={config}", "--model=MultiTAP")
    outcome = torchrun(*arguments, processes=torch.cuda.device_count())
    assert outcome.returncode == 0, outcome.stderr
    alone = recbole_multitap.run(
        "MultiTAP", **on_gpu | {"output_dir": tmp_path / "alone", "data_path": tmp_path / "own"}
    )
    job = recbole_multitap.load_run(tmp_path / "run")
    pd.testing.assert_frame_equal(job.user_vectors(), alone.user_vectors(), atol=1e-3)
