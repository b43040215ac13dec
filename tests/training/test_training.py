import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from generated import generate_domain
from modules import CPU, build, multitap

import recbole_multitap
from dataset_prep.errors import InputError
from recbole_multitap.config.files import merge
from recbole_multitap.config.loop import LoopSettings
from recbole_multitap.models.registry import create_model
from recbole_multitap.training.batches import Batches
from recbole_multitap.training.epoch import make_optimizer, train_epoch
from recbole_multitap.training.trainer import Trainer


def scores(run):
    return run.user_vectors().to_numpy() @ run.item_vectors().to_numpy().T


def same_taste_share(vectors):
    """How often a user's nearest other user has their planted taste. Chance is a third."""
    unit = torch.nn.functional.normalize(vectors - vectors.mean(0))
    nearest = (unit @ unit.T).fill_diagonal_(-2).argmax(1)
    return (nearest % 3 == torch.arange(len(unit)) % 3).float().mean().item()


@pytest.mark.parametrize("weight", [0, 1.3])
def test_source_data_changes_target_scores_only_through_the_transfer(pair_in, tmp_path, weight):
    other_books = generate_domain("books", 7, items=30, loyalty=0.2)
    one = recbole_multitap.run("MultiTAP", **pair_in(tmp_path / "a"), transfer_weight=weight)
    other = recbole_multitap.run(
        "MultiTAP", **pair_in(tmp_path / "b", books=other_books), transfer_weight=weight
    )
    assert np.array_equal(scores(one), scores(other)) == (weight == 0)


def test_the_order_of_the_input_changes_nothing(pair_in, tmp_path):
    shuffled = {
        name: [table.sample(frac=1, random_state=0) for table in generate_domain(name, seed)]
        for name, seed in (("books", 1), ("games", 2))
    }
    one = recbole_multitap.run("MultiTAP", **pair_in(tmp_path / "a"))
    other = recbole_multitap.run("MultiTAP", **pair_in(tmp_path / "b", **shuffled))
    pd.testing.assert_frame_equal(one.recommend(), other.recommend(), check_exact=True)


def fit_target(model, trained, batches, epochs):
    optimizer = make_optimizer(trained, LoopSettings(learning_rate=0.01))
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    for _ in range(epochs):
        train_epoch(model, optimizer, batches(random, CPU))
    return model.eval()


def test_personas_alone_learn_the_planted_taste(data):
    """The id vectors are left at zero, so only personas can tell users apart."""
    levels_alone = {"transfer_weight": 0, "use_titles": False, "recent_share": 0}
    settings = multitap(embedding_size=16, ffn_size=32, learning_rate=0.01, **levels_alone)
    users, items = fit_target(*build(settings, data), 40).vectors()
    favourite = (users[1:] @ items[1:].T).argmax(1)
    assert (favourite % 3 == torch.arange(60) % 3).float().mean() > 0.85


@pytest.mark.parametrize("reading", ["all_users", "same_user"])
def test_the_transfer_draws_target_personas_to_the_sources_planted_tastes(data, reading):
    """The source personas are three points, one for each taste, on three axes of their own."""
    tastes = 6 * torch.eye(16)[(torch.arange(61) - 1) % 3]
    alignment = {}
    for weight in (0, 1.3):
        settings = multitap(
            embedding_size=16,
            ffn_size=32,
            learning_rate=0.01,
            transfer_weight=weight,
            doppelganger=reading,
        )
        model, trained, batches = build(settings, data)
        model.source.persona_encoder.forward = lambda users: tastes[users]
        personas = (
            fit_target(model, trained, batches, 60)
            .target.persona_encoder(torch.arange(1, 61))
            .detach()
        )
        # Eq. 12 over all users may choose any source user as the double; the other reading may not.
        candidates = tastes[1:, None] if reading == "same_user" else tastes[None, 1:4]
        alignment[weight] = torch.cosine_similarity(personas[:, None], candidates, 2).amax(1).mean()
    assert alignment[1.3] > alignment[0] + 0.25
    assert same_taste_share(personas) > 0.8


def test_training_stops_early_and_keeps_its_best_epoch(quick, tmp_path, caplog):
    caplog.set_level(logging.INFO, "multitap")
    patient = recbole_multitap.run("LightGCN", **quick | {"epochs": 200, "stopping_step": 4})
    best = patient.result["best_epochs"]["target"]
    assert f"best epoch {best} of {best + 4}," in caplog.text
    cut = recbole_multitap.run(
        "LightGCN", **quick | {"epochs": best, "output_dir": tmp_path / "cut"}
    )
    np.testing.assert_array_equal(scores(patient), scores(cut))


def test_the_source_stays_at_its_best_epoch_while_the_target_trains(split, trainer_for, tmp_path):
    settings = multitap(
        embedding_size=8,
        ffn_size=8,
        train_epochs=["SOURCE:200", "TARGET:2"],
        stopping_step=2,
        epochs=2,
        learning_rate=0.05,
    )
    trainer = trainer_for(split, settings)
    model = create_model(settings).fit(split.dataset, trainer).module
    assert [done.epoch for done in trainer.outcomes.values()][-1] == 2
    best = trainer.outcomes["source"].best_epoch
    assert best < trainer.outcomes["source"].epoch
    shorter = settings.with_options({"train_epochs": [f"SOURCE:{best}", "TARGET:1"]})
    other = (
        create_model(shorter)
        .fit(split.dataset, Trainer(split, shorter, CPU, tmp_path / "b", tmp_path / "b"))
        .module
    )
    torch.testing.assert_close(model.source.state_dict(), other.source.state_dict(), rtol=0, atol=0)


def test_stages_are_reused_only_while_their_inputs_and_settings_hold(quick, tmp_path, caplog):
    caplog.set_level(logging.INFO, "multitap")

    def reused(**changes):
        caplog.clear()
        recbole_multitap.run(**merge(quick | {"model": "MultiTAP"}, changes | {"overwrite": True}))
        return [line.split()[0] for line in caplog.messages if line.endswith("reused")]

    assert reused() == []
    assert reused(transfer_weight=0.5) == ["lightgcn_source", "lightgcn_target", "source"]
    assert reused(ffn_size=8) == ["lightgcn_source", "lightgcn_target"]
    alike = {"train_neg_sample_args.sample_num": 5, "recent_share": 0.8, "learning_rate": 0.002}
    assert reused(model="LightGCN", **alike) == ["target"]
    assert reused(seed=5) == []
    rows, _ = generate_domain("books", 3)
    rows.to_csv(tmp_path / "books.interactions.csv", index=False)
    assert reused() == ["lightgcn_target"]


def test_a_diverging_model_is_an_error(quick):
    with pytest.raises(InputError, match="Lower learning_rate"):
        recbole_multitap.run("BPR", **quick | {"learning_rate": 1e30})


@pytest.mark.parametrize("distribution", ["uniform", "popularity"])
def test_an_epoch_holds_each_interaction_once_with_negatives_that_the_user_lacks(
    data, distribution
):
    settings = LoopSettings(
        train_batch_size=100, train_neg_sample_args={"distribution": distribution}
    )
    batches = Batches(data.target, settings)
    epoch = [pd.DataFrame(batch.numpy()) for batch in batches.epoch(np.random.default_rng(0), CPU)]
    assert [len(batch) for batch in epoch] == [300, 300, 300, 180]
    pairs, history = pd.concat(epoch), data.target.matrix.toarray()
    assert (pairs.groupby(["user_id", "item_id"]).size() == 3).all()
    assert history[pairs.user_id, pairs.item_id].all()
    assert not history[pairs.user_id, pairs.neg_item_id].any()
    assert pairs.neg_item_id.min() > 0


def test_recent_interactions_are_drawn_more_often(data):
    # The ages are 0, 1 and 2 times their median, so the recencies are 4/7, 2/7 and 1/7.
    rows = pd.DataFrame({"user": 1, "item": [1, 2, 3] * 3000, "timestamp": [9, 8, 7] * 3000})
    loop = LoopSettings(recent_share=0.7, recent_half_life=1, train_batch_size=9000)

    def shares(rows):
        batches = Batches(replace(data.target, interactions=rows.assign(rating=1)), loop)
        (batch,) = batches.epoch(np.random.default_rng(0), CPU)
        return np.bincount(batch["item_id"])[1:] / len(batch["item_id"])

    assert shares(rows) == pytest.approx([0.5, 0.3, 0.2], abs=0.02)
    assert shares(rows.assign(timestamp=np.nan)) == pytest.approx([1 / 3] * 3)


def test_an_item_that_is_not_on_offer_is_no_negative(data):
    items = data.target.items.assign(available=np.arange(46) >= 30)
    batches = Batches(replace(data.target, items=items), LoopSettings())
    assert batches.negatives(np.arange(1, 61).repeat(9), np.random.default_rng(0)).min() == 30


def test_users_who_have_nearly_or_quite_everything_still_train(data):
    rows = [(1, item) for item in range(1, 46)] + [(2, item) for item in range(1, 45)]
    rows = pd.DataFrame(rows, columns=["user", "item"])
    crowded = replace(data.target, interactions=rows.assign(rating=1))
    batches = Batches(crowded, LoopSettings())
    (batch,) = batches.epoch(np.random.default_rng(0), CPU)
    assert set(zip(batch["user_id"].tolist(), batch["neg_item_id"].tolist(), strict=True)) == {
        (2, 45)
    }


def test_id_vectors_stay_frozen_with_no_propagation(split, trainer_for):
    settings = multitap(epochs=1, n_layers=0, embedding_size=8)
    model = create_model(settings).fit(split.dataset, trainer_for(split, settings)).module
    assert not [name for name, _ in model.named_parameters() if name.endswith("_ids")]
