import math
from dataclasses import replace

import modules
import numpy as np
import pandas as pd
import pytest
import torch
from recbole.data.interaction import Interaction
from scipy.special import log_softmax

from recbole_multitap.data.dataset import Dataset
from recbole_multitap.models.layers.pairwise import margins
from recbole_multitap.models.multitap.losses import doppelgangers, ranking_loss, transfer_loss
from recbole_multitap.models.multitap.network import FrozenTexts, Fusion, PersonaEncoder
from recbole_multitap.models.multitap.titles import Titles
from recbole_multitap.runs.settings import load_settings

BATCH = {"user_id": [1, 2, 2, 5], "item_id": [3, 4, 5, 6], "neg_item_id": [9, 8, 7, 1]}
USERS = torch.tensor([1, 2, 5, 9])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def build(data, **settings):
    model = modules.build(modules.multitap(embedding_size=8, ffn_size=8, **settings), data)[0]
    for network in (model.source, model.target):
        network.user_ids.normal_()
        network.item_ids.normal_()
    return model.eval()


def batch():
    return Interaction({name: torch.tensor(values) for name, values in BATCH.items()})


def test_persona_encoder_follows_equations_10_and_11():
    table = torch.randn(6, 4)
    index = torch.tensor([[0, 1, 2], [3, -1, 4], [5, 5, 0], [-1, -1, -1]])
    encoder = PersonaEncoder(FrozenTexts(table, index, torch.arange(4)), 5, 3, dropout=0.0)
    torch.nn.init.normal_(encoder.query)
    used = table[index[index >= 0]]
    standard = (table - used.mean(0)) / (used - used.mean(0)).square().mean().sqrt()

    for user in range(3):
        personas = standard[index[user][index[user] >= 0]]
        weights = torch.tensor([math.exp(encoder.query.detach() @ e / 2) for e in personas])
        weights /= weights.sum()
        expected = encoder.projection(encoder.output(encoder.hidden(weights @ personas).relu()))
        found = encoder.attend(torch.tensor([user]))[0]
        torch.testing.assert_close(found[index[user] >= 0], weights)
        torch.testing.assert_close(encoder(torch.tensor([user]))[0], expected)
    assert encoder.attend(torch.tensor([1, 3]))[:, 1].tolist() == [0, 0]
    encoder(torch.tensor([3])).sum().backward()
    assert all(weights.grad.isfinite().all() for weights in encoder.parameters())


def test_fusion_is_one_layer_over_the_concatenation():
    fusion = Fusion(3, 2)
    torch.nn.init.normal_(fusion.behavioural.weight)
    texts, ids, rows = torch.randn(2, 3), torch.randn(4, 2), torch.tensor([1, 0, 0, 1])
    weight = torch.cat([fusion.semantic.weight, fusion.behavioural.weight], 1)
    expected = torch.cat([texts[rows], ids], 1) @ weight.T + fusion.semantic.bias
    torch.testing.assert_close(fusion(texts, ids, rows), expected)


def test_doppelganger_matches_a_hand_worked_case():
    # Four dimensions, so the logits are (2 ln 3, 0) / 2 and the weights are (3/4, 1/4).
    target = torch.tensor([[2 * math.log(3), 0, 0, 0]])
    source = torch.tensor([[1.0, 0, 0, 0], [0, 8, 0, 0]])
    torch.testing.assert_close(doppelgangers(target, source), torch.tensor([[0.75, 2, 0, 0]]))


def test_losses_match_hand_worked_cases():
    # The cosines are [[1, 0.6], [0, 0.8]].
    target, doubles = torch.tensor([[2.0, 0], [0, 5]]), torch.tensor([[7.0, 0], [3, 4]])
    expected = math.log(1 + math.exp(-0.4 / 0.5)) + math.log(1 + math.exp(-0.8 / 0.5))
    assert transfer_loss(target, doubles, 0.5).item() == pytest.approx(expected)
    # The margins are 2 * (7 - 6) and 5 * (4 - 4).
    negatives = torch.tensor([[6.0, 9], [9, 4]])
    found = margins(target, torch.cat([doubles, negatives]), torch.tensor([[0, 0, 2], [1, 1, 3]]))
    expected = math.log(1 + math.exp(-2)) + math.log(2)
    assert ranking_loss(found).item() == pytest.approx(expected)


@pytest.mark.parametrize("reading", ["all_users", "same_user"])
def test_the_target_loss_is_equation_16(data, reading):
    # User 5 is in the target only, and user 9 in the source only.
    source, target = (
        replace(domain, interactions=domain.interactions[domain.interactions["user"] != absent])
        for domain, absent in ((data.source, 5), (data.target, 9))
    )
    data, sources = Dataset(target, {source.name: source}), np.flatnonzero(source.active)
    weights = {"transfer_weight": 0.7, "temperature": 0.3, "reg_weight": 0.01}
    model = build(data, doppelganger=reading, use_titles=False, **weights)
    with torch.no_grad():
        everyone = torch.arange(model.n_users)
        source = model.source.persona_encoder(everyone).double().numpy()
        target = model.target.persona_encoder(everyone).double().numpy()
        scores = model.full_sort_predict({"user_id": everyone}).view(model.n_users, -1).numpy()
        size = sum(float(weights.square().sum()) for weights in model.target.parameters())

    def double_of(user):
        weights = np.exp(source[sources] @ target[user] / math.sqrt(8))
        return source[user] if reading == "same_user" else weights @ source[sources] / weights.sum()

    def affinity(user, other):
        a, b = target[user], double_of(other)
        return math.exp(a @ b / np.linalg.norm(a) / np.linalg.norm(b) / 0.3)

    # User 2 is in the batch twice, but counts once and is not their own negative.
    users = [1, 2]
    transfer = -sum(math.log(affinity(u, u) / sum(affinity(u, v) for v in users)) for u in users)
    triples = zip(*BATCH.values(), strict=True)
    ranking = sum(math.log1p(math.exp(scores[u, j] - scores[u, i])) for u, i, j in triples)
    expected = (ranking + 0.7 * transfer) / 4 + 0.01 * size
    assert model.calculate_loss(batch()).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("reading", ["all_users", "same_user"])
def test_the_transfer_loss_reaches_the_target_persona_encoder_alone(data, reading):
    model = build(data, doppelganger=reading)
    users = torch.arange(1, 20)
    model.transfer_loss(users, model.target.persona_encoder(users)).backward()
    reached = {name for name, w in model.named_parameters() if w.grad is not None and w.grad.any()}
    assert reached == {
        name for name, _ in model.named_parameters() if "target.persona_encoder" in name
    }


@pytest.mark.parametrize("phase", ["SOURCE", "TARGET"])
def test_a_phase_trains_and_scores_its_own_domain(data, phase):
    model = build(data)
    model.set_phase(phase)
    model.calculate_loss(batch()).backward()
    reached = {name.split(".")[0] for name, w in model.named_parameters() if w.grad is not None}
    assert reached == {phase.lower()}
    users, items = model.vectors()
    expected = (users[BATCH["user_id"]] * items[BATCH["item_id"]]).sum(1)
    torch.testing.assert_close(model.predict(batch()), expected)


def encoder_and_vectors(aggregation, texts=6):
    torch.manual_seed(0)
    table = torch.randn(texts, 4)
    index = torch.tensor([[0, 1, 2], [3, -1, 4]])
    frozen = FrozenTexts(table, index, torch.arange(2))
    return PersonaEncoder(frozen, 5, 3, 0.0, aggregation), frozen.standardise(table)


def rest_of(encoder, pooled):
    return encoder.projection(encoder.output(encoder.hidden(pooled).relu()))


def test_the_mean_weighs_the_personas_with_evidence_alike():
    encoder, vectors = encoder_and_vectors("mean")
    pooled = torch.stack([vectors[:3].mean(0), vectors[3:5].mean(0)])
    torch.testing.assert_close(encoder(torch.arange(2)), rest_of(encoder, pooled))


def test_concatenation_keeps_each_criterion_in_its_place():
    encoder, vectors = encoder_and_vectors("concat")
    joined = torch.stack(
        [vectors[:3].flatten(), torch.cat([vectors[3], torch.zeros(4), vectors[4]])]
    )
    torch.testing.assert_close(encoder(torch.arange(2)), rest_of(encoder, joined))


@pytest.mark.parametrize("texts", [5, 50])
def test_the_querys_gradient_equals_that_of_a_plain_attention(texts):
    encoder, vectors = encoder_and_vectors("attention", texts)
    weights = (vectors[:3] @ encoder.query / 2).softmax(0)
    (expected,) = torch.autograd.grad(rest_of(encoder, weights @ vectors[:3]).sum(), encoder.query)
    encoder(torch.arange(2))[0].sum().backward()
    assert expected.any()
    torch.testing.assert_close(encoder.query.grad, expected)


@pytest.mark.parametrize(("precision", "error"), [(None, 1e-5), (torch.bfloat16, 0.02)])
def test_the_doppelganger_and_its_gradient_equal_a_plain_attentions(precision, error):
    torch.manual_seed(0)
    # More weights than one block holds, and personas that lie far from the origin.
    target, source = torch.randn(600, 16, requires_grad=True), 30 + torch.randn(5000, 16)
    direction = torch.randn(600, 16)
    plain = ((target.double() @ source.double().T / 4).softmax(1) @ source.double()).float()
    found = doppelgangers(target, source, precision)
    gradients = [torch.autograd.grad((x * direction).sum(), target)[0] for x in (found, plain)]
    for one, other in ((found - 30, plain - 30), gradients):
        assert (one - other).norm() < error * other.norm()


def info_nce(anchors, others):
    unit = [side / np.linalg.norm(side, axis=1, keepdims=True) for side in (anchors, others)]
    return -log_softmax(unit[0] @ unit[1].T / 0.4, axis=1).trace()


def test_each_transfer_computes_its_own_loss(data):
    model = build(data)
    with torch.no_grad():
        model.target.user_fusion.behavioural.weight.normal_()
        personas = model.target.persona_encoder(USERS)
        h_t, h_s = personas.numpy(), model.source.persona_encoder(USERS).numpy()
        v_t = model.target.user_fusion.behavioural(model.target.user_ids[USERS]).numpy()
        v_s = model.source.user_ids[USERS].numpy()

    def both_ways(target, source):
        return (info_nce(target, source) + info_nce(source, target)) / 2

    expected = {
        "doppelganger": info_nce(h_t, h_s),
        "direct_persona": both_ways(h_t, h_s),
        "direct_id": both_ways(v_t, v_s),
        "direct_both": both_ways(np.hstack([h_t, v_t]), np.hstack([h_s, v_s])),
    }
    assert np.diff(sorted(expected.values())).min() > 1e-4
    model.doppelganger = "same_user"
    for model.transfer, loss in expected.items():
        assert model.transfer_loss(USERS, personas).item() == pytest.approx(loss, abs=2e-5)


@pytest.mark.parametrize(
    ("transfer", "parts"),
    [
        ("direct_id", {"user_fusion"}),
        ("direct_persona", {"persona_encoder"}),
        ("direct_both", {"user_fusion", "persona_encoder"}),
    ],
)
def test_a_direct_alignment_moves_what_it_names_and_no_source_weight(data, transfer, parts):
    model = build(data, transfer=transfer)
    model.transfer_loss(USERS, model.target.persona_encoder(USERS)).backward()
    moved = {name for name, w in model.named_parameters() if w.grad is not None and w.grad.any()}
    assert {tuple(name.split(".")[:2]) for name in moved} == {("target", part) for part in parts}


@pytest.mark.parametrize("name", ["price", "quality", "popularity", "familiarity", "diversity"])
def test_a_masked_criterion_gets_no_attention_in_either_domain(data, name):
    model = build(data, masked_criteria=[name])
    for network in (model.source, model.target):
        weights = network.persona_encoder.attend(torch.arange(1, 61)).sum(0)
        unused = [c for c, w in zip(data.target.personas.criteria, weights, strict=True) if not w]
        assert unused == [name]


def test_past_exact_users_equation_12_reads_a_fresh_sample_of_the_source(data):
    def losses(exact_users):
        model = build(data)
        model.exact_users = exact_users
        return {model.calculate_loss(batch()).item() for _ in range(3)}

    assert (len(losses(60)), len(losses(10))) == (1, 3)


def test_several_sources_give_the_mean_of_their_transfer_losses(data):
    found = data.source.interactions
    second = replace(data.source, name="comics", interactions=found[found["user"] != 2])
    both = build(Dataset(data.target, {**data.sources, "comics": second}))
    personas, losses = torch.randn(len(USERS), 8), []
    for source, network, own in (
        (data.source, both.source, [0, 1, 2, 3]),
        (second, both.source2, [0, 2, 3]),
    ):
        alone = build(Dataset(data.target, {source.name: source}))
        alone.source.load_state_dict(network.state_dict())
        losses.append(alone.transfer_loss(USERS[own], personas[own]))
    torch.testing.assert_close(both.transfer_loss(USERS, personas), sum(losses) / 2)


def test_a_user_names_their_latest_titles_but_for_the_positives(data):
    # User 1's first item has fallen out of the latest 30. User 2 has item 1 twice.
    rows = [(1, item, item) for item in range(1, 32)] + [(2, 1, 0), (2, 1, 1), (2, 2, 2)]
    rows = pd.DataFrame(rows, columns=["user", "item", "timestamp"])
    vectors = np.zeros((46, 4))
    vectors[1:4, :3] = np.eye(3)
    titles, users = (
        Titles(replace(data.target, interactions=rows), vectors),
        torch.tensor([1, 2, 3]),
    )
    root = math.sqrt(2)
    expected = torch.tensor([[0, root, root, 0], [root, root, 0, 0], [0, 0, 0, 0]])
    torch.testing.assert_close(titles(users), expected)
    expected[1] = torch.tensor([2, 0, 0, 0])
    torch.testing.assert_close(titles(users, torch.tensor([[1, 2], [1, 2], [2, 3]])), expected)


def test_equation_15_scores_a_pair_as_if_the_persona_did_not_name_its_item(data):
    model = build(data, transfer_weight=0, reg_weight=0)
    for weights in model.target.parameters():
        torch.nn.init.normal_(weights, std=0.2)
    named = model.target.titles.named
    pair = {"user_id": torch.tensor([1]), "item_id": named[1, :1].clone()}
    other = pair | {"item_id": torch.tensor([45])}
    loss = model.calculate_loss(Interaction(pair | {"neg_item_id": other["item_id"]}))

    def plain_loss():
        return ranking_loss(model.predict(pair) - model.predict(other))

    assert not torch.isclose(loss, plain_loss())
    named[1, 0] = 0
    torch.testing.assert_close(loss, plain_loss())


def test_training_hides_whole_id_vectors_and_keeps_their_mean(data):
    network = build(data, id_dropout=0.75, use_titles=False).target
    for fusion in (network.user_fusion, network.item_fusion):
        torch.nn.init.zeros_(fusion.semantic.weight)
    ones = torch.ones(400, dtype=torch.long)
    triples = torch.stack([torch.arange(400), ones, 2 * ones], 1)
    for measure in (
        lambda: network.users(ones).sum(1),
        lambda: network.margins(torch.ones(400, 8), triples),
    ):
        network.eval()
        whole = measure()
        network.train()
        shares = (measure() / whole).round(decimals=2)
        assert set(shares.tolist()) == {0, 4}
        assert shares.mean().item() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("preset", "changes", "expected"),
    [
        ("demo", {"split.method": "cutoff", "split.cutoff": "1998-01-01"}, (True, 0.8)),
        ("demo", {}, (True, 0)),
        ("demo", {"recent_share": 0.5}, (True, 0.5)),
        ("demo", {"target_domain.item_vectors": "vectors.parquet"}, (False, 0)),
        ("home_toys", {}, (False, 0)),
    ],
)
def test_the_defaults_follow_the_data(preset, changes, expected):
    options = load_settings(preset, {"model": "MultiTAP", **changes}).options
    assert (options["use_titles"], options["recent_share"]) == expected
