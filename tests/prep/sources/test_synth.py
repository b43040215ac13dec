"""The synthetic Amazon files have the traits that are claimed for them."""

import pandas as pd
import pytest
from click.testing import CliRunner
from data_support import split

from dataset_prep.errors import InputError
from dataset_prep.sources.amazon.paper import ELEC, HOME
from dataset_prep.sources.amazon.synth import DEPARTMENTS, write_synthetic
from recbole_multitap.cli import main


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    write_synthetic(folder, [ELEC, HOME], 20_000, rating_only=True)
    return [
        pd.read_csv(folder / f"{name}.csv").merge(
            pd.read_json(folder / f"meta_{name}.jsonl", lines=True), on="parent_asin"
        )
        for name in (ELEC, HOME)
    ]


def test_popularity_has_a_long_tail(reviews):
    counts = reviews[0].parent_asin.value_counts()
    assert counts.sum() == 20_000
    assert counts.head(len(counts) // 10).sum() > 0.45 * counts.sum()


def test_even_popular_items_arrive_late(reviews):
    items = reviews[0].groupby("parent_asin").timestamp.agg(["min", "size"]).query("size >= 20")
    assert (pd.to_datetime(items["min"], unit="ms") >= "2017").mean() > 0.15


def test_tastes_carry_across_categories(reviews):
    first, second = (
        rows.categories.str[1].dropna().groupby(rows.user_id).agg(lambda names: names.mode()[0])
        for rows in reviews
    )
    assert (first == second.reindex(first.index)).mean() > 5 / len(DEPARTMENTS)


def test_one_seed_gives_one_file(tmp_path):
    first, other, again = (
        [path.read_bytes() for path in write_synthetic(tmp_path, [ELEC], 500, seed=seed)]
        for seed in (0, 1, 0)
    )
    assert first == again != other


def test_the_preset_finds_the_default_output_and_marks_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(main, ["synth", "--reviews=2000"]).exit_code == 0
    for preset in ("elec_home", "cloth_sports"):
        folders = split({"download": False}, preset=preset)
        assert [folder.record("split")["synthetic"] for folder in folders] == [True, True]


def test_real_files_are_neither_replaced_nor_mixed_with_synthetic_ones(tmp_path):
    before = {path: path.read_bytes() for path in write_synthetic(tmp_path, [ELEC, HOME], 500)}
    real = tmp_path / f"{HOME}.csv"
    before[real] = b"user_id,parent_asin,rating,timestamp\n"
    real.write_bytes(before[real])
    with pytest.raises(InputError, match="is not replaced"):
        write_synthetic(tmp_path, [ELEC, HOME], 900)
    assert {path: path.read_bytes() for path in before} == before
    settings = {"raw_dir": tmp_path, "data_path": tmp_path / "prepared", "download": False}
    with pytest.raises(InputError, match=f"both real and synthetic files of {HOME}"):
        split(settings, preset="elec_home")


@pytest.mark.parametrize("keeps_ours", [True, False])
def test_a_file_with_any_real_line_stays(tmp_path, keeps_ours):
    metadata, _ = write_synthetic(tmp_path, [ELEC], 500)
    real = b'{"title": "SYNTHETIC-LEATHER case", "parent_asin": "B01"}\n'
    content = metadata.read_bytes() * keeps_ours + real
    metadata.write_bytes(content)
    with pytest.raises(InputError, match="is not replaced"):
        write_synthetic(tmp_path, [ELEC], 500)
    assert metadata.read_bytes() == content


def test_another_format_takes_the_place_of_the_earlier_one(tmp_path):
    write_synthetic(tmp_path, [ELEC], 500, rating_only=True, compress=True)
    (tmp_path / "_scratch").mkdir()
    written = write_synthetic(tmp_path, [ELEC], 500)
    assert set(tmp_path.glob("[!.]*")) == {*written, tmp_path / "_scratch"}
