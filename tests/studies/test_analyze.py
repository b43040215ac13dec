import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from generated import generate_domain, write_pair
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_prep.personas.heterogeneity import LEVELS, preservation, shifts, transitions
from recbole_multitap.cli import main

# Each user's level in the categories a, b and c, where they have one.
CASE = {"u1": "33-", "u2": "313", "u3": "32-", "u4": "13-", "u5": "3--", "u6": "3-3"}


def levels_of(case):
    rows = [
        (user, category, float(level) if level != "-" else np.nan)
        for user, levels in case.items()
        for category, level in zip("abc", levels, strict=True)
    ]
    return pd.DataFrame(rows, columns=["user_id", "category", "price"])


def test_equation_3_matches_a_hand_worked_case():
    kept = preservation(transitions(levels_of(CASE), "price"))
    kept = kept.set_index(["base", "compared", "level"])[["support", "ratio", "chance"]]
    # u1 to u4 have both a and b. Three are High in a, two are High in b, and one is High in both.
    assert kept.loc["a", "b", "High"].tolist() == [3, 1 / 3, 2 / 4]
    assert kept.loc["b", "a", "High"].tolist() == [2, 1 / 2, 3 / 4]
    assert kept.loc["a", "b", "Low"].tolist() == [1, 0, 1 / 4]
    assert kept.loc["a", "c", "High"].tolist() == [2, 1, 1]
    assert ("a", "b", "Middle") not in kept.index


def test_the_shift_is_a_mean_over_categories_with_enough_users():
    moves = transitions(levels_of(CASE), "price")
    for min_support, expected in ((2, [1 / 6, 1 / 6, 2 / 3]), (3, [1 / 3] * 3)):
        moved = shifts(moves, min_support).set_index(["base", "level"])
        assert moved.loc["a", "High"][LEVELS].tolist() == pytest.approx(expected)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.text("123-", min_size=3, max_size=3), min_size=1, max_size=12))
def test_equation_3_agrees_with_a_count_user_by_user(users):
    expected = {}
    for base, compared in ((b, c) for b in range(3) for c in range(3) if b != c):
        for level, name in zip("123", LEVELS, strict=True):
            there = [user[compared] for user in users if user[base] == level]
            if there := [found for found in there if found != "-"]:
                expected["abc"[base], name, "abc"[compared]] = there.count(level) / len(there)
    kept = preservation(transitions(levels_of(dict(enumerate(users))), "price"))
    assert kept.set_index(["base", "level", "compared"]).ratio.to_dict() == expected


def test_independent_levels_keep_a_third():
    draws = np.random.default_rng(0).choice(list("123"), (9000, 3))
    kept = preservation(transitions(levels_of(dict(enumerate(map("".join, draws)))), "price"))
    np.testing.assert_allclose(kept[["ratio", "chance"]], 1 / 3, atol=0.03)


def config_in(folder, **tables):
    (folder / "c.yaml").write_text(yaml.safe_dump(write_pair(folder, **tables)))
    return ["analyze", f"--config_files={folder / 'c.yaml'}", f"--output_dir={folder / 'out'}"]


def test_the_command_finds_a_planted_taste_without_torch_and_keeps_names_as_text(tmp_path):
    rows, items = generate_domain("games", 2, users=200, early=12, loyalty=0.4)
    names = {"Puzzles": r"=$\frac{a$ <script>", "Racing": "Very long name " * 30}
    items = items.replace({"category": names}).assign(price=range(1, 46))
    # Even users take the dear half of every category, and odd users the cheap half.
    rows = rows[(rows.item_id >= "g023") == (rows.user_id.str[1:].astype(int) % 2 == 0)]
    books = (generate_domain("books", 1, users=200)[0], None)
    arguments = config_in(tmp_path, games=(rows, items), books=books)
    command = [sys.executable, "-X", "importtime", "-m", "recbole_multitap", *arguments]
    outcome = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "torch" not in {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert "nothing to compare" in outcome.stdout

    kept = pd.read_csv(tmp_path / "out/preservation.csv").query("criterion == 'price'")
    assert (kept.ratio - kept.chance)[kept.level != "Middle"].min() > 0.1
    assert f"'{names['Puzzles']}" in set(kept.base)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    for suffix in ("png", "pdf"):
        assert page.count("data:image/png") == len(list(tmp_path.glob(f"out/*.{suffix}"))) > 3


def test_data_with_no_categories_gets_the_cure(tmp_path):
    tables = {name: (generate_domain(name, 1)[0], None) for name in ("books", "games")}
    outcome = CliRunner().invoke(main, config_in(tmp_path, **tables))
    assert outcome.exit_code == 1
    assert "category column" in outcome.stderr
