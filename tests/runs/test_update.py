import hashlib
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from generated import CUTOFF_SECONDS, DAY
from shop import as_update, between, live_shop

import recbole_multitap
from dataset_prep.encoders.local import LocalEncoder
from recbole_multitap import InputError, load_run
from recbole_multitap.cli import main

SHOP = live_shop()
LATER = as_update(between(SHOP, 0))
# Each has all its settings given, so that a new run chooses nothing.
CLOSED_FORM = {
    "Pop": {},
    "RecentPop": {"half_life": 0.1},
    "TextKNN": {"half_life": 1, "whiten": True},
    "EASE": {"ridge": 10, "half_life": 1, "history_half_life": 2},
    "CrossEASE": {"ridge": 10, "source_weight": 0.5, "half_life": 1, "history_half_life": 2},
    "iALS": {"ridge": 3, "confidence": 5, "half_life": 1},
}
MODELS = [*CLOSED_FORM, "MultiTAPPlus", "MultiTAP", "LightGCN", "NeuMF"]
EARLY = {"split": {"cutoff": "2019-12-20"}}


@pytest.fixture(scope="module")
def trained(pair_in, tmp_path_factory):
    """Gives a model's run on the events before 2020. Its data and caches are gone."""
    runs = {}

    def run(model):
        if model not in runs:
            folder = tmp_path_factory.mktemp(model)
            settings = pair_in(folder / "data", **between(SHOP, end=0)) | EARLY
            settings |= CLOSED_FORM.get(model, {}) | {"output_dir": folder / "run"}
            runs[model] = recbole_multitap.run(model, **settings)
            shutil.rmtree(folder / "data")
        return runs[model]

    return run


def assert_same_lists(one, other):
    lists = [run.recommend(k=10) for run in (one, other)]
    pd.testing.assert_frame_equal(*lists, atol=1e-4)
    assert len(lists[0]) > 500


def digests(folder):
    return {file.name: hashlib.sha256(file.read_bytes()).digest() for file in folder.iterdir()}


def events(*rows):
    table = pd.DataFrame(rows, columns=["user_id", "item_id", "day"])
    return table.assign(timestamp=CUTOFF_SECONDS + table.pop("day") * DAY)


@pytest.mark.parametrize("model", CLOSED_FORM)
def test_an_updated_closed_form_model_equals_one_trained_on_everything(
    model, trained, pair_in, tmp_path
):
    settings = pair_in(tmp_path, **between(SHOP)) | CLOSED_FORM[model]
    fresh = recbole_multitap.run(model, **settings, refit=True)
    assert_same_lists(trained(model).update(**LATER), fresh)


@pytest.mark.parametrize("model", ["Pop", "iALS", "MultiTAPPlus", "MultiTAP", "NeuMF"])
def test_ten_small_updates_in_any_order_with_repeats_equal_one_large_one(model, trained, tmp_path):
    run = trained(model)
    large = run.update(**LATER)
    for step, day in enumerate([*np.random.default_rng(0).permutation(range(0, 20, 2)), 4]):
        folder = tmp_path / str(step) if step % 4 == 0 else None
        run = run.update(**as_update(between(SHOP, day, day + 2)), output_dir=folder)
        run = load_run(folder) if folder else run
    assert run.result["updated"]["new_interactions"] == {"books": 0, "games": 0}
    assert_same_lists(run, large)


@pytest.mark.parametrize("model", MODELS)
def test_a_saved_update_serves_alone_and_leaves_the_old_run_whole(model, trained, tmp_path):
    old = trained(model)
    files, lists = digests(old.path), old.recommend()
    new = old.update(**LATER, output_dir=tmp_path / "new")
    assert digests(old.path) == files
    pd.testing.assert_frame_equal(old.recommend(), lists)
    opened = load_run(shutil.move(tmp_path / "new", tmp_path / "moved"))
    assert_same_lists(opened, new)
    assert opened.result["test"] == old.result["test"]
    assert opened.explain("u001")["target"].keys() == old.explain("u001")["target"].keys()
    had = opened.recommend().merge(SHOP["games"][0], on=["user_id", "item_id"])
    assert had.empty


@pytest.mark.parametrize("model", ["MultiTAPPlus", "MultiTAP"])
def test_the_earlier_folder_may_go_once_the_update_is_saved(model, trained, tmp_path):
    monday = shutil.copytree(trained(model).path, tmp_path / "monday")
    tuesday = load_run(monday).update(output_dir=tmp_path / "tuesday")
    shutil.rmtree(monday)
    tuesday.update(**LATER, output_dir=tmp_path / "wednesday")
    assert_same_lists(load_run(tmp_path / "wednesday"), trained(model).update(**LATER))


@pytest.mark.parametrize("model", ["MultiTAPPlus", "TextKNN"])
def test_new_users_and_products_are_served_and_discontinued_ones_leave(model, trained):
    items = pd.DataFrame(
        [("launch", "Racing volume 99", None), ("g030", None, "2019-12-31")],
        columns=["item_id", "title", "available_until"],
    )
    run = trained(model).update({"games": events(("newcomer", "g031", 1))}, {"games": items})
    lists = run.recommend("newcomer", 100)
    assert lists.attrs["served"] == {"target_only": 1}
    assert "launch" in set(lists.item_id)
    assert not {"g030", "g031"} & set(lists.item_id)
    assert run.contents.split.target.items.title["g030"] == "Puzzles volume 30"


def test_a_launch_waits_for_its_date_through_later_updates(trained, tmp_path):
    item = pd.DataFrame({"item_id": ["soon"], "available_from": "2020-01-05"})
    trained("Pop").update(items={"games": item}, output_dir=tmp_path)
    run = load_run(tmp_path)

    def is_offered(run):
        return "soon" in set(run.recommend("u001", 100).item_id)

    assert not is_offered(run)
    assert not is_offered(run.update({"books": events(("u001", "b001", 3))}))
    assert is_offered(run.update({"books": events(("u001", "b001", 5))}))
    assert is_offered(run.update(as_of="2020-01-06").update())


@pytest.mark.parametrize("split", [{"cutoff": "2019-12-20"}, {"method": "per_user"}])
def test_the_runs_own_item_table_still_counts(split, pair_in, tmp_path):
    tables = between(SHOP, end=0)
    rows, items = tables["games"]
    items = pd.concat([items, pd.DataFrame({"item_id": ["unsold"], "title": "Unsold"})])
    tables["games"] = rows, items.assign(available_until=items.item_id.map({"g030": "2020-01-02"}))
    run = recbole_multitap.run("Pop", **pair_in(tmp_path, **tables) | {"split": split})
    updated = run.update({"games": events(("u001", "g031", 3))})
    before, after = (set(r.recommend("nobody", 100).item_id) for r in (run, updated))
    assert ("unsold" in before, "g030" in before) == (False, True)
    assert ("unsold" in after, "g030" in after) == (True, False)


def test_a_late_event_takes_its_place_in_time(trained):
    run = trained("RecentPop").update({"games": events(("ann", "g030", 2), ("ann", "g031", 3))})
    run = run.update({"games": events(("ann", "g031", 1), ("ann", "g030", 4))})
    assert [item["item_id"] for item in run.explain("ann")["target"]["recent"]] == ["g030", "g031"]


def test_only_new_titles_are_encoded(trained, monkeypatch):
    run, encoded, encode = trained("MultiTAPPlus").update(**LATER), [], LocalEncoder._encode

    def watched(self, model, texts):
        encoded.extend(texts)
        return encode(self, model, texts)

    monkeypatch.setattr(LocalEncoder, "_encode", watched)
    items = pd.DataFrame(
        {"item_id": ["g001", "x", "y"], "title": ["Chess", "Go", "Racing volume 31"]}
    )
    run.update(items={"games": items})
    assert sorted(encoded) == ["Chess", "Go"]


def test_id_vectors_fold_in_users_and_items_and_say_what_they_could_not(trained, caplog):
    old = trained("LightGCN").update()
    regular = between(SHOP, end=-20)["games"][0].user_id.iloc[0]
    unowned = trained("LightGCN").recommend(regular, 1).item_id[0]
    buyers = [(f"u{user:03}", "hit", 1) for user in range(0, 30, 3)]
    new_rows = events(*buyers, ("newcomer", "g030", 1), (regular, unowned, 1))
    new = old.update({"games": new_rows}, {"games": pd.DataFrame({"item_id": ["unsold"]})})
    listed = new.recommend("newcomer", 100)
    assert listed.attrs["served"] == {"target_only": 1}
    assert "hit" in set(listed.item_id)
    assert "unsold" not in {*listed.item_id, *new.item_vectors().index}
    assert "It cannot list 1 of the candidates" in caplog.text
    moved = (new.user_vectors() - old.user_vectors()).dropna().abs().max(axis=1)
    assert moved.index[moved > 1e-6].tolist() == [regular]
    scores = new.item_vectors() @ new.user_vectors().loc["newcomer"]
    np.testing.assert_allclose(listed.score, scores[listed.item_id], atol=1e-5)


@pytest.fixture
def orders(tmp_path, monkeypatch):
    """A run on one export that is also its item table, with names and dates of its own."""
    monkeypatch.chdir(tmp_path)
    rows = pd.concat(
        pair[0].merge(pair[1]).assign(Shop=name) for name, pair in between(SHOP, end=0).items()
    )
    rows["timestamp"] = pd.to_datetime(rows.timestamp, unit="s").dt.strftime("%d/%m/%Y")
    names = {"user_id": "Customer", "item_id": "SKU", "timestamp": "Date"}
    rows.rename(columns=names).to_csv("orders.csv", index=False, sep=";")
    block = {"interactions": "orders.csv", "items": "orders.csv", "columns": names}
    domains = {
        f"{role}_domain": block | {"dataset": name, "where": {"Shop": name}}
        for role, name in (("source", "books"), ("target", "games"))
    }
    split = {"cutoff": "2019-12-20", "min_rating": 2}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(domains | {"split": split}))
    recbole_multitap.run("Pop", "c.yaml", output_dir="old")
    (tmp_path / "day.csv").write_text(
        "Customer;SKU;Date;Shop;title;rating\n"
        "ann;new;02/01/2020;games;A new game;5\nann;g030;02/01/2020;games;Renamed;1\n"
    )
    return tmp_path


def update(*arguments, status=0):
    outcome = CliRunner().invoke(main, ["update", "old", "--output_dir=new", *arguments])
    assert outcome.exit_code == status, outcome.output
    return outcome.output


def test_the_command_reads_files_as_the_runs_were(orders):
    arguments = ("--interactions", "games=day.csv", "--interactions=books=day.csv")
    assert "as of 2020-01-02\nNew interactions: 0 in books and 2 in games" in update(*arguments)
    titles = load_run("new").recommend("u001", 100, exclude="none").set_index("item_id").title
    assert (titles["new"], titles["g030"]) == ("A new game", "Puzzles volume 30")
    assert not {"new", "g030"} & set(load_run("new").recommend("ann", 100).item_id)
    assert "already holds this run" in update(*arguments)
    assert "other settings or data" in update(status=1)
    update("--overwrite=true")
    assert "ann" not in load_run("new").users.index


@pytest.mark.parametrize(
    ("row", "arguments", "message"),
    [
        ("", ["--items=gmes=day.csv"], "no domain 'gmes'. Did you mean 'games'?"),
        ("", ["--items=games=absent.csv"], "absent.csv does not exist"),
        ("", ["--output_dir=old", "--overwrite=true"], "is the run to update"),
        ("", ["--as_of=soon"], "as_of: write a date"),
        ("", ["--epochs=3"], "An update has no setting 'epochs'"),
        ("Customer;Date;Shop\nann;02/01/2020;games", [], "bad.csv has no column 'SKU'"),
        ("Customer;SKU;Shop\nann;g001;games", [], "bad.csv has no column 'Date'"),
        ("Customer;SKU;Date;Shop\nann;g001;02/01/2091;games", [], "is dated 2091-01-02, far in"),
        ("Customer;SKU;Date;Shop\nann;g001;02/01/2022;games", [], "give that date as --as_of"),
        ("Customer;SKU;Date;Shop\nU001;g001;02/01/2020;games", [], "looks like the run's 'u001'"),
    ],
)
def test_bad_input_gets_a_short_error_and_changes_nothing(orders, row, arguments, message):
    (orders / "bad.csv").write_text(row)
    before = digests(orders / "old")
    assert message in update(*arguments, *["--interactions=games=bad.csv"] * bool(row), status=1)
    assert digests(orders / "old") == before
    assert not (orders / "new").exists()


def test_the_cures_that_errors_name_work(orders):
    (orders / "late.csv").write_text("Customer;SKU;Date;Shop\nU001;G059;02/01/2022;games")
    update("--interactions=games=late.csv", "--as_of=2022-01-02", "--id_matching=loose")
    assert load_run("new").explain("u001")["target"]["recent"][0]["item_id"] == "G059"


@pytest.mark.parametrize("name", ["target_items.parquet", "new/run.json", "new/result.json"])
def test_a_killed_update_leaves_the_old_run_and_can_be_repeated(orders, name):
    killer = f"""
import os, sys
from recbole_multitap.cli import main
sys.addaudithook(
    lambda event, arguments: event == "os.rename"
    and str(arguments[1]).endswith({name!r})
    and os.kill(os.getpid(), 9)
)
main(["update", "old", "--interactions=games=day.csv", "--output_dir=new"])
"""
    before, path = digests(orders / "old"), os.pathsep.join(sys.path)
    killed = subprocess.run([sys.executable, "-c", killer], env=os.environ | {"PYTHONPATH": path})
    assert killed.returncode == -signal.SIGKILL
    assert digests(orders / "old") == before
    with pytest.raises(InputError, match="unfinished"):
        load_run("new")
    update("--interactions=games=day.csv")
    assert "ann" in load_run("new").users.index
