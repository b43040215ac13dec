"""Lists from a shortlist, as on large data, here on small data with the bounds lowered."""

import numpy as np
import pandas as pd
import pytest
import torch
from generated import generate_domain
from scipy import sparse

import recbole_multitap
from recbole_multitap.data.lookup import values_at
from recbole_multitap.models import vectors
from recbole_multitap.models.layers import index
from recbole_multitap.models.multitap_plus import model, retrieval

TABLES = {
    name: generate_domain(name, seed, users=150, items=120)
    for seed, name in enumerate(("books", "games"))
}


@pytest.fixture(scope="module", params=["MultiTAPPlus", "TextKNN"])
def trained(request, pair_in, tmp_path_factory):
    settings = pair_in(tmp_path_factory.mktemp("retrieval"), **TABLES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "MOST_UNPRUNED_ITEMS", 100)
        patch.setattr(index, "MOST_EXACT_ITEMS", 100)
        patch.setattr(index, "LONGEST_ITEMS", 40)
        patch.setattr(vectors, "_RETRIEVED", 40)
        for way in ("VOTES", "WORDS", "GROUP", "TITLE", "TREND"):
            patch.setattr(retrieval, f"BY_{way}", 16)
        yield recbole_multitap.run(request.param, **settings), settings


def test_the_reported_metrics_are_those_of_the_lists(trained, metrics_of):
    run, settings = trained
    assert run.contents.model.retrieves
    assert metrics_of(run, settings).items() <= run.result["test"].items()


def test_a_list_is_nearly_that_of_scoring_every_item_and_has_the_same_scores(trained):
    run = trained[0]
    every, listed = run.recommend(k=120), run.recommend(k=5)
    both = listed.merge(every, on=["user_id", "item_id"])
    assert len(both) == len(listed)
    np.testing.assert_allclose(both.score_x, both.score_y, atol=1e-4)
    assert (both.rank_y <= 5).mean() > 0.9


def test_a_list_depends_neither_on_the_batch_nor_on_a_visitor_beside_it(trained):
    run = trained[0]
    alone, together = run.recommend("u007", 5), run.recommend(["nobody", "u007", "u008"], 5)
    pd.testing.assert_frame_equal(alone, together[5:10].reset_index(drop=True), atol=1e-4)
    pd.testing.assert_frame_equal(run.recommend("nobody", 5), together[:5])


def test_allowed_items_are_listed_though_they_were_not_retrieved(trained):
    run = trained[0]
    worst = run.recommend("u007", 120).item_id.tolist()[-4:]
    assert run.recommend("u007", 5, allow=worst).item_id.tolist() == worst


def test_a_run_that_was_tested_without_an_index_is_served_without_one(quick, monkeypatch):
    path = recbole_multitap.run("TextKNN", **quick, half_life=1, whiten=True).path
    monkeypatch.setattr(index, "MOST_EXACT_ITEMS", 10)
    assert not recbole_multitap.load_run(path).contents.model.retrieves


def test_the_index_finds_the_greatest_products_among_what_is_offered(monkeypatch):
    monkeypatch.setattr(index, "MOST_EXACT_ITEMS", 100)
    monkeypatch.setattr(index, "LONGEST_ITEMS", 50)
    torch.manual_seed(0)
    centres = torch.randn(20, 16)
    items, queries = (centres[torch.arange(n) % 20] + torch.randn(n, 16) / 2 for n in (8000, 40))
    is_offered = np.arange(8000) % 3 > 0
    found, scores = (part[:, :10] for part in index.VectorIndex(items, is_offered).top(queries, 50))
    exact = (queries @ items.T).masked_fill(torch.tensor(~is_offered), -torch.inf)
    np.testing.assert_allclose(scores, np.take_along_axis(exact.numpy(), found, 1), rtol=1e-4)
    assert (scores >= exact.topk(10).values[:, -1:].numpy() - 1e-3).mean() > 0.9


@pytest.mark.parametrize("asked", [1, 300])
def test_values_at_matches_indexing(asked):
    random = np.random.default_rng(0)
    dense = random.random((50, 90)) * (random.random((50, 90)) < 0.2)
    columns = random.integers(90, size=(50, asked))
    expected = np.take_along_axis(dense, columns, 1)
    np.testing.assert_allclose(values_at(sparse.csr_array(dense), columns), expected, rtol=1e-6)


def test_repeats_are_retrieved_and_listed_alone_on_request(pair_in, tmp_path):
    events, items = generate_domain("games", 2)
    again = events[events.groupby("user_id").cumcount() == 0]
    again = [again.assign(timestamp=again.timestamp + day * 86_400) for day in (2.5, 4.5, 9)]
    settings = pair_in(tmp_path, games=(pd.concat([events, *again]), items))
    changes = {"pruning": True, "split.repeats": "keep"}
    run = recbole_multitap.run("MultiTAPPlus", **settings, **changes)
    assert len(run.recommend(k=3).merge(again[0], on=["user_id", "item_id"])) > 50
    own = run.recommend("u001", 20, only="repeats")
    assert set(own.item_id) == set(events.item_id[events.user_id == "u001"])
