"""A user's own RecBole `GeneralRecommender`, in every command."""

import sys

import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

import recbole_multitap
from recbole_multitap import InputError, load_run
from recbole_multitap.cli import main
from recbole_multitap.runs.settings import load_settings
from tests.host.mixed import mixed_tables

CODE = """
import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.model.general_recommender import ItemKNN
from recbole.utils import InputType


class Mine(GeneralRecommender):
    input_type = InputType.PAIRWISE

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.margin = config["margin"] or 1
        self.users = torch.nn.Embedding(self.n_users, config["embedding_size"])
        self.items = torch.nn.Embedding(self.n_items, config["embedding_size"])

    def predict(self, interaction, field="item_id"):
        return (self.users(interaction[self.USER_ID]) * self.items(interaction[field])).sum(1)

    def calculate_loss(self, interaction):
        ahead = self.predict(interaction) - self.predict(interaction, self.NEG_ITEM_ID)
        return (self.margin - ahead).relu().mean()


class Neighbours(ItemKNN):
    pass
"""


@pytest.fixture
def values(pair_in, tmp_path, monkeypatch):
    """The classes lie in the working directory, which is not on the path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    (tmp_path / "general.py").write_text(CODE)
    values = pair_in(tmp_path, **mixed_tables())
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(values))
    yield values
    sys.modules.pop("general", None)


def multitap(command, *arguments):
    outcome = CliRunner().invoke(main, [command, "--config_files=c.yaml", *arguments])
    assert outcome.exit_code == 0, outcome.output


def test_it_runs_and_recommends_once_trusted(values, metrics_of, monkeypatch):
    multitap("run", "--model=general.Mine", "--margin=2")
    run = load_run("run")
    assert metrics_of(run, values).items() <= run.result["test"].items()
    expected = run.recommend(["t061"], k=3).item_id.tolist()
    del sys.modules["general"]
    arguments = ["recommend", "run", "--user=t061", "--topk=3", "--output=lists.csv"]
    assert "MULTITAP_TRUST_MODEL=general.Mine" in CliRunner().invoke(main, arguments).stderr
    monkeypatch.setenv("MULTITAP_TRUST_MODEL", "general.Mine")
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert pd.read_csv("lists.csv").item_id.tolist() == expected


def test_a_traditional_class_is_not_trained_and_takes_no_training_settings(values):
    ours, theirs = (
        recbole_multitap.run(model, **values, k=5, overwrite=True).result
        for model in ("general.Neighbours", "ItemKNN")
    )
    assert ours["test"] == theirs["test"]
    with pytest.raises(InputError, match="no setting 'learning_rate'"):
        load_settings((), values | {"model": "general.Neighbours"}, required=["learning_rate"])


def test_compare_trusts_it_in_the_worker_too(values):
    multitap("compare", "--models=general:Mine,general.Mine/margin=9,Pop", "--seeds=1")
    table = pd.read_csv("run/comparison.csv", index_col="model")
    assert list(table.index) == ["general.Mine", "general.Mine/margin=9", "Pop"]
    assert table.valid.nunique() == 3


def test_tune_searches_its_settings_and_writes_a_preset_that_repeats_the_best(values):
    multitap("tune", "--model=general.Mine", "--space={margin: [9]}", "--trials=2", "--epochs=5")
    trials = pd.read_csv("run/trials.csv")
    assert trials.score.nunique() == 2
    again = recbole_multitap.run(config_files="c.yaml,run/best.yaml", output_dir="again").result
    assert again["valid"]["ndcg@20"] == pytest.approx(trials.score.max(), abs=6e-5)
