import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from generated import CUTOFF_SECONDS, generate_domain

import recbole_multitap
from recbole_multitap.cli import main
from recbole_multitap.config.files import merge

TITLES = [
    "=1+1",
    "+SUM(A1)",
    "-2",
    "@x",
    " =cmd",
    "\tx",
    "007",
    "3/4",
    'A "b",\nc; 茶\x1b[2J',
    "2 Go",
]
LEARNS = {"epochs": 30, "train_batch_size": 128}


def with_other_users(name, seed):
    rows, items = generate_domain(name, seed)
    extra = generate_domain(name, seed + 10, users=30)[0]
    return pd.concat([rows, extra.assign(user_id=name + extra.user_id)]), items


@pytest.fixture(scope="module")
def run(pair_in, tmp_path_factory):
    rows, items = with_other_users("games", 2)
    items.loc[: len(TITLES) - 1, "title"] = TITLES
    books = with_other_users("books", 1)
    return recbole_multitap.run(
        "MultiTAP",
        **pair_in(tmp_path_factory.mktemp("serving"), books=books, games=(rows, items)) | LEARNS,
    )


def command(name, run, *arguments):
    return CliRunner().invoke(main, [name, str(run.path), *map(str, arguments)])


@pytest.mark.parametrize(("domain", "basis"), [("books", "source_only"), ("games", "target_only")])
def test_users_of_one_domain_get_lists_in_their_planted_taste(run, domain, basis):
    lists = run.recommend([f"{domain}u{user:03}" for user in range(30)], 3)
    assert lists.attrs["served"] == {basis: 30}
    taste, category = (ids.str[-3:].astype(int) % 3 for ids in (lists.user_id, lists.item_id))
    assert (taste == category).mean() > 0.8


def test_hidden_users_beat_popularity_and_their_interactions_reach_no_model(pair_in, tmp_path):
    changes = LEARNS | {"split.hidden_users": 0.3}
    run = recbole_multitap.run("MultiTAP", **merge(pair_in(tmp_path / "a"), changes))
    report = run.result["source_only"]["history"]
    assert (report["users"], run.result["counts"]["users"]) == (18, 42)
    assert report["model"]["ndcg@10"] > 1.5 * report["popularity"]["ndcg@10"]

    rows, items = generate_domain("games", 2)
    hidden = run.users.index[run.users.basis == "source_only"]
    theirs = rows.user_id.isin(hidden) & (rows.timestamp < CUTOFF_SECONDS)
    rows.loc[theirs, ["item_id", "rating"]] = ["g000", 1]
    other = recbole_multitap.run(
        "MultiTAP", **merge(pair_in(tmp_path / "b", games=(rows, items)), changes)
    )
    pd.testing.assert_frame_equal(run.user_vectors(), other.user_vectors(), check_exact=True)


def test_vectors_give_the_scores(run):
    lists = run.recommend(k=3)
    users, items = run.user_vectors().loc[lists.user_id], run.item_vectors().loc[lists.item_id]
    np.testing.assert_allclose((users.to_numpy() * items.to_numpy()).sum(1), lists.score, atol=1e-5)


def test_csv_keeps_titles_as_text_and_parquet_keeps_them_exact(run, tmp_path):
    for name in ("lists.csv", "lists.parquet"):
        command(
            "recommend",
            run,
            "--user",
            "u001",
            "--topk=99",
            "--exclude=none",
            "--output",
            tmp_path / name,
        )
    with (tmp_path / "lists.csv").open(encoding="utf-8", newline="") as file:
        titles = {row["item_id"]: row["title"] for row in csv.DictReader(file)}
    exact = pd.read_parquet(tmp_path / "lists.parquet").set_index("item_id").title
    assert len(titles) == 45
    for number, title in enumerate(TITLES):
        assert exact[f"g{number:03}"].strip() == title.strip()
        guard = "'" if number < 8 and exact[f"g{number:03}"] != "x" else ""
        assert titles[f"g{number:03}"] == guard + exact[f"g{number:03}"]


def test_only_ids_that_could_run_are_changed_in_csv(run):
    users = ["=A1", "-abc_D", "007", "@SUM(1)"]
    outcome = command("recommend", run, "--topk=1", *(f"--user={user}" for user in users))
    found = [row["user_id"] for row in csv.DictReader(io.StringIO(outcome.stdout))]
    assert found == ["'=A1", "-abc_D", "007", "'@SUM(1)"]
    assert "4 unknown" in outcome.stderr


@pytest.mark.parametrize(
    "allowed",
    [
        b"g001\ng002\ng003\ngone\n",
        b"itemId,title\ng001,a\ng002,b\ng003,c\ngone,d",
        b'\xef\xbb\xbfItem ID;title\r\n"g001";a\r\n\r\ng002;b\r\ng003 ;c\r\ngone;d',
    ],
)
def test_allow_and_block_lists(run, tmp_path, allowed):
    (tmp_path / "allow").write_bytes(allowed)
    (tmp_path / "block").write_text("g002\n")
    outcome = command(
        "recommend",
        run,
        "--exclude=none",
        "--allow",
        tmp_path / "allow",
        "--block",
        tmp_path / "block",
    )
    lists = pd.read_csv(io.StringIO(outcome.stdout))
    assert lists.groupby("user_id").item_id.agg(set).tolist() == [{"g001", "g003"}] * 120
    assert "1 of the 4 items to allow are unknown to the run" in outcome.stderr


@pytest.mark.parametrize("option", ["--allow", "--block"])
@pytest.mark.parametrize(
    ("content", "message"),
    [("3\n4\n", "such as '3'"), ("SKU;Reason\ng003;recalled\n", "headed item_id")],
)
def test_a_list_of_which_nothing_matches_is_an_error(run, tmp_path, option, content, message):
    (tmp_path / "ids.csv").write_text(content)
    outcome = command("recommend", run, option, tmp_path / "ids.csv")
    assert (outcome.exit_code, outcome.stdout) == (1, "")
    assert message in outcome.stderr


def test_a_user_with_nothing_left_is_counted(run):
    own = run.explain("u001")["target"]["recent"][0]["item_id"]
    lists = run.recommend(["u001", "booksu001"], allow=own)
    assert lists.user_id.tolist() == ["booksu001"]
    assert lists.attrs["served"] == {"nothing_left": 1, "source_only": 1}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_lists_replace_earlier_lists_and_nothing_else(run, tmp_path, suffix):
    path = tmp_path / f"lists.{suffix}"
    for k in (1, 2):
        assert command("recommend", run, f"--topk={k}", "--output", path).exit_code == 0
    assert len(getattr(pd, f"read_{suffix}")(path)) == 2 * 120
    for option in ("--users", "--allow", "--block"):
        assert "is an input" in command("recommend", run, option, path, "--output", path).stderr
    getattr(generate_domain("games", 2)[0], f"to_{suffix}")(path)
    content = path.read_bytes()
    with pytest.raises(recbole_multitap.InputError, match="is not replaced"):
        run.lists().write(path)
    assert path.read_bytes() == content


def test_ids_are_read_as_in_files_and_a_disliked_item_is_not_recommended(pair_in, tmp_path):
    tables = {}
    for name, seed in (("books", 1), ("games", 2)):
        rows, items = generate_domain(name, seed)
        tables[name] = rows.assign(user_id=rows.user_id.str[1:].astype(int), rating=5), items
    rows = tables["games"][0]
    rows.loc[9, "rating"] = 1
    run = recbole_multitap.run("Pop", **merge(pair_in(tmp_path, **tables), {"split.min_rating": 3}))
    for ids in (1, 1.0, "1.0", [1.0], np.array([1]), pd.Series([1.0])):
        assert run.recommend(ids, 1).attrs["served"] == {"trained": 1}
    assert rows.user_id[9] == 1
    assert rows.item_id[9] in run.recommend(1, 99, exclude="none").item_id.tolist()
    assert rows.item_id[9] not in run.recommend(1, 99).item_id.tolist()


def test_titles_reach_a_stream_that_windows_would_give_a_narrow_encoding(run):
    arguments = ["-m", "recbole_multitap", "explain", run.path, "--user=booksu001", "--topk=45"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "茶" in subprocess.check_output([sys.executable, *arguments], env=environment).decode()


def test_lists_stream_in_batches_of_whole_users(run, monkeypatch):
    monkeypatch.setattr("recbole_multitap.runs.lists.ROWS_A_BATCH", 250)
    batches = list(run.lists(k=5))
    assert [len(batch) for batch in batches] == [250, 250, 100]
    pd.testing.assert_frame_equal(pd.concat(batches, ignore_index=True), run.recommend(k=5))
    assert run.recommend([]).empty


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--exclude=trian"], "Choose from train, valid and test"),
        (["--output=lists.xlsx"], ".csv or .parquet"),
        (["--output={run}/users.parquet"], "is not replaced"),
    ],
)
def test_bad_requests_name_the_cure(run, arguments, message):
    outcome = command("recommend", run, *(text.format(run=run.path) for text in arguments))
    assert outcome.exit_code == 1
    assert message in outcome.stderr


def test_explain_shows_levels_personas_attention_items_and_the_list(run):
    explanation = json.loads(command("explain", run, "--user=u001", "--json").stdout)
    rows = generate_domain("books", 1)[0]
    source = explanation["source"]
    assert [item["item_id"] for item in source["recent"]] == rows.item_id[
        rows.user_id == "u001"
    ].tolist()[::-1]
    assert "Cookery" in source["levels"]["familiarity"]
    for role in ("source", "target"):
        assert list(explanation[role]["personas"]) == [
            "price",
            "quality",
            "popularity",
            "familiarity",
            "diversity",
        ]
        assert sum(explanation[role]["attention"].values()) == pytest.approx(1)
    listed = [item["item_id"] for item in explanation["recommendations"]]
    assert listed == run.recommend("u001", 10).item_id.tolist()

    text = command("explain", run, "--user=u001", "--topk=45").stdout
    assert source["personas"]["price"] in text
    assert "writer: template" in text
    assert "\x1b" not in text
    assert "from their source history alone" in command("explain", run, "--user=booksu001").stdout
    assert "knows no user 'x'" in command("explain", run, "--user=x").stderr
