import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from generated import CUTOFF_SECONDS, DAY
from scipy import stats
from shop import as_update, between, live_shop

from recbole_multitap import Run, load_run
from recbole_multitap.cli import main
from recbole_multitap.studies.statistics import difference_interval, ratio_interval

SHOP = live_shop()
MODELS = "--models=MultiTAPPlus,TextKNN,LightGCN,ItemKNN"


def backtest(settings, *arguments, status=0):
    config = Path(settings["output_dir"]).with_suffix(".yaml")
    config.write_text(yaml.safe_dump(settings))
    outcome = CliRunner().invoke(
        main, ["backtest", f"--config_files={config}", "--seeds=1", *arguments]
    )
    assert outcome.exit_code == status, outcome.output
    return outcome.output


def recorded(settings, *arguments):
    """The output, and every list that was asked for, by model."""
    lists, recommend = {}, Run.recommend

    def watched(run, users, k):
        # Everyone who is known, since who turns up in a period is part of its future.
        lists.setdefault(run.result["model"], []).append(recommend(run, None, k))
        return recommend(run, users, k)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "recommend", watched)
        return backtest(settings, *arguments), lists


@pytest.fixture(scope="module")
def study(pair_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backtest")
    output, lists = recorded(pair_in(folder, **SHOP), MODELS, "--every=7d")
    return folder / "run", output, lists


def test_events_from_a_periods_start_onward_change_none_of_its_lists(study, pair_in, tmp_path):
    shop = {}
    for name, (events, items) in SHOP.items():
        is_late = events.timestamp >= CUTOFF_SECONDS + 7 * DAY
        other = events[is_late].assign(item_id="a" + events.item_id, rating=1)[::2]
        new = items.assign(item_id="a" + items.item_id, title="Racing novelty", category="New")
        shop[name] = pd.concat([events[~is_late], other]), pd.concat([items, new])
    changed = recorded(pair_in(tmp_path, **shop), MODELS, "--every=7d", "--source_check=false")[1]
    assert len(changed) == 5
    for model, lists in changed.items():
        # The first period, then the second's and the third's, each stale and updated.
        same = [one.equals(other) for one, other in zip(lists, study[2][model], strict=False)]
        assert same == [True, True, True, True, False], model


def scored(run, start):
    """Hit@5 and NDCG@20 of the week from day `start`, by a plain reading."""
    events = SHOP["games"][0].drop_duplicates(["user_id", "item_id"])
    days = (events.timestamp - CUTOFF_SECONDS) / DAY
    truth = events[(days >= start) & (days < start + 7)].groupby("user_id").item_id.agg(set)
    lists, hits, gains = run.recommend(truth.index, 20), 0, 0
    for user, items in truth.items():
        ranks = lists["rank"][(lists.user_id == user) & lists.item_id.isin(items)]
        ideal = sum(1 / math.log2(place + 2) for place in range(min(20, len(items))))
        hits += (ranks <= 5).any()
        gains += sum(1 / math.log2(rank + 1) for rank in ranks) / ideal
    return [len(truth), hits / len(truth), gains / len(truth)]


@pytest.mark.parametrize("model", ["MultiTAPPlus", "TextKNN", "LightGCN", "RecentPop"])
def test_a_loop_of_update_and_recommend_equals_the_table(study, model):
    table = pd.read_csv(study[0] / "backtest.csv").set_index(["model", "mode", "period"])
    fits = study[0].glob(f"runs/*-{model}-*/run.json")
    (fit,) = (
        f for f in fits if not json.loads(f.read_text())["training"]["options"].get("without")
    )
    stale = updated = load_run(fit.parent)
    for period, start in enumerate((0, 7, 14), 1):
        for mode, run in (("stale", stale), ("updated", updated)):
            row = table.loc[(model, mode, period), ["users", "hit@5", "ndcg@20"]]
            assert row.tolist() == pytest.approx(scored(run, start), abs=1e-5)
        updated = updated.update(**as_update(between(SHOP, start, start + 7)))


def test_the_report_says_what_it_found_by_segment(study):
    folder, output, _ = study
    assert "MultiTAPPlus against current bestsellers: its NDCG@20 is" in output
    assert "What the source adds to MultiTAPPlus: with it" in output
    assert "ItemKNN was trained again 2 time(s)." in output
    table, segments = (pd.read_csv(folder / f"{name}.csv") for name in ("backtest", "segments"))
    assert table.start.unique().tolist() == ["2020-01-01", "2020-01-08", "2020-01-15"]
    keys = ["model", "mode", "period"]
    assert segments.groupby(keys).users.sum().equals(table.groupby(keys).users.sum())
    assert set(segments.segment) == {"overlapping", "target_only", "source_only", "new"}
    own = table[table.model == "MultiTAPPlus"]
    totals = (own["ndcg@20"] * own.users).groupby(own["mode"]).sum()
    loss = 1 - totals["stale"] / totals["updated"]
    assert loss > 0.2
    assert f"with no update, its NDCG@20 is {loss:.1%} lower (95% interval -" in output
    assert (folder / "report.html").read_text("utf-8").count("<img") == 5


def test_retraining_replaces_the_updated_model_and_leaves_the_stale_one(pair_in, tmp_path):
    settings = pair_in(tmp_path, **SHOP)

    def table(*more):
        backtest(settings, "--models=BPR", "--periods=3", *more)
        found = pd.read_csv(tmp_path / "run/backtest.csv").query("model == 'BPR'")
        return found.set_index(["mode", "period"])["ndcg@20"]

    differs = table() != table("--retrain_every=2")
    assert differs.index[differs].tolist() == [("updated", 3)]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--every=1h", "games has no new interaction in period"),
        ("--split.cutoff=2021-01-01", "run from 2019-11-22 to 2020-01-20. Choose a split.cutoff"),
        ("--every=soon", "as in 12h, 7d or 2w"),
    ],
)
def test_bad_periods_are_refused_before_any_training(argument, message, pair_in, tmp_path):
    status = 2 if "soon" in argument else 1
    assert message in backtest(pair_in(tmp_path, **SHOP), "--models=Pop", argument, status=status)
    assert not (tmp_path / "run/runs").exists()


def test_the_intervals_equal_scipys_and_cover_the_truth():
    random, covered = np.random.default_rng(0), 0
    for _ in range(4000):
        activity = random.exponential(size=500)
        one, other = (activity * (random.random(500) < chance) for chance in (0.3, 0.2))
        _, low, high = ratio_interval(one, other)
        covered += low <= 1.5 <= high
    assert 0.935 < covered / 4000 < 0.965
    expected = stats.ttest_rel(one, other).confidence_interval()
    assert difference_interval(one, other) == pytest.approx(tuple(expected))
    assert ratio_interval(one, 0 * other) is None
