"""Histories that come with a request, reasons, and similar items."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from shop import live_shop

import recbole_multitap
from recbole_multitap import InputError, load_run
from recbole_multitap.cli import main

SHOP = live_shop()
EVENTS = pd.concat([events.assign(domain=name) for name, (events, _) in SHOP.items()])
BY_HISTORY = ["MultiTAPPlus", "TextKNN", "EASE", "CrossEASE"]


@pytest.fixture(scope="module")
def trained(pair_in, tmp_path_factory):
    folder, runs = tmp_path_factory.mktemp("requests"), {}
    settings = pair_in(folder, **SHOP) | {"refit": True}

    def run(model):
        if model not in runs:
            # So that EASE weighs all of a history alike.
            own = {"output_dir": folder / model} | (
                {"history_half_life": 1e6} if model == "EASE" else {}
            )
            runs[model] = recbole_multitap.run(model, **settings | own)
        return runs[model]

    return run


def basket(user, name="visitor"):
    return EVENTS[EVENTS.user_id == user].assign(user_id=name)


def scores(run, history, user="visitor"):
    return run.recommend(user, 100, history=history, exclude="none").set_index("item_id").score


@pytest.mark.parametrize("model", [*BY_HISTORY, "RecentPop"])
def test_a_visitor_gets_the_list_of_a_known_user_with_that_history(model, trained):
    run = trained(model)
    found, known = run.recommend(k=10, history=basket("u004")), run.recommend("u004", 10)
    assert found.attrs["served"] == {"history": 1}
    assert found.item_id.tolist() == known.item_id.tolist()
    np.testing.assert_allclose(found.score, known.score, atol=1e-5)


@pytest.mark.parametrize("model", BY_HISTORY)
def test_a_history_adds_to_a_known_users_for_that_call_alone(model, trained):
    run, extra = trained(model), basket("u005", "u004")
    before, files = run.recommend(), sorted(run.path.iterdir())
    both = pd.concat([basket("u004"), basket("u005")])
    pd.testing.assert_series_equal(scores(run, extra, "u004"), scores(run, both), atol=1e-5)
    lists = run.recommend(["u004", "u006"], 100, history=extra)
    assert not set(lists.item_id[lists.user_id == "u004"]) & set(both.item_id)
    assert lists.attrs["served"] == {"history": 1, "trained": 1}
    pd.testing.assert_frame_equal(run.recommend(), before)
    assert sorted(run.path.iterdir()) == files


@pytest.mark.parametrize("model", ["MultiTAPPlus", "CrossEASE", "MultiTAP"])
def test_a_basket_in_the_source_alone_with_no_times_moves_the_list(model, trained):
    def shelf(category):
        items = [f"b{item:03}" for item in range(30 + category, 50, 3)]
        history = pd.DataFrame({"user_id": 7.0, "domain": "Books", "item_id": items})
        return scores(trained(model), history, 7)

    lift = shelf(1) - shelf(2)
    by_category = lift.groupby(lambda item: int(item[1:]) % 3).mean()
    assert by_category[1] != by_category[2]
    assert model == "MultiTAP" or by_category[1] > by_category[2]


def test_unknown_items_are_named_and_bad_histories_refused(trained, caplog):
    run, history = trained("EASE"), pd.DataFrame({"user_id": ["v"], "item_id": "zzz"})
    assert run.recommend(history=history.assign(domain="games")).attrs["served"] == {"unknown": 1}
    assert "such as 'zzz'" in caplog.text
    for table, message in [
        (history, "has no column 'domain'"),
        (history.assign(domain="toys"), "row 1: the run has no domain 'toys'"),
        (history.assign(domain="games", timestamp="2091-01-01"), "far in the future"),
        (history.assign(domain="games", timestamp="01/02/2020"), "first. Write times as in"),
        (3, "as a path or a DataFrame"),
    ]:
        with pytest.raises(InputError, match=message):
            run.recommend(history=table)
    with pytest.raises(InputError, match="NeuMF scores a user by id alone"):
        trained("NeuMF").recommend(history=basket("u004"))


@pytest.mark.parametrize("model", ["MultiTAPPlus", "LightGCN"])
def test_requests_from_several_threads_get_their_own_lists(model, trained):
    baskets = [basket(f"u{user:03}") for user in range(12)]
    expected = [trained(model).recommend(history=b, reasons=True) for b in baskets]
    run = load_run(trained(model).path)
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(lambda history: run.recommend(history=history, reasons=True), baskets)
    for one, other in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(one, other)


@pytest.mark.parametrize("model", [*BY_HISTORY, "LightGCN", "iALS"])
def test_without_a_named_reason_the_score_falls(model, trained):
    run, history = trained(model), basket("u004")
    lists = run.recommend(k=5, history=history, reasons=True)
    named = lists[lists.reasons != "trending"]
    assert len(named)
    for row in named.itertuples():
        for reason in row.reasons.split("; "):
            rest = history[history.domain + ":" + history.item_id != reason]
            assert len(rest) < len(history)
            assert scores(run, rest)[row.item_id] < row.score


def test_a_linear_models_first_reason_is_the_greatest_weight_and_has_its_title(trained):
    run = trained("EASE")
    own = basket("u004").query("domain == 'games'").item_id.unique()
    weights = run.similar_items(own, 100).pivot(
        index="similar_to", columns="item_id", values="score"
    )
    for row in run.recommend("u004", 3, reasons=True).itertuples():
        first = row.reasons.split("; ")[0].removeprefix("games:")
        assert weights[row.item_id][first] > 0.8 * weights[row.item_id].max()
        assert row.reason_title.endswith(f"volume {int(first[1:])}")


def test_reasons_do_not_depend_on_who_else_is_asked_and_popularity_is_trending(trained):
    everyone = trained("MultiTAPPlus").recommend(k=5, reasons=True)
    alone = trained("MultiTAPPlus").recommend(["u050", "nobody"], 5, reasons=True)
    assert alone.reasons.tolist() == [
        *everyone.reasons[everyone.user_id == "u050"],
        *["trending"] * 5,
    ]
    assert everyone.reasons.str.contains("books:").any()
    assert set(trained("RecentPop").recommend(reasons=True).reasons) == {"trending"}


@pytest.mark.parametrize("model", [*BY_HISTORY, "iALS", "LightGCN", "MultiTAP", "ItemKNN", "NeuMF"])
def test_similar_items_are_ranked_others_and_mostly_of_one_category(model, trained):
    found = trained(model).similar_items([f"g{item:03}" for item in range(25, 50)], 3)
    assert len(found) == 75
    assert (found.similar_to != found.item_id).all()
    assert (found.groupby("similar_to").score.diff().dropna() <= 0).all()
    alike = found.similar_to.str[1:].astype(int) % 3 == found.item_id.str[1:].astype(int) % 3
    # Three epochs teach NeuMF next to nothing.
    assert model == "NeuMF" or alike.mean() > 0.5


def test_similar_items_name_what_is_missing(trained):
    with pytest.raises(InputError, match="Pop has no notion of like items"):
        trained("RecentPop").similar_items("g001")
    with pytest.raises(InputError, match="knows no item 'b001'"):
        trained("EASE").similar_items("b001")


def test_the_commands_give_what_python_does(trained, tmp_path):
    run, history, output = trained("MultiTAPPlus"), tmp_path / "basket.csv", tmp_path / "lists.csv"
    basket("u004").to_csv(history, index=False)

    def multitap(command, *arguments):
        return CliRunner().invoke(main, [command, str(run.path), *arguments])

    for _ in range(2):
        arguments = (f"--history={history}", "--reasons", f"--output={output}")
        assert multitap("recommend", *arguments).exit_code == 0
    expected = run.recommend(history=history, reasons=True)
    pd.testing.assert_frame_equal(pd.read_csv(output), expected, check_dtype=False)
    assert "is an input" in multitap("recommend", arguments[0], f"--output={history}").output
    printed = pd.read_csv(io.StringIO(multitap("similar", "--item=g030").stdout))
    pd.testing.assert_frame_equal(printed, run.similar_items("g030"), check_dtype=False)
