"""MultiTAPPlus with random weights, so that every feature counts and nothing needs training."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from generated import DAY
from scipy import sparse

from dataset_prep.personas.database import build_database
from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.data.dataset import Dataset, TextFeatures
from recbole_multitap.data.history import Clock, History
from recbole_multitap.data.query import Query
from recbole_multitap.models.multitap_plus import collaborative, examples, factors, model, pruning
from recbole_multitap.models.multitap_plus.demand import demand_features
from recbole_multitap.models.multitap_plus.graph import Graph
from recbole_multitap.models.multitap_plus.retrieval import PrunedFeatures
from recbole_multitap.models.registry import create_model
from recbole_multitap.runs.experiment import prepare_split
from recbole_multitap.runs.settings import load_settings

USERS = np.array([3, 4])


@pytest.fixture(scope="module")
def titled(pair_in, tmp_path_factory):
    settings = pair_in(tmp_path_factory.mktemp("titled")) | {"model": "MultiTAPPlus"}
    return prepare_split(load_settings((), settings)).dataset


def random_model(data, without=(), pruning=None):
    options = {"without": list(without), "pruning": pruning}
    found = create_model(TrainingSettings(model="MultiTAPPlus", options=options)).update(data)
    torch.manual_seed(0)
    for standardiser in found.network.standardisers.values():
        standardiser.fit(torch.rand(len(standardiser.scale), 4, 3))
    for weights in found.network.parameters():
        weights.data.normal_(std=0.1)
    return found


def in_each_domain(data, change):
    target, source = (change(d, np.random.default_rng(0)) for d in (data.target, data.source))
    return Dataset(target, {source.name: source})


def with_events(domain, **columns):
    return replace(domain, interactions=domain.interactions.assign(**columns))


def other_times(domain, random):
    times = domain.interactions.timestamp
    return with_events(domain, timestamp=times - random.random(len(times)) * 30 * DAY)


def other_texts(domain, random):
    order = random.permutation(domain.n_items)
    titles = TextFeatures(domain.titles.table, domain.titles.index[order])
    items = domain.items.assign(title=domain.items.title.to_numpy()[order])
    return replace(domain, items=items, titles=titles)


def other_levels(domain, random):
    items = domain.items.copy()
    for column in ("price", "category"):
        items.loc[items.index[1:], column] = random.permutation(items[column].iloc[1:])
    ratings = random.permutation(domain.interactions.rating)
    return with_events(replace(domain, items=items), rating=ratings)


def other_neighbours(domain, random):
    """The other users swap events, so that each item keeps its own, with their times."""
    events = domain.interactions
    users, items = events["user"].to_numpy(copy=True), events["item"].to_numpy()
    for pair in random.choice(np.flatnonzero(~np.isin(users, USERS)), (300, 2)):
        had = set(zip(users, items, strict=True))
        if had.isdisjoint(zip(users[pair[::-1]], items[pair], strict=True)):
            users[pair] = users[pair[::-1]]
    return with_events(domain, user=users)


def other_source(domain, random):
    return (
        other_neighbours(other_times(domain, random), random) if domain.name == "books" else domain
    )


def more_repeats(domain, random):
    """One user takes their own item twice at once, and another user once less."""
    events = domain.interactions
    again = events[events["user"] == USERS[0]].iloc[:1]
    other = events[(events["item"] == again["item"].item()) & ~events["user"].isin(USERS)].iloc[:1]
    copy = other.assign(timestamp=again.timestamp.item())
    return [
        replace(domain, repeats=True, interactions=pd.concat([events, extra], ignore_index=True))
        for extra in (again, copy)
    ]


def is_same(one, other, without):
    scores = (random_model(d, without).score(Query.of(d, USERS)) for d in (one, other))
    return torch.allclose(*scores, atol=1e-3)


@pytest.mark.parametrize(
    ("part", "change", "also"),
    [
        ("time", other_times, []),
        ("text", other_texts, []),
        ("personas", other_levels, []),
        ("source", other_source, []),
        # The levels' thresholds come from other users too.
        ("neighbours", other_neighbours, ["personas"]),
    ],
)
def test_the_input_of_a_part_matters_unless_it_is_left_out(titled, part, change, also):
    changed = in_each_domain(titled, change)
    assert not is_same(titled, changed, also)
    assert is_same(titled, changed, [part, *also])


def test_who_bought_again_matters_unless_repeats_are_left_out(titled):
    one, other = (Dataset(target, titled.sources) for target in more_repeats(titled.target, None))
    # These two read every event, whoever's it is.
    also = ["personas", "time"]
    assert not is_same(one, other, also)
    assert is_same(one, other, ["repeats", *also])


@pytest.mark.parametrize("without", [[], ["network"]])
def test_with_no_hidden_layer_a_users_own_features_only_shift_their_scores(titled, without):
    found = random_model(titled, ["personas", *without])
    features = found._extractor(Query.of(titled, USERS))
    one, other = (
        replace(features, user=user).scores(found.network, np.arange(2))
        for user in (features.user, features.user + 1)
    )
    assert ((one - other).std(1).max() < 1e-4) == bool(without)


def test_the_ensemble_ranks_what_the_retriever_puts_first_and_the_rest_follow(titled, monkeypatch):
    found, query = random_model(titled), Query.of(titled, USERS)
    features = found._extractor(query)
    inputs = {
        "pair": torch.stack([feature(np.arange(2)) for feature in features.pair]),
        "user": features.user[:, None],
        "item": features.item[:, :, None],
    }
    *members, retriever = found.network(inputs).detach().transpose(1, 2)
    for module in (factors, model):
        monkeypatch.setattr(module, "RETRIEVED", 10)
    scores = found.score(query)
    is_out = (query.matrix(titled.target).toarray() > 0) | ~titled.candidates
    for user in range(2):
        listable = np.flatnonzero(~is_out[user])
        expected = listable[retriever[user, listable].argsort(descending=True)]
        listed = listable[scores[user, listable].argsort(descending=True)]
        assert set(listed[:10]) == set(expected[:10])
        assert listed[10:].tolist() == expected[10:].tolist()
        torch.testing.assert_close(
            scores[user, listed[:10]], sum(members)[user, listed[:10]] / 3, atol=1e-4, rtol=1e-4
        )


def test_pruned_features_are_exact_until_a_bound_is_reached_and_then_lower(titled, monkeypatch):
    items = np.random.default_rng(0).integers(1, titled.target.n_items, size=(2, 30))

    def both():
        features = random_model(titled, pruning=True)._extractor(Query.of(titled, USERS))
        exact = [f(np.arange(2)).gather(0, torch.tensor(items.T)) for f in features.pair]
        return PrunedFeatures(features, slice(2)).at(items), torch.stack(exact)

    monkeypatch.setattr(pruning, "BEAM", 1000)
    torch.testing.assert_close(*both(), atol=1e-4, rtol=1e-4)
    monkeypatch.setattr(pruning, "BEAM", 3)
    pruned, exact = both()
    assert (pruned <= exact + 1e-3).all()
    assert (pruned < exact - 0.1).any()


def test_a_pool_estimates_sums_over_all_that_is_on_offer():
    random, proposal = np.random.default_rng(0), torch.arange(200.0) + 100
    proposal[:20] = 0
    taken = sparse.csr_array(np.tile(np.arange(200) >= 180, (400, 1)).astype("f4"))
    items, counts = examples._pool(np.tile([0, *range(20, 60)], (400, 1)), proposal, taken, random)
    assert (items * counts).sum(0).mean().item() == pytest.approx(sum(range(20, 180)), rel=0.02)


def test_the_levels_are_those_of_the_persona_database(titled):
    levels = random_model(titled)._extractor.target.levels
    named = titled.target.interactions.rename(columns={"user": "user_id", "item": "item_id"})
    expected = build_database(named.assign(learnt=True), levels.items)
    assert levels.entries(titled.target.interactions) == expected


def test_graph_features_match_dense_algebra(titled, monkeypatch):
    monkeypatch.setattr(collaborative, "NEAREST_ITEMS", 12)
    domains, clock = {"target": titled.target, "source": titled.source}, Clock(math.nan, 1)
    stored = collaborative.Collaborative.of([clock.history(d) for d in domains.values()])
    graph = Graph({role: d.matrix for role, d in domains.items()}, stored)
    features = graph({role: d.matrix[[4]] for role, d in domains.items()})
    found = {(r, n): f(np.array([0]))[:, 0] for r in features for n, f in features[r].items()}
    edges = np.hstack([d.matrix.toarray() for d in domains.values()]).astype(float)
    n, own, of_item, of_user = titled.target.n_items, edges[4], edges.sum(0), edges.sum(1)

    walk = edges / np.sqrt(np.outer(of_user.clip(min=1), of_item.clip(min=1)))
    start = own / np.sqrt(of_item.clip(min=1))
    reached = np.linalg.matrix_power(walk.T @ walk, 3) @ start / np.linalg.norm(start)
    np.testing.assert_allclose(found["target", "walk_3"], 1000 * reached[:n], rtol=1e-4)

    shared = edges[:, :n].T @ edges
    cosines = shared / np.sqrt(np.outer(of_item[:n] + 0.5, of_item + 0.5))
    is_near = cosines > np.sort(cosines)[:, -12:-11] + 1e-6
    cosines = is_near * shared / np.sqrt(np.outer(of_item[:n] + 0.5, abs(of_item - 0.5)))
    votes = 3 * cosines[:, n:] ** 2 @ own[n:]
    assert 0 < (votes > 0).mean() < 1
    np.testing.assert_allclose(found["source", "item_votes"], votes, rtol=1e-4)

    by_item = (of_item + 3) ** -0.35
    _, values, axes = np.linalg.svd((of_user[:, None] + 1) ** -0.35 * edges * by_item)
    vectors = by_item[:, None] * axes[:16].T * values[:16]
    lengths = np.linalg.norm(vectors[1:n], axis=1) * np.linalg.norm(own @ vectors)
    sold = of_item[1:n] > 0
    expected = (vectors[1:n] @ (own @ vectors))[sold] / lengths[sold]
    np.testing.assert_allclose(found["target", "svd_16"][1:][sold], expected, atol=1e-3)


def test_demand_features_tell_a_burst_from_steady_orders():
    # Item 1 had three newcomers at once. Item 2 had as many, weeks apart, and two had been before.
    events = pd.DataFrame({"user": [0, 1, 2, 0, 1, 3], "item": [1, 1, 1, 2, 2, 2]})
    found = demand_features(History(events, np.array([1, 1, 1, 0, 0.5, 1]), (4, 3)))
    np.testing.assert_allclose(found["steady_1"][1:], np.log1p([1.5, 3 * (1.5 + 0.5**0.5)]))
    np.testing.assert_allclose(found["age_spread"][1:], np.log([0.01, 0.51]))
    np.testing.assert_allclose(found["returning_trend"][1:], np.log1p([0, 3 * (1 + 1 / 16)]))
    # The weights are 1/9 at age 1, 1/5 at age 1/2, and 1 at age 0.
    overall = (4 / 9) / (4 / 9 + 1.2)
    assert found["newcomers"][1] == pytest.approx((1 / 3 + 0.3 * overall) / (1 / 3 + 0.3))
