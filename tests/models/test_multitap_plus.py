import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from generated import CUTOFF_SECONDS, DAY, generate_domain
from safetensors.torch import load_file
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer

import recbole_multitap
from recbole_multitap.config.files import merge
from recbole_multitap.data.dataset import Dataset
from recbole_multitap.data.history import Clock, History
from recbole_multitap.models.multitap_plus import windows
from recbole_multitap.models.multitap_plus.content import Content
from recbole_multitap.models.multitap_plus.examples import draw_negatives
from recbole_multitap.models.multitap_plus.feature_table import feature_table
from recbole_multitap.models.multitap_plus.features import FeatureExtractor
from recbole_multitap.models.multitap_plus.network import softmax_loss
from recbole_multitap.models.multitap_plus.repeats import Repeats
from recbole_multitap.models.multitap_plus.terms import Terms
from recbole_multitap.runs.experiment import prepare_split
from recbole_multitap.runs.settings import load_settings


def run_plus(settings, **changes):
    return recbole_multitap.run("MultiTAPPlus", **merge(settings, {"epochs": 6} | changes))


def on_taste(lists):
    taste, category = (ids.str[-3:].astype(int) % 3 for ids in (lists.user_id, lists.item_id))
    return (taste == category).mean()


@pytest.fixture(scope="module")
def titled(pair_in, tmp_path_factory):
    settings = pair_in(tmp_path_factory.mktemp("titled")) | {"model": "MultiTAPPlus"}
    return prepare_split(load_settings((), settings))


def test_the_loss_matches_a_hand_worked_case():
    # The first user has two labels, and negatives whose weighted sum is 2 + 3e. The second has one.
    scores = torch.tensor([[1.0, 0], [0, 9], [0, 0], [1, 7]])
    weight = torch.tensor([[1.0, 1], [1, 0], [2, 4], [3, 0]])
    rivals = 2 + 3 * math.e
    first = (math.log(1 + rivals / math.e) + math.log(1 + rivals)) / math.sqrt(2)
    expected = (first + math.log(5)) / (math.sqrt(2) + 1)
    assert softmax_loss(scores.expand(3, -1, -1), weight, 2).item() == pytest.approx(3 * expected)


def test_sampled_negatives_estimate_the_sum_over_what_is_on_offer():
    random = np.random.default_rng(0)
    proposal = torch.tensor(random.random(400) + 0.1).float()
    proposal[:50] = 0
    taken = np.zeros((300, 400))
    taken[:, 50:100] = 1
    hardness = torch.tensor(random.random((400, 1))).float().expand(-1, 300)
    items, weights = draw_negatives(proposal, [hardness], sparse.csr_array(taken), random)
    assert items[weights > 0].min() >= 100
    assert (weights * items).sum(0).mean().item() == pytest.approx(sum(range(100, 400)), rel=0.02)


def test_a_window_knows_nothing_from_its_cutoff_onward(titled):
    found = list(windows.training_windows(titled.dataset, "time", np.random.default_rng(0)))
    assert found
    for window in found:
        cutoff = window.labels.timestamp.min()
        assert window.data.target.interactions.timestamp.max() < cutoff
        assert window.data.source.interactions.timestamp.max() < cutoff
        assert cutoff <= window.labels.timestamp.max() < CUTOFF_SECONDS
        assert (window.available == (window.data.target.popularity > 0)).all()


def test_features_match_a_plain_reading_of_the_interactions(titled):
    target = titled.dataset.target
    (content,) = Content.of([target], [Terms.of(target)])
    extractor = FeatureExtractor(titled.dataset, {"target": content}, Clock.of(target))
    features = zip(
        extractor.table["pair"], extractor(titled.query(np.array([4]))).pair, strict=True
    )
    pair = {feature.name: values(np.array([0]))[:, 0].numpy() for feature, values in features}
    rows = target.matrix.toarray()

    profile = rows[4] @ content.vectors
    np.testing.assert_allclose(
        pair["title_profile"], content.vectors @ profile / np.linalg.norm(profile), atol=1e-5
    )
    tastes = rows / np.maximum(rows.sum(0), 1) ** 0.25
    tastes /= np.maximum(np.linalg.norm(tastes, axis=1, keepdims=True), 1e-9)
    np.testing.assert_allclose(pair["neighbour_votes"], tastes @ tastes[4] @ rows, rtol=1e-4)

    levels = extractor.target.levels
    own = levels.entries(target.interactions)[4]["price"]
    number = {"Low": 1, "Middle": 2, "High": 3}
    for item in range(1, 46):
        category, level = levels.items.category[item], levels.items.price_bin[item]
        assert pair["price"][item] == (
            1 - abs(number[own[category]] - level) if category in own else 0
        )


def launches(seed):
    """Each day brings three items, one for each taste, and users take only that day's."""
    random = np.random.default_rng(seed)
    _, items = generate_domain("games", 2)
    rows = [
        (f"u{user:03}", items.item_id[3 * day + user % 3], CUTOFF_SECONDS + (day - 12) * DAY)
        for user in range(60)
        for day in [0, *random.choice(range(1, 12), 7, replace=False), 12, 13]
    ]
    # A few also go back to an old item.
    rows += [(f"u{user:03}", f"g{(user + 1) % 3:03}", CUTOFF_SECONDS - DAY) for user in range(15)]
    items["available_from"] = CUTOFF_SECONDS + (items.index // 3 - 14) * DAY
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]), items


def test_it_ranks_unsold_items_that_are_on_offer_by_their_titles(pair_in, tmp_path):
    lists = run_plus(pair_in(tmp_path, games=launches(0))).recommend(k=2, exclude="train")
    assert (lists.item_id >= "g036").mean() > 0.9
    assert on_taste(lists) > 0.9


@pytest.mark.parametrize(
    ("protocol", "dated", "learns"),
    [("realistic", True, True), ("realistic", False, False), ("paper", True, False)],
)
def test_it_learns_of_unsold_items_only_where_that_is_no_hindsight(
    pair_in, tmp_path, titled, protocol, dated, learns
):
    """Under the paper's protocol each of them is certain to be chosen, whatever its dates."""
    rows, items = launches(0)
    items = items if dated else items.drop(columns="available_from")
    run = run_plus(pair_in(tmp_path, games=(rows, items)), **{"split.protocol": protocol})
    scales = load_file(run.path / "weights.safetensors")["standardisers.item.scale"]
    unsold = [
        feature.name for feature in feature_table({"target": titled.dataset.target})["item"]
    ].index("unsold")
    assert bool(scales[unsold]) == learns


def test_words_match_in_titles_without_spaces(titled):
    target = titled.dataset.target
    titles = ["", "华为手机壳", "小米手机壳", "纯棉毛巾", "纯棉浴巾"] + [None] * 41
    target = replace(target, items=target.items.assign(title=titles))
    words = Content.of([target], [Terms.of(target)])[0].words
    likeness = (words @ words.T).toarray()
    assert min(likeness[1, 2], likeness[3, 4]) > 0.9
    assert likeness[1, 3] == 0


def test_only_new_titles_are_split_into_words(titled, monkeypatch):
    def with_titles(*titles):
        items = titled.dataset.target.items
        padded = [*titles, *[None] * (len(items) - len(titles))]
        return replace(titled.dataset.target, items=items.assign(title=padded))

    earlier = Terms.of(with_titles(None, "red shoe", "blue shoe", "red shoe", "old hat"))
    later = with_titles(None, "green tea", "blue shoe", "red shoes", "red shoe", "green tea")
    expected, asked, transform = Terms.of(later), set(), HashingVectorizer.transform
    monkeypatch.setattr(
        HashingVectorizer, "transform", lambda self, new: asked.update(new) or transform(self, new)
    )
    found = Terms.of(later, Terms.from_tensors(earlier.tensors()))
    assert (found.rows != expected.rows).nnz == 0
    assert asked == {"green tea", "red shoes"}


def test_held_out_interactions_reach_no_feature(pair_in, tmp_path):
    def other_tests(name, seed):
        rows, items = generate_domain(name, seed)
        # The last of three later rows is a test row, and moving it keeps the validation rows.
        rows.loc[rows.groupby("user_id").cumcount() == 8, ["timestamp", "rating"]] = [
            CUTOFF_SECONDS * 2,
            1,
        ]
        return rows.drop(
            rows.index[(rows.groupby("user_id").cumcount() == 8) & (rows.index % 2 == 0)]
        ), items

    one = run_plus(pair_in(tmp_path / "a"))
    other = run_plus(
        pair_in(tmp_path / "b", books=other_tests("books", 1), games=other_tests("games", 2))
    )
    pd.testing.assert_frame_equal(one.recommend(exclude="train"), other.recommend(exclude="train"))


@pytest.mark.parametrize("without", [[], ["source"]])
def test_the_source_changes_scores_unless_it_is_left_out(pair_in, tmp_path, without):
    one = run_plus(pair_in(tmp_path / "a"), without=without)
    other = run_plus(
        pair_in(tmp_path / "b", books=generate_domain("books", 7, items=30)), without=without
    )
    assert one.recommend().equals(other.recommend()) == bool(without)


def test_source_only_users_get_their_planted_taste(pair_in, tmp_path):
    tables = {
        name: generate_domain(name, seed, users=600, early=8)
        for name, seed in (("books", 1), ("games", 2))
    }
    # Half of the users come to the target late, so the windows hold users known only in the source.
    rows = tables["games"][0]
    tables["games"] = (
        rows[(rows.user_id < "u300") | (rows.timestamp >= CUTOFF_SECONDS - DAY)],
        tables["games"][1],
    )
    run = run_plus(pair_in(tmp_path, **tables), **{"split.hidden_users": 0.1})
    assert on_taste(run.recommend(run.users.index[run.users.basis == "source_only"], 3)) > 0.7
    report = run.result["source_only"]["test"]
    assert report["model"]["ndcg@20"] > report["popularity"]["ndcg@20"]


def test_with_little_to_learn_from_it_lists_what_sells_now_even_for_a_visitor(pair_in, tmp_path):
    random = np.random.default_rng(0)
    rows, items = generate_domain("games", 2, loyalty=1 / 3)
    # g000 sold most long ago, and g001 sells now. No training window has either as a label.
    rows = rows[rows.item_id > "g001"]
    past = [(f"a{n}", "g000", CUTOFF_SECONDS - 30 * DAY) for n in range(60)]
    now = [(f"b{n}", "g001", CUTOFF_SECONDS - random.integers(1, 60)) for n in range(25)]
    rows = pd.concat([rows, pd.DataFrame(past + now, columns=rows.columns[:3])])
    settings = pair_in(tmp_path, games=(rows, items))
    for model in ("MultiTAPPlus", "RecentPop"):
        given = {"half_life": 1 / 8} if model == "RecentPop" else {}
        run = recbole_multitap.run(model, **settings, **given, overwrite=True)
        assert set(run.recommend(["u001", "u002", "a visitor"], 1).item_id) == {"g001"}


@pytest.mark.parametrize("method", ["per_user", "random"])
def test_it_learns_without_a_cutoff_times_or_an_item_file(pair_in, tmp_path, method):
    tables = {}
    for name, seed in (("books", 1), ("games", 2)):
        rows = generate_domain(name, seed, users=150)[0]
        rows["timestamp"] += rows.user_id.str[1:].astype(int) * DAY
        tables[name] = (rows.drop(columns=["rating", *["timestamp"] * (method == "random")]), None)
    run = run_plus(pair_in(tmp_path, **tables) | {"split": {"method": method}})
    assert run.result["chosen"]["windows"] == "per_user"
    assert on_taste(run.recommend(k=2)) > 0.8


def test_explain_shows_its_levels_and_its_attention(quick):
    explanation = run_plus(quick).explain("u001")
    assert "Cookery" in explanation["source"]["levels"]["familiarity"]
    attention = explanation["target"]["attention"]
    assert list(attention) == ["price", "quality", "popularity", "familiarity"]
    assert sum(attention.values()) == pytest.approx(1)


@pytest.mark.parametrize("protocol", ["paper", "realistic"])
def test_it_learns_from_target_only_users_unless_the_protocol_is_the_papers(
    pair_in, tmp_path, protocol
):
    rows, items = generate_domain("games", 2)
    rows = rows[(rows.item_id < "g036") | (rows.timestamp >= CUTOFF_SECONDS)]
    others = generate_domain("games", 3)[0].assign(user_id="x" + rows.user_id).dropna()
    one, other = (
        run_plus(
            pair_in(tmp_path / name, games=(table, items)), **{"split.protocol": protocol}
        ).recommend("u001")
        for name, table in (("a", rows), ("b", pd.concat([rows, others])))
    )
    assert np.allclose(one.score, other.score, atol=1e-4) == (protocol == "paper")


def test_repeat_features_match_a_hand_worked_case():
    # User 0 had item 1 at three of four visits, and item 2 once. User 1 had item 1 once.
    events = pd.DataFrame({"user": [0, 0, 0, 0, 1], "item": [1, 1, 1, 2, 1]})
    history = History(events, np.array([7.0, 4, 1, 0.5, 2]), (2, 3))
    repeats = Repeats(history)
    # One pair in three came back, after 3 on the mean.
    np.testing.assert_allclose(repeats.rate, [1 / 3, (1 + 5 / 3) / 7, (5 / 3) / 6])
    np.testing.assert_allclose(repeats.interval, 3, atol=0.01)
    found = {name: values[0, 1] for name, values in repeats.pair_features(history).items()}
    expected = {"times": math.log(3), "due": math.log(1 + 1 / 3), "share_of_visits": 3 / 5}
    expected |= {"visits_without": math.log(2), "times_0.5": 2**-14 + 2**-8 + 2**-2}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert repeats.user_features(history)["repeat_share"].tolist() == [0.5, 0]
    assert history.latest.age.tolist() == [1, 0.5, 2]


def test_a_window_for_each_user_knows_no_view_after_their_known_purchases(titled):
    target = titled.dataset.target
    earlier = target.interactions.assign(timestamp=target.interactions.timestamp - 60)
    views = replace(target, name="views", interactions=earlier, same_items=True)
    data = Dataset(target, {"views": views})
    found = list(windows.training_windows(data, "per_user", np.random.default_rng(0)))
    assert found
    for window in found:
        assert (window.data.source.matrix != window.data.target.matrix).nnz == 0


def test_cold_windows_hold_out_each_overlapping_user_once_and_whole(titled):
    found = list(windows.training_windows(titled.dataset, "cold", np.random.default_rng(0)))
    assert sum(len(window.labels) for window in found) == len(titled.dataset.target.interactions)
    for window in found:
        assert windows.window_kind(window.data.target, window.labels) == "cold"
        assert window.data.source.active[window.labels["user"]].all()
