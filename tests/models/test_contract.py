"""What every model promises once its run is finished."""

import shutil
import subprocess
import sys

import pandas as pd
import pytest
from generated import generate_domain
from recbole_multitap.own_models import OWN_MODELS

import recbole_multitap

# Ours, the paper's baselines, and one of each other kind of RecBole model.
MODELS = [*OWN_MODELS, "BPR", "NGCF", "NeuMF", "MultiVAE", "ItemKNN"]
OPTIONS = {"ItemKNN": {"k": 5}}


def with_outsiders(name, seed):
    """Six more users, whom only this domain knows."""
    rows, items = generate_domain(name, seed)
    extra = generate_domain(name, seed + 10, users=6)[0]
    return pd.concat([rows, extra.assign(user_id=name + "-" + extra.user_id)]), items


@pytest.fixture(scope="module")
def settings(pair_in, tmp_path_factory):
    tables = {"books": with_outsiders("books", 1), "games": with_outsiders("games", 2)}
    return pair_in(tmp_path_factory.mktemp("contract"), **tables)


@pytest.fixture(scope="module")
def runs(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return {
        model: recbole_multitap.run(
            model, **settings | OPTIONS.get(model, {}) | {"output_dir": folder / model}
        )
        for model in MODELS
    }


@pytest.fixture(params=MODELS)
def run(request, runs):
    return runs[request.param]


def test_exported_lists_earn_the_reported_metrics(run, settings, metrics_of):
    assert metrics_of(run, settings).items() <= run.result["test"].items()


def test_everyone_gets_a_ranked_list_of_real_items_that_they_have_not_had(run, settings):
    lists = run.recommend(k=10)
    rows, items = with_outsiders("games", 2)
    assert list(lists.columns) == ["user_id", "rank", "item_id", "score", "title"]
    assert lists.groupby("user_id")["rank"].agg(list).tolist() == [list(range(1, 11))] * 72
    assert (lists.groupby("user_id").score.diff().dropna() <= 0).all()
    assert lists.merge(rows, on=["user_id", "item_id"]).empty
    assert len(lists.merge(items, on=["item_id", "title"])) == len(lists)


def test_a_users_list_does_not_depend_on_who_else_is_asked_for(run):
    chosen = ["u007", "books-u001", "games-u002"]
    everyone = run.recommend(k=5).set_index("user_id")
    assert run.recommend(chosen, 5).item_id.tolist() == everyone.item_id[chosen].tolist()


def test_an_unknown_user_gets_popular_items_and_is_counted(run, runs):
    lists = run.recommend(["nobody", "u001"], 5)
    assert lists.attrs["served"] == {"unknown": 1, "trained": 1}
    popular = runs["Pop"].recommend("u001", 5, exclude="none")
    assert lists.score[:5].tolist() == popular.score.tolist()
    assert set(run.recommend(["nobody", "u001"], unknown_users="skip").user_id) == {"u001"}


def test_one_seed_gives_one_result(run, settings, tmp_path):
    model = run.result["model"]
    shutil.rmtree(f"{settings['data_path']}/_cache/stages", ignore_errors=True)
    again = recbole_multitap.run(
        model, **settings | OPTIONS.get(model, {}) | {"output_dir": tmp_path}
    )
    assert again.result | {"seconds": 0} == run.result | {"seconds": 0}
    pd.testing.assert_frame_equal(again.recommend(), run.recommend(), check_exact=True)


def test_a_refit_learns_from_every_row(run, settings, tmp_path):
    model = run.result["model"]
    changes = OPTIONS.get(model, {}) | {"output_dir": tmp_path, "refit": True}
    refit = recbole_multitap.run(model, **settings | changes)
    assert refit.result["test"] == run.result["test"]
    assert {item["part"] for item in refit.explain("u001")["target"]["recent"]} == {"train"}
    same_scores = refit.recommend("u001").score.equals(run.recommend("u001").score)
    assert same_scores == (model == "Random")


def test_a_moved_folder_serves_in_a_new_process_without_the_data(runs, settings, tmp_path):
    for model, run in runs.items():
        shutil.copytree(run.path, tmp_path / model)
    script = f"""
import pickle, recbole_multitap
pickle.load = pickle.loads = None
for model in {MODELS!r}:
    recbole_multitap.load_run(model).lists().write(model + ".parquet")
"""
    data = next(iter(runs.values())).path.parent, settings["data_path"].removesuffix("/prepared")
    for folder in data:
        shutil.move(folder, f"{folder}.away")
    try:
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    finally:
        for folder in data:
            shutil.move(f"{folder}.away", folder)
    for model, run in runs.items():
        pd.testing.assert_frame_equal(
            pd.read_parquet(tmp_path / f"{model}.parquet"), run.recommend()
        )
        assert {file.suffix for file in run.path.glob("[!.]*")} == {
            ".json",
            ".parquet",
            ".safetensors",
        }
