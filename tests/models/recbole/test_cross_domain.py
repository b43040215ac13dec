"""RecBole-CDR's models, and a user's own, through `multitap run`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from generated import generate_domain

import recbole_multitap
from recbole_multitap import InputError, load_run
from recbole_multitap.evaluation import Evaluation
from recbole_multitap.host.cdr import finding
from recbole_multitap.host.models import _predict_every_pair, scorer_of, snapshot
from recbole_multitap.models.recbole.adapter import find_recipe
from recbole_multitap.runs.experiment import prepare_split
from recbole_multitap.runs.settings import load_settings
from recbole_multitap.training.trainer import Trainer

pytest.importorskip("recbole_cdr")

import cdr_models

from recbole_multitap.training.phases import PhaseBatches

CPU = torch.device("cpu")
ALL_PHASES = ["SOURCE:3", "TARGET:3", "OVERLAP:3"]
needs_checkout = pytest.mark.skipif(
    not (finding.package_folder() / "model/cross_domain_recommender").is_dir(),
    reason="the ten models are only in a checkout of RecBole-CDR",
)


def built(values, model="cdr_models.Joint", **changes):
    settings = load_settings((), values | {"model": model} | changes)
    return find_recipe(settings.model).build(prepare_split(settings), settings, CPU), settings


def pairs(users, items):
    return set(zip(np.asarray(users).tolist(), np.asarray(items).tolist(), strict=True))


@pytest.mark.parametrize(
    ("model", "phases"),
    [
        ("cdr_models:Joint", []),
        ("cdr_models.Cached", []),
        ("cdr_models.Staged", ALL_PHASES),
        ("cdr_models.Staged", ALL_PHASES[:2]),
        *(pytest.param(model, [], marks=needs_checkout) for model in finding.CDR_MODELS),
    ],
)
def test_a_reopened_run_gives_the_lists_that_were_measured(quick, metrics_of, model, phases):
    run = recbole_multitap.run(model, **quick, train_epochs=phases)
    assert metrics_of(run, quick).items() <= run.result["test"].items()
    assert run.result["counts"]["test"] == 120


def test_a_model_learns_the_users_tastes(quick):
    values = quick | {"epochs": 40, "learning_rate": 0.05, "embedding_size": 3, "overwrite": True}
    chance, learnt = (
        recbole_multitap.run(model, **values).result["valid"]["ndcg@20"]
        for model in ("Random", "cdr_models.Joint")
    )
    assert learnt > 1.3 * chance


def test_the_graphs_hold_training_rows_and_no_others(quick):
    dataset = built(quick, train_epochs=ALL_PHASES)[0].dataset
    for role in ("source", "target"):
        half = dataset.half(role.upper())
        rows = half.domain.shared_rows("train")
        expected = pairs(rows.user, rows.item + half.offset)
        assert half.domain.counts["valid"]
        assert pairs(*dataset.inter_matrix(domain=role).nonzero()) == expected
        history, _, _ = dataset.history_item_matrix(domain=role)
        assert pairs(history.nonzero()[:, 0], history[history > 0]) == expected


def test_equal_item_ids_stay_apart_and_numbers_lead_back_to_ids(pair_in, tmp_path):
    books = generate_domain("books", 1)
    for table in books:
        table["item_id"] = table.item_id.str.replace("b", "g")
    dataset = built(pair_in(tmp_path, books=books))[0].dataset
    source, target = dataset.source_domain_dataset, dataset.target_domain_dataset
    assert (dataset.num_overlap_item, dataset.num_total_item, source.item_num) == (1, 91, 46)
    assert source.token2id(source.iid_field, "g007") != target.token2id(target.iid_field, "g007")
    users, items = (
        source.id2token(field, source.inter_feat[field].numpy())
        for field in (source.uid_field, source.iid_field)
    )
    early = books[0].groupby("user_id").head(6)
    assert pairs(users, items) == pairs(early.user_id, early.item_id)


def test_source_negatives_cover_the_source_and_nothing_else(quick):
    model, settings = built(quick, "cdr_models.Staged", train_neg_sample_args={"sample_num": 20})
    (batch,) = PhaseBatches(model.dataset, settings).epoch("SOURCE", np.random.default_rng(0), CPU)
    negatives = batch["neg_source_item_id"]
    assert set(negatives.tolist()) == set(range(46, 91))
    users = batch["source_user_id"]
    assert not pairs(users, negatives) & pairs(users, batch["source_item_id"])


def test_both_passes_over_the_target_once_and_repeats_a_shorter_source(pair_in, tmp_path):
    values = pair_in(tmp_path, books=generate_domain("books", 1, early=2))
    model, settings = built(values, train_batch_size=50)
    batches = list(
        PhaseBatches(model.dataset, settings).epoch("BOTH", np.random.default_rng(0), CPU)
    )
    assert sum(batch["target_label"].sum() for batch in batches) == 360
    assert sum(batch["source_label"].sum() for batch in batches) == 120 + 120 + 100


def trained(quick, tmp_path, model, **changes):
    settings = load_settings((), quick | {"model": model, "learning_rate": 0.5} | changes)
    trainer, pair = Trainer(CPU, tmp_path, tmp_path), prepare_split(settings)
    return find_recipe(model).train(pair, settings, trainer), trainer.outcomes, pair, settings


def test_target_starts_from_the_best_source_epoch_and_is_the_phase_tested(quick, tmp_path):
    phases = ["SOURCE:30", "TARGET:1"]
    model, outcomes, *_ = trained(quick, tmp_path, "cdr_models.Staged", train_epochs=phases)
    best = outcomes["source"].best_epoch
    assert best < outcomes["source"].epoch
    phases[0] = f"SOURCE:{best}"
    stopped = trained(quick, tmp_path, "cdr_models.Staged", train_epochs=phases)[0]
    assert torch.equal(model.inner.anchor, stopped.inner.anchor)
    assert model.inner.phase == "TARGET"


def test_scores_cached_in_the_last_epoch_do_not_stand_for_the_best(quick, tmp_path):
    model, outcomes, pair, settings = trained(quick, tmp_path, "cdr_models.Cached", epochs=30)
    assert outcomes["both"].best_epoch < outcomes["both"].epoch
    score = Evaluation(pair.target, "valid", settings).criterion(scorer_of(model))
    assert score == outcomes["both"].best_score
    assert not [name for name in snapshot(model) if "scores" in name]


def test_a_stopped_run_resumes_to_the_same_weights(quick, tmp_path, monkeypatch):
    values = quick | {"train_epochs": ALL_PHASES}
    whole = recbole_multitap.run("cdr_models.Staged", **values | {"output_dir": tmp_path / "whole"})
    phases, loss = [], cdr_models.Staged.calculate_loss

    def stop_once(model, interaction):
        phases.append(model.phase)
        if len(phases) == 5:
            raise KeyboardInterrupt
        return loss(model, interaction)

    monkeypatch.setattr(cdr_models.Staged, "calculate_loss", stop_once)
    with pytest.raises(KeyboardInterrupt):
        recbole_multitap.run("cdr_models.Staged", **values)
    resumed = recbole_multitap.run("cdr_models.Staged", **values)
    assert phases[5:] == ["TARGET"] * 2 + ["OVERLAP"] * 3
    weights = [(run.path / "weights.safetensors").read_bytes() for run in (whole, resumed)]
    assert weights[0] == weights[1]


def test_a_refit_repeats_each_phase_on_all_rows(quick):
    run = recbole_multitap.run("cdr_models.Staged", **quick, train_epochs=ALL_PHASES, refit=True)
    assert list(run.result["best_epochs"]) == ["source", "target", "overlap"]
    assert len(run.recommend(["u001"], k=5)) == 5


def test_a_class_takes_the_keys_that_it_reads_even_if_they_start_with_source(quick):
    assert built(quick, source_share="0.25")[0].inner.source_share == 0.25
    with pytest.raises(InputError, match="Did you mean 'source_share'"):
        built(quick, source_shar="0.25")


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        ("no_such_module.Model", {}, "no_such_module cannot be imported"),
        ("os.getcwd", {}, "no subclass of CrossDomainRecommender"),
        ("cdr_models.TooWide", {}, "gave 91 scores a user, not 46"),
        ("cdr_models.Staged", {"train_epochs": ["SOURCE:1"]}, "tested in its last phase"),
        ("MultiTAP", {"train_epochs": ["BOTH:1"]}, "trains in SOURCE and then in TARGET"),
        pytest.param("CMF", {"train_epochs": ["TARGET:1"]}, "BOTH:50", marks=needs_checkout),
        pytest.param("DTCDR", {"base_model": "DMF"}, "NeuMF", marks=needs_checkout),
    ],
)
def test_what_cannot_run_is_refused(quick, model, changes, message):
    with pytest.raises(InputError, match=message):
        recbole_multitap.run(model, **quick | changes)


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    """A model in the working directory, which is not on the path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    path = tmp_path / "my_model.py"
    path.write_text("from cdr_models import Joint\nclass Mine(Joint):\n    pass\n")
    yield path
    sys.modules.pop("my_model", None)


def test_a_run_folder_imports_nothing_unless_asked(quick, own_file, monkeypatch):
    path = recbole_multitap.run("my_model.Mine", **quick).path
    del sys.modules["my_model"]
    monkeypatch.syspath_prepend(own_file.parent)
    with pytest.raises(InputError, match=r"MULTITAP_TRUST_MODEL=my_model\.Mine"):
        load_run(path).recommend()
    assert "my_model" not in sys.modules
    monkeypatch.setenv("MULTITAP_TRUST_MODEL", "my_model.Mine")
    assert len(load_run(path).recommend(["u001"], k=3)) == 3


def test_changed_code_is_not_taken_for_the_finished_run(quick, own_file, caplog):
    path = recbole_multitap.run("my_model.Mine", **quick).path
    own_file.write_text(own_file.read_text().replace("pass", "depth = 2"))
    del sys.modules["my_model"]
    with pytest.raises(InputError, match="other settings or data"):
        recbole_multitap.run("my_model.Mine", **quick)
    load_run(path).recommend(["u001"])
    assert "has changed since this run" in caplog.text


def test_without_the_checkout_a_model_says_where_it_is(quick, tmp_path, monkeypatch):
    monkeypatch.setattr(finding, "package_folder", lambda: tmp_path)
    with pytest.raises(InputError, match=r"CoNet is only in .*RUCAIBox/RecBole-CDR.*PYTHONPATH"):
        load_settings((), quick | {"model": "conet"})
    assert load_settings((), quick | {"models": {"CoNet": {"epochs": 1}}}).model == "MultiTAP"


def test_without_recbole_cdr_the_rest_works(quick):
    script = f"""
import sys
sys.modules["recbole_cdr"] = None
import recbole_multitap as package
for call in (package.register, lambda: package.run("my.Model"), lambda: package.run("CMF")):
    try:
        call()
    except package.InputError as error:
        print(error)
print(package.run("Pop", **{quick!r}).result["model"])
"""
    root = Path(recbole_multitap.__file__).parents[1]
    lines = subprocess.check_output(
        [sys.executable, "-c", script], text=True, cwd=root
    ).splitlines()
    assert all(line.endswith("pip install --no-deps recbole-cdr==0.1.0") for line in lines[:2])
    assert "git clone" in lines[2]
    assert lines[3] == "Pop"


@needs_checkout
def test_natr_scores_an_item_at_a_time_as_it_does_pair_by_pair(quick):
    model, users = built(quick, "NATR")[0], torch.arange(1, 9)
    expected = _predict_every_pair(model.eval(), users).view(8, -1)
    torch.testing.assert_close(scorer_of(model)(users), expected)


@needs_checkout
def test_embedding_size_sets_widths_by_other_names(quick):
    model = built(quick, "EMCDR", embedding_size=12)[0].inner
    assert (model.source_latent_dim, model.target_latent_dim) == (12, 12)
    model = built(quick, "CLFM", source_item_embedding_size="24")[0].inner
    assert (model.source_item_embedding_size, model.share_embedding_size) == (24, 8)
