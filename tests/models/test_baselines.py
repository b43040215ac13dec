import numpy as np
import pytest
import torch
from generated import generate_domain

import recbole_multitap
from dataset_prep.errors import InputError
from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.evaluation import Evaluation
from recbole_multitap.host.models import scorer_of
from recbole_multitap.models.recbole.adapter import find_recipe
from recbole_multitap.runs.experiment import prepare_split
from recbole_multitap.runs.settings import load_settings

CPU = torch.device("cpu")


def scorer(model, pair, **options):
    return scorer_of(find_recipe(model).build(pair, TrainingSettings(options=options), CPU))


def all_scores(model, pair, **options):
    return scorer(model, pair, **options)(torch.arange(pair.target.n_users)).numpy()


@pytest.mark.parametrize("source_weight", [0, 0.5])
def test_ease_equals_the_closed_form_in_item_space_and_in_user_space(pair, source_weight):
    """There are 60 users and 45 items a domain, so the source's columns tip it into user space."""
    rows = np.hstack(
        [
            pair.target.matrix(["train"]).toarray(),
            source_weight * pair.source.matrix(["train"]).toarray(),
        ]
    )
    precision = np.linalg.inv(rows.T @ rows + 7.0 * np.eye(rows.shape[1]))
    weights = -precision / np.diag(precision)
    np.fill_diagonal(weights, 0)
    found = all_scores("CrossEASE", pair, ridge=7, source_weight=source_weight)
    np.testing.assert_allclose(found, (rows @ weights)[:, :46], atol=1e-5)


def test_ease_refuses_data_past_its_limit(pair, monkeypatch):
    monkeypatch.setattr("recbole_multitap.models.ease.LARGEST_SIDE", 40)
    with pytest.raises(InputError, match="at most 40 users"):
        scorer("EASE", pair, ridge=1)


def test_recent_popularity_halves_with_each_half_life(pair):
    # Training rows are 0 to 5 days old, so the unit of age is 2.5 days and this half-life is 1.
    rows = pair.target.shared_rows("train")
    days = (rows.timestamp.max() - rows.timestamp) / 86_400
    expected = np.bincount(rows.item, 0.5**days, minlength=46)
    np.testing.assert_allclose(all_scores("RecentPop", pair, half_life=0.4)[1], expected, rtol=1e-5)


def test_text_knn_is_the_cosine_to_the_mean_title(quick):
    pair = prepare_split(load_settings((), quick | {"model": "TextKNN"}))
    titles = pair.target.titles.rows(46)
    mean = pair.target.matrix(["train"]).toarray()[1] @ titles
    found = all_scores("TextKNN", pair, whiten=False, half_life=1e9)[1]
    np.testing.assert_allclose(found, titles @ mean / np.linalg.norm(mean), atol=1e-5)


@pytest.mark.parametrize("model", ["TextKNN", "EASE", "CrossEASE", "iALS"])
def test_personal_baselines_find_the_planted_taste(model, quick):
    lists = recbole_multitap.run(model, **quick).recommend(k=2)
    taste, category = (ids.str[-3:].astype(int) % 3 for ids in (lists.user_id, lists.item_id))
    assert (taste == category).mean() > 0.75


def test_a_baseline_chooses_on_validation_unless_told(pair, pair_in, tmp_path):
    validation = Evaluation(pair.target, "valid", TrainingSettings())
    grid = find_recipe("EASE").grid["ridge"]
    best = max(grid, key=lambda ridge: validation.criterion(scorer("EASE", pair, ridge=ridge)))
    rows, items = generate_domain("games", 2)
    is_test = rows.groupby("user_id").cumcount() >= 7
    other_tests = rows[~is_test | (rows.user_id < "u010")]
    # Dropping a user's later rows would move their validation row into the test.
    padding = rows[is_test & (rows.user_id >= "u010")].groupby("user_id").head(1)
    games = (rows.loc[other_tests.index.union(padding.index)], items)
    assert recbole_multitap.run("EASE", **pair_in(tmp_path / "a", games=games)).result[
        "chosen"
    ] == {"ridge": best}
    assert recbole_multitap.run("EASE", **pair_in(tmp_path / "b"), ridge=9).result["chosen"] == {}
