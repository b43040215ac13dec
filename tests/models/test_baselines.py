import numpy as np
import pandas as pd
import pytest
from generated import generate_domain

import recbole_multitap
from dataset_prep.errors import InputError
from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.data.dataset import interaction_matrix
from recbole_multitap.models.closed_form import _climb
from recbole_multitap.models.popularity import RecentPopConfig
from recbole_multitap.models.registry import create_model
from recbole_multitap.runs.experiment import prepare_split
from recbole_multitap.runs.settings import load_settings


def solved(model, split, **options):
    return create_model(TrainingSettings(model=model, options=options)).update(split.dataset)


def all_scores(model, split, **options):
    return solved(model, split, **options).score(split.query()).numpy()


@pytest.mark.parametrize("source_weight", [0, 0.5])
def test_ease_equals_the_closed_form_in_item_space_and_in_user_space(split, source_weight):
    """There are 60 users and 45 items a domain, so the source's columns tip it into user space."""
    rows = np.hstack(
        [
            split.target.matrix(["train"]).toarray(),
            source_weight * split.sources[0].matrix(["train"]).toarray(),
        ]
    )
    precision = np.linalg.inv(rows.T @ rows + 7.0 * np.eye(rows.shape[1]))
    weights = -precision / np.diag(precision)
    np.fill_diagonal(weights, 0)
    found = all_scores("CrossEASE", split, ridge=7, source_weight=source_weight)
    np.testing.assert_allclose(found, (rows @ weights)[:, :46], atol=1e-5)


@pytest.mark.parametrize("source_weight", [0, 0.5])
def test_ease_regresses_each_items_recent_interactions_on_the_other_items(split, source_weight):
    def matrix(domain, half_life_in_days=np.inf):
        rows = domain.part("train")
        days = (rows.timestamp.max() - rows.timestamp) / 86_400
        return interaction_matrix(rows, (61, 46), 1 / (1 + days / half_life_in_days)).toarray()

    (source,), target = split.sources, split.target
    inputs = np.hstack([matrix(target), source_weight * matrix(source)])
    # Every user's last interaction is the domain's last, and the unit is 2.5 days.
    asked = np.hstack([matrix(target, 5), source_weight * matrix(source, 5)])
    others = np.delete(inputs, 3, 1)
    gram = others.T @ others + 7 * np.eye(91)
    expected = np.delete(asked, 3, 1) @ np.linalg.solve(gram, others.T @ matrix(target, 1)[:, 3])
    options = {"source_weight": source_weight, "half_life": 0.4, "history_half_life": 2}
    found = all_scores("CrossEASE", split, ridge=7, **options)
    np.testing.assert_allclose(found[:, 3], expected, atol=1e-5)


def test_a_climb_finds_the_peak_without_trying_every_combination():
    tried = []

    def improves(choice):
        tried.append(-((choice["a"] - 1) ** 2) - (choice["b"] - 8) ** 2)
        return tried[-1] > max(tried[:-1], default=-np.inf)

    _climb({"a": range(9), "b": range(9)}, improves, reach=1)
    assert max(tried) == 0
    assert len(tried) < 15


def test_ease_refuses_data_past_its_limit(split, monkeypatch):
    monkeypatch.setattr("recbole_multitap.models.ease.LARGEST_SIDE", 40)
    with pytest.raises(InputError, match="at most 40 users"):
        solved("EASE", split, ridge=1)


def test_recent_popularity_halves_with_each_half_life(split):
    # Training interactions are 0 to 5 days old. So the unit is 2.5 days, and this half-life a day.
    rows = split.target.part("train")
    days = (rows.timestamp.max() - rows.timestamp) / 86_400
    expected = np.bincount(rows.item, 0.5**days, minlength=46)
    np.testing.assert_allclose(
        all_scores("RecentPop", split, half_life=0.4)[1], expected, rtol=1e-5
    )


def test_text_knn_is_the_cosine_to_the_mean_title(quick):
    split = prepare_split(load_settings((), quick | {"model": "TextKNN"}))
    titles = split.dataset.target.titles.dense()
    mean = split.target.matrix(["train"]).toarray()[1] @ titles
    found = all_scores("TextKNN", split, whiten=False, half_life=1e9)[1]
    np.testing.assert_allclose(found, titles @ mean / np.linalg.norm(mean), atol=1e-5)


@pytest.mark.parametrize("model", ["TextKNN", "EASE", "CrossEASE", "iALS"])
def test_personal_baselines_find_the_planted_taste(model, quick):
    lists = recbole_multitap.run(model, **quick).recommend(k=2)
    taste, category = (ids.str[-3:].astype(int) % 3 for ids in (lists.user_id, lists.item_id))
    assert (taste == category).mean() > 0.75


def test_a_baseline_chooses_on_validation_unless_told(split, pair_in, tmp_path, trainer_for):
    trainer, grid = trainer_for(split, TrainingSettings()), RecentPopConfig.grid["half_life"]
    best = max(
        grid, key=lambda value: trainer.validate(solved("RecentPop", split, half_life=value))
    )
    rows, items = generate_domain("games", 2)
    is_test = rows.groupby("user_id").cumcount() >= 7
    other_tests = rows[~is_test | (rows.user_id < "u010")]
    # Dropping a user's later rows would move their validation row into the test.
    padding = rows[is_test & (rows.user_id >= "u010")].groupby("user_id").head(1)
    games = (rows.loc[other_tests.index.union(padding.index)], items)
    assert recbole_multitap.run("RecentPop", **pair_in(tmp_path / "a", games=games)).result[
        "chosen"
    ] == {"half_life": best}
    assert (
        recbole_multitap.run("RecentPop", **pair_in(tmp_path / "b"), half_life=9).result["chosen"]
        == {}
    )


@pytest.mark.parametrize(("model", "linked"), [("CrossEASE", "source_only"), ("EASE", "popular")])
def test_a_user_whose_items_the_model_cannot_read_gets_the_fallback(
    model, linked, pair_in, tmp_path
):
    rows, items = generate_domain("books", 1)
    visitors = rows[:2].assign(user_id=["alone", "linked"], item_id=["rarity", "b001"])
    run = recbole_multitap.run(
        model, **pair_in(tmp_path, books=(pd.concat([rows, visitors]), items))
    )
    assert run.users.basis[["alone", "linked"]].tolist() == ["popular", linked]
    alone, unknown = (run.recommend(user).score.tolist() for user in ("alone", "nobody"))
    assert alone == unknown
    assert alone[0] > 0
