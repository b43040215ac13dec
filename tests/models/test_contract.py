"""What every model promises once its run is finished."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from generated import CUTOFF_SECONDS, generate_domain

import recbole_multitap
from recbole_multitap.models.registry import OWN_MODELS, create_model
from recbole_multitap.runs.experiment import prepare_split
from recbole_multitap.runs.settings import load_settings

# Ours, the paper's baselines, and one of each other kind of RecBole model.
MODELS = [*OWN_MODELS, "BPR", "NGCF", "NeuMF", "MultiVAE", "ItemKNN"]
OPTIONS = {
    "ItemKNN": {"k": 5},
    "CDIMF": {"iterations": 2},
    "SASRec": {"merge_domains": True, "n_layers": 1, "inner_size": 16},
}


def with_other_users(name, seed):
    """Six more users, whom only this domain knows, and six items that nobody has chosen. Half of
    those were on offer before the cutoff. The source's own users come to the target after it."""
    rows, items = generate_domain(name, seed)[0], generate_domain(name, seed, items=51)[1]
    items["available_from"] = np.where(items.index >= 48, CUTOFF_SECONDS - 1, np.nan)
    extra = generate_domain(name, seed + 10, users=6)[0]
    late = extra[extra.timestamp >= CUTOFF_SECONDS].assign(user_id="books-" + extra.user_id)
    extra = extra.assign(user_id=name + "-" + extra.user_id)
    return pd.concat([rows, extra, late.dropna() if name == "games" else None]), items


def with_new_test_items(name, seed):
    """Each test interaction is with an item of its own, unlike any other and first by its id."""
    rows, items = with_other_users(name, seed)
    rows = rows.reset_index(drop=True)
    is_test = rows.timestamp > CUTOFF_SECONDS
    rows.loc[is_test, "item_id"] = [f"a{number}" for number in range(is_test.sum())]
    rows.loc[is_test, "rating"] = 1
    new = pd.DataFrame({"item_id": rows.item_id[is_test], "category": "Novelties", "price": 999})
    return rows, pd.concat([items, new.assign(title="Racing novelty " + new.item_id)])


@pytest.fixture(scope="module")
def settings(pair_in, tmp_path_factory):
    tables = {"books": with_other_users("books", 1), "games": with_other_users("games", 2)}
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
    lists = run.recommend(k=20, exclude="train,valid")
    assert metrics_of(run, settings).items() <= run.result["test"].items()
    for segment, prefix in (("target_only", "games-"), ("source_only", "books-")):
        reported = run.result["segments"][segment]
        assert metrics_of(run, settings, lists, prefix).items() <= reported["test"].items()
        is_popular = run.users.basis[run.users.index.str.startswith(prefix)] == "popular"
        assert (reported["users"], reported["fallback"]) == (6, is_popular.sum())


def test_the_candidates_are_what_was_on_offer_at_the_cutoff(run):
    listed = set(run.recommend(["u001", "books-u001"], 99, exclude="none").item_id)
    assert listed == {f"g{item:03}" for item in [*range(45), 48, 49, 50]}


@pytest.fixture(scope="module")
def other_tests(pair_in, tmp_path_factory, runs, settings):
    tables = {"books": with_new_test_items("books", 1), "games": with_new_test_items("games", 2)}
    changed = pair_in(tmp_path_factory.mktemp("other_tests"), **tables)
    # A text's vector varies in its last digits with the batch that it was first encoded in.
    shutil.copy(f"{settings['data_path']}/_cache/vectors.sqlite", f"{changed['data_path']}/_cache")
    return changed


def test_no_test_item_reaches_a_validation_score_or_a_list(run, other_tests, tmp_path):
    model = run.result["model"]
    changes = OPTIONS.get(model, {}) | {"output_dir": tmp_path}
    other = recbole_multitap.run(model, **other_tests | changes)
    assert other.result["counts"]["unreachable"] == other.result["counts"]["test"] == 120
    assert other.result["test"]["hit@20"] == 0 < run.result["test"]["hit@20"]
    for name in ("valid", "chosen", "best_epochs"):
        assert other.result[name] == run.result[name]
    lists = (found.recommend(exclude="train,valid") for found in (other, run))
    pd.testing.assert_frame_equal(*lists, check_exact=True)


@pytest.mark.parametrize("model", ["MultiTAPPlus", "TextKNN", "CrossEASE", "UserKNN", "SASRec"])
def test_a_model_of_histories_scores_a_stranger_as_the_user_whose_history_it_is(
    model, settings, trainer_for
):
    checked = load_settings((), settings | {"model": model})
    split = prepare_split(checked)
    fitted = create_model(checked).fit(split.dataset, trainer_for(split, checked))
    known = split.query(split.dataset.numbers(pd.Index(["u003", "u005"])))
    stranger = replace(known, user_ids=pd.Index(["a visitor", "another"]))
    assert fitted.covers(stranger).all()
    torch.testing.assert_close(
        fitted.score(stranger, torch.tensor([9, 2])), fitted.score(known)[:, [9, 2]]
    )


def test_everyone_gets_a_ranked_list_of_real_items_that_they_have_not_had(run, settings):
    lists = run.recommend(k=10)
    rows, items = with_other_users("games", 2)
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
    model, own = run.result["model"], run.contents.model.popular_scores()
    if model == "MultiTAPPlus":
        assert (
            lists.score[:5].tolist()
            == own[run.contents.split.dataset.candidates].topk(5)[0].tolist()
        )
    else:
        popular = runs[model if model == "RecentPop" else "Pop"].recommend(
            "u001", 5, exclude="none"
        )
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


def test_a_refit_learns_from_every_interaction(run, settings, tmp_path):
    model = run.result["model"]
    changes = OPTIONS.get(model, {}) | {"output_dir": tmp_path, "refit": True}
    refit = recbole_multitap.run(model, **settings | changes)
    assert refit.result["test"] == run.result["test"]
    assert {item["part"] for item in refit.explain("u001")["target"]["recent"]} == {"train"}
    assert "g045" in refit.recommend("u001", 99).item_id.tolist()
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
