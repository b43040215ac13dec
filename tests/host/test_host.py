"""Our models and metrics against RecBole's own, and each of its traps."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from generated import generate_domain
from recbole.data.interaction import Interaction
from recbole.model.general_recommender import BPR, LightGCN
from recbole.trainer import Trainer
from recbole.utils import ModelType
from stock import copy_embeddings, load_stock

import recbole_multitap
from dataset_prep.store.folder import DomainFolder
from recbole_multitap.config.files import merge
from recbole_multitap.config.settings import METRICS, TrainingSettings
from recbole_multitap.evaluation.full_ranking import Evaluation
from recbole_multitap.host.compat import removed_names
from recbole_multitap.host.config import recbole_config
from recbole_multitap.host.metrics import measure
from recbole_multitap.host.models import general_model
from recbole_multitap.host.state import restore, snapshot
from recbole_multitap.models.recbole.adapter import Adapter, VectorAdapter
from recbole_multitap.models.registry import OWN_MODELS, config_class, create_model, model_names
from tests.host.mixed import mixed_tables

CPU = torch.device("cpu")
GENERAL = sorted(set(model_names()) - set(OWN_MODELS))
# One for each form of batch, of scoring and of state.
KINDS = ["ADMMSLIM", "DiffRec", "ENMF", "ItemKNN", "MultiVAE", "NeuMF", "NGCF"]


def build(model, data, adapter=Adapter, seed=0, **options):
    settings = TrainingSettings(model=model, seed=seed, options={"embedding_size": 8} | options)
    return adapter(settings).build(data, CPU)


def evaluation(split, part, settings):
    return Evaluation(split.target, part, settings, np.flatnonzero(split.evaluated))


def pop(split):
    model = create_model(TrainingSettings(model="Pop")).update(split.dataset)
    return lambda users: model.score(split.query(users.numpy()))


@pytest.fixture
def games(prepared_once):
    return DomainFolder(prepared_once[1].data_path, "games")


@pytest.mark.parametrize("layers", [0, 1, 2, 3, 4])
def test_lightgcn_has_recboles_embeddings_and_gradients(data, games, layers):
    ours = build("LightGCN", data, n_layers=layers, reg_weight=0.1).module
    _, theirs, (train, _, _) = load_stock(
        LightGCN, games, embedding_size=8, n_layers=layers, reg_weight=0.1
    )
    users, items = copy_embeddings(ours, data.target, theirs, train.dataset)
    batch = next(iter(train))
    translated = {name: (users if name == "user_id" else items)[batch[name]] for name in batch}
    losses = ours.calculate_loss(Interaction(translated)), theirs.calculate_loss(batch)
    sum(losses).backward()
    torch.testing.assert_close(losses[0], losses[1][0])
    for found, expected, order in zip(
        ours.forward(), theirs.forward(), (users, items), strict=True
    ):
        torch.testing.assert_close(found[order], expected)
    for found, expected, order in zip(
        ours.parameters(), theirs.parameters(), (users, items), strict=True
    ):
        torch.testing.assert_close(found.grad[order], expected.grad, rtol=1e-4, atol=1e-8)


def test_metrics_equal_those_of_recboles_trainer(split, games, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # RecBole 1.2.1's own collector fails on the metrics that need counts of the data.
    settings = TrainingSettings(metrics=[*METRICS[:6], "shannonentropy"])
    ours = build("BPR", split.dataset)
    config, theirs, loaders = load_stock(
        BPR,
        games,
        embedding_size=8,
        metrics=settings.metrics,
        topk=settings.topk,
        valid_metric="ndcg@20",
    )
    copy_embeddings(ours.module, split.dataset.target, theirs, loaders[0].dataset)
    trainer = Trainer(config, theirs)
    for part, loader in (("valid", loaders[1]), ("test", loaders[2])):
        with removed_names():
            expected = dict(trainer.evaluate(loader, load_best_model=False))
        assert evaluation(split, part, settings).report(ours.scorer()) == expected


@pytest.mark.parametrize("model", GENERAL if os.environ.get("MULTITAP_ALL_MODELS") else KINDS)
def test_a_general_model_trains_and_its_run_gives_the_lists_that_were_tested(
    model, pair_in, tmp_path, metrics_of
):
    needs = {
        "ConvNCF": {"embedding_size": 64},
        "NCEPLRec": {"rank": 8},
        "GCMC": {"gcn_output_dim": 8},
    }
    needs |= {"ItemKNN": {"k": 5}, "AsymKNN": {"k": 5}, "LDiffRec": {"n_cate": 1}}
    values = pair_in(tmp_path, **mixed_tables()) | {"epochs": 1, "train_batch_size": 128}
    run = recbole_multitap.run(model, **values | needs.get(model, {}))
    assert metrics_of(run, values).items() <= run.result["test"].items()
    fallbacks = {name: found["fallback"] for name, found in run.result["segments"].items()}
    assert fallbacks == {"target_only": 0, "source_only": 8}


def test_exactly_the_traditional_models_take_no_training_settings():
    untrained = {name for name in GENERAL if "learning_rate" not in config_class(name).model_fields}
    assert untrained == {n for n in GENERAL if general_model(n).type == ModelType.TRADITIONAL}


def test_metrics_of_the_lists_themselves_match_a_hand_count(split, data):
    settings = TrainingSettings(metrics=["ItemCoverage", "AveragePopularity"], topk=[45])
    report = evaluation(split, "valid", settings).report(pop(split))
    # Each list holds all that its user lacks.
    lacking = 1 - data.target.matrix.toarray()[1:]
    expected = round(float((lacking @ data.target.popularity).mean() / 45), 4)
    assert report == {
        "itemcoverage@45": 1,
        "averagepopularity@45": pytest.approx(expected, abs=2e-4),
    }


def test_coverage_gini_and_entropy_leave_out_the_padding():
    lists = np.array([[1, 2, 0], [1, 3, 0], [1, 0, 0]])
    names = ["itemcoverage", "giniindex", "shannonentropy"]
    found = measure(lists, lists < 0, np.ones(3), np.arange(5), 4, names, [1, 3], 6)
    # The four candidates are listed 0, 1, 1 and 3 times, and at the first rank 0, 0, 0 and 3.
    assert found == pytest.approx(
        {
            "itemcoverage@1": 1 / 4,
            "itemcoverage@3": 3 / 4,
            "giniindex@1": 3 * 3 / (4 * 3),
            "giniindex@3": (-1 * 1 + 1 * 1 + 3 * 3) / (4 * 5),
            "shannonentropy@1": 0,
            # RecBole divides the entropy by the number of items listed.
            "shannonentropy@3": -(0.6 * np.log(0.6) + 2 * 0.2 * np.log(0.2)) / 3,
        },
        abs=1e-6,
    )


def test_pop_counts_every_training_interaction_once(split, data):
    rows, _ = generate_domain("games", 2)
    expected = rows.groupby("user_id").head(6).item_id.value_counts()
    scores = pop(split)(torch.tensor([1]))[0].numpy()
    np.testing.assert_array_equal(scores, expected.reindex(data.target.items.index, fill_value=0))


def test_ngcf_drops_messages_in_training_only(data):
    model = build("NGCF", data, VectorAdapter, message_dropout=0.5)
    assert torch.equal(model.scorer().users, model.scorer().users)
    model.module.train()
    assert not torch.equal(model.module.forward()[0], model.module.forward()[0])


@pytest.mark.parametrize("name", ["SpectralCF", "DMF", "LightGCN"])
def test_scores_follow_restored_weights_not_cached_embeddings(data, name):
    model, other, users = build(name, data, seed=1), build(name, data, seed=2), torch.tensor([1, 2])
    before = model.scorer()(users)
    restore(model.module, snapshot(other.module))
    assert torch.equal(model.scorer()(users), other.scorer()(users))
    assert not torch.equal(model.scorer()(users), before)


def test_the_config_evaluates_nothing_and_ignores_argv_and_the_environment(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["x", "--embedding_size=3"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    config = recbole_config(LightGCN, {"embedding_size": 8, "note": "2023-10"}, CPU)
    assert (config["embedding_size"], config["note"], config["reg_weight"]) == (8, "2023-10", 1e-5)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "5"


def test_use_gpu_false_keeps_to_the_cpu_where_cuda_exists(quick, monkeypatch):
    from recbole_multitap.runs.experiment import choose_device
    from recbole_multitap.runs.settings import load_settings

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_device(load_settings((), quick | {"use_gpu": "False"})) == CPU


def test_ids_that_look_missing_and_the_name_ml_100k_are_ordinary(pair_in, tmp_path):
    odd = {"u000": "NA", "u001": "null", "g000": "nan", "g001": "None", "g002": "[PAD]"}
    tables = {
        name: [t.replace(odd) for t in generate_domain(name, 1)] for name in ("books", "games")
    }
    run = recbole_multitap.run(
        "BPR", **merge(pair_in(tmp_path, **tables), {"target_domain.dataset": "ml-100k"})
    )
    assert run.result["counts"] == {
        "users": 60,
        "items": 45,
        "train": 360,
        "valid": 60,
        "test": 120,
        "unreachable": 0,
    }
    lists = run.recommend(["NA", "null"], 45, exclude="none")
    assert lists.attrs["served"] == {"trained": 2}
    assert {"nan", "None", "[PAD]"} <= set(lists.item_id)


def test_importing_and_running_change_no_global_state(quick):
    script = f"""
import logging, os, random, sys
import numpy, scipy.sparse, torch, yaml

def state():
    return (
        random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
        torch.are_deterministic_algorithms_enabled(), torch.get_num_threads(),
        "float" in vars(numpy), hasattr(scipy.sparse.dok_matrix, "_update"),
        str(yaml.FullLoader.yaml_implicit_resolvers), logging.getLogger().handlers[:],
        os.environ.get("CUDA_VISIBLE_DEVICES"), sys.stdout,
    )

before, environment = state(), dict(os.environ)
sys.argv = ["x", "--seed=1"]
from recbole_multitap import load_run, run
assert state() == before and dict(os.environ) == environment
# Importing RecBole's own dependencies draws from `random`.
import recbole_multitap.models.recbole.adapter, sklearn.linear_model, torch._dynamo
random.setstate(before[0])
assert recbole_multitap.run("NGCF", **{quick!r}).result["seed"] == 2020
assert state() == before
assert "ray" not in sys.modules
"""
    outcome = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
