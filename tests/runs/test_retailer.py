"""Several sources, views and repeats together, through every command."""

import json
import math

import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from generated import CUTOFF_SECONDS, DAY
from retailer import games_log, tables, with_shops

import recbole_multitap
from recbole_multitap import InputError, load_run
from recbole_multitap.cli import main
from recbole_multitap.models.config import ModelConfig
from recbole_multitap.models.ease import CrossEASEConfig
from recbole_multitap.runs.settings import load_settings

LOG = games_log()
BOUGHT = LOG[LOG.event == "purchase"]
STAPLES = BOUGHT.groupby("user_id").item_id.agg(lambda items: items.mode()[0])
CLOSED_FORM = {
    "CrossEASE": {"ridge": 10, "source_weight": 0.5, "half_life": 32, "history_half_life": 32},
    "PersonalPop": {"half_life": 1, "trend_half_life": 1, "trend_weight": 0.1, "view_weight": 0.5},
}
MODELS = ["MultiTAPPlus", "MultiTAP", *CLOSED_FORM]


@pytest.fixture(scope="module")
def settings(pair_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("retailer")
    return with_shops(pair_in(folder, **tables()), folder) | {"split.repeats": "keep"}


@pytest.fixture(scope="module")
def runs(settings, tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("runs"), CLOSED_FORM | {"MultiTAP": {"epochs": 1}}
    return {
        model: recbole_multitap.run(
            model, **settings | options.get(model, {}) | {"output_dir": folder / model}
        )
        for model in MODELS
    }


def ndcg(lists, truth):
    total = 0
    for user, wanted in truth.groupby("user_id").item_id.agg(set).items():
        ranks = lists["rank"][(lists.user_id == user) & lists.item_id.isin(wanted)]
        ideal = sum(1 / math.log2(place + 2) for place in range(len(wanted)))
        total += sum(1 / math.log2(rank + 1) for rank in ranks) / ideal
    return round(total / truth.user_id.nunique(), 4)


@pytest.mark.parametrize("model", MODELS)
def test_each_kind_of_list_earns_the_metrics_reported_for_it(runs, model):
    run, test = runs[model], BOUGHT[BOUGHT.timestamp >= CUTOFF_SECONDS + 7 * DAY]
    is_repeat = test.item_id == test.user_id.map(STAPLES)
    for reported, options, truth in (
        (run.result, {}, test),
        (run.result["repeats"], {"only": "repeats", "exclude": "test"}, test[is_repeat]),
        (run.result["new_items"], {"only": "new", "exclude": "train,valid"}, test[~is_repeat]),
    ):
        assert reported["test"]["ndcg@20"] == ndcg(run.recommend(**options), truth)
        assert reported["counts"]["test"] == len(truth)


def test_a_list_has_only_new_items_or_only_repeats_on_request(runs):
    arguments = ["recommend", str(runs["MultiTAPPlus"].path), "--user=u001", "--user=u065"]
    listed = {}
    for only in ("new", "repeats"):
        lines = CliRunner().invoke(main, [*arguments, "--topk=99", f"--only={only}"]).stdout
        listed[only] = {
            line.split(",")[2].strip('"') for line in lines.split("\n") if "u001" in line
        }
    assert '"u065"' not in lines
    assert listed["repeats"] == set(BOUGHT.item_id[BOUGHT.user_id == "u001"])
    assert listed["new"] == {f"g{item:03}" for item in range(45)} - listed["repeats"]


def test_it_learns_what_is_bought_again_and_what_is_bought_after_a_view(runs):
    run = runs["MultiTAPPlus"]
    again = run.recommend(STAPLES.index, 1, only="repeats", exclude="valid,test")
    assert again.item_id.tolist() == STAPLES.tolist()
    assert run.result["new_items"]["test"]["hit@5"] > 0.9


def test_a_history_and_reasons_reach_views_and_repeats(runs):
    events = [("games", "g007", day) for day in (-22, -15, -8, -1)]
    events += [("views", f"g0{30 + weeks}", -3 - 7 * weeks) for weeks in (0, 3, 4, 5)]
    history = pd.DataFrame(events, columns=["domain", "item_id", "day"]).assign(user_id="visitor")
    history["timestamp"] = CUTOFF_SECONDS + history.pop("day") * DAY
    for model in ("MultiTAPPlus", "PersonalPop"):
        lists = runs[model].recommend(k=2, history=history, reasons=True).set_index("item_id")
        reasons = lists.reasons.str.split("; ").str[0].to_dict()
        assert reasons == {"g007": "games:g007", "g030": "views:g030"}


def test_personal_pop_matches_a_plain_reading(runs):
    known = LOG[LOG.timestamp < CUTOFF_SECONDS]
    bought = known[known.event == "purchase"]
    now = bought.timestamp.max()
    weight = 0.5 ** ((now - known.timestamp).clip(lower=0) / (now - bought.timestamp).median())
    trend = weight[bought.index].groupby(bought.item_id).sum()
    own = (weight * known.event.map({"purchase": 1, "view": 0.5}))[known.user_id == "u007"]
    expected = (0.1 * trend / trend.max()).add(own.groupby(known.item_id).sum(), fill_value=0)
    scores = runs["PersonalPop"].recommend("u007", 44).set_index("item_id").score
    assert scores.to_dict() == pytest.approx(expected.to_dict(), rel=1e-5)


@pytest.mark.parametrize("model", ["MultiTAPPlus", "MultiTAP"])
def test_explain_shows_every_domain_and_any_source_serves_its_users(runs, model):
    arguments = ["explain", str(runs[model].path), "--user=u052"]
    found = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    domains = [found[role] for role in ("source", "source2", "source3", "target")]
    assert [domain["domain"] for domain in domains] == ["books", "comics", "views", "games"]
    assert all(domain["personas"] and domain["recent"] for domain in domains)
    assert "comics (source)" in CliRunner().invoke(main, arguments).stdout
    assert runs[model].users.basis["u065"] == "source_only"


@pytest.mark.parametrize("model", MODELS)
def test_an_update_takes_in_each_source_once_and_opens_again(runs, model, tmp_path):
    rows = [("u001", "g001", 15, "purchase"), ("u001", "g001", 16, "purchase")]
    log = pd.DataFrame([*rows, ("u001", "fresh", 16, "view")], columns=LOG.columns)
    log["timestamp"] = CUTOFF_SECONDS + log.timestamp * DAY
    comics = log[:1].assign(user_id="newcomer", item_id="b001")
    changes = {"games": log, "views": log, "comics": comics}
    updated = runs[model].update(changes, output_dir=tmp_path)
    counts = {"books": 0, "comics": 1, "views": 1, "games": 2}
    assert updated.result["updated"]["new_interactions"] == counts
    assert not any(updated.update(changes).result["updated"]["new_interactions"].values())
    pd.testing.assert_frame_equal(load_run(tmp_path).recommend(), updated.recommend())
    assert ("fresh" in set(updated.recommend("u001", 99).item_id)) == (model != "MultiTAP")


@pytest.mark.parametrize("model", CLOSED_FORM)
def test_an_update_equals_a_refit(runs, settings, model, tmp_path):
    refit = settings | CLOSED_FORM[model] | {"output_dir": tmp_path, "refit": True}
    lists = (
        run.recommend() for run in (runs[model].update(), recbole_multitap.run(model, **refit))
    )
    pd.testing.assert_frame_equal(*lists, atol=1e-4)


def test_a_source_that_is_left_out_reaches_no_list(settings, tmp_path):
    common = settings | CLOSED_FORM["CrossEASE"]
    books, _, views = settings["source_domain"]
    absent = {"source_domain": [books, views], "data_path": tmp_path / "data"}
    one, other = (
        recbole_multitap.run("CrossEASE", **common | change | {"output_dir": tmp_path / name})
        for name, change in (("a", {"without_sources": "comics"}), ("b", absent))
    )
    for first, second in ((one, other), (one.update(), other.update())):
        lists = (run.recommend(STAPLES.index, 5) for run in (first, second))
        pd.testing.assert_frame_equal(*lists, atol=1e-5)


def test_a_model_of_one_source_says_so_before_any_work(settings, monkeypatch):
    assert not ModelConfig.one_source
    monkeypatch.setattr(CrossEASEConfig, "one_source", True)
    with pytest.raises(InputError, match="reads one source, and is given books, comics and views"):
        load_settings((), settings | {"model": "CrossEASE"})
    load_settings((), settings | {"model": "CrossEASE", "without_sources": "books,views"})


def test_repeats_are_refused_of_a_run_that_dropped_them(quick):
    with pytest.raises(InputError, match=r"--split\.repeats=keep"):
        recbole_multitap.run("Pop", **quick).recommend(only="repeats")


def test_compare_and_backtest_say_what_each_source_adds(settings, tmp_path):
    config = settings | {"output_dir": str(tmp_path), "models": CLOSED_FORM}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    arguments = [f"--config_files={tmp_path / 'c.yaml'}", "--models=CrossEASE", "--seeds=1"]
    compared = CliRunner().invoke(main, ["compare", *arguments]).stdout
    assert "CrossEASE: the source comics made no clear difference" in compared
    table = pd.read_csv(tmp_path / "comparison.csv", index_col="model")
    lacking = [f"CrossEASE without {name}" for name in ("any source", "books", "comics", "views")]
    assert table.index.tolist() == ["CrossEASE", *lacking]
    assert table.new_items_ndcg["CrossEASE"] > table.new_items_ndcg["CrossEASE without views"]
    assert "## Repeats" in compared

    arguments += ["--periods=1", f"--output_dir={tmp_path / 'backtest'}"]
    replayed = CliRunner().invoke(main, ["backtest", *arguments]).stdout
    for name in ("set of sources", "source books", "source comics", "source views"):
        assert f"What the {name} adds to CrossEASE" in replayed
