"""The settings behind `multitap ablate`, each against a plain reading of what it should compute."""

import numpy as np
import pytest
import torch
from recbole_multitap.model.losses import doppelgangers
from recbole_multitap.model.network import FrozenTexts, PersonaEncoder
from scipy.special import log_softmax
from test_network import batch, build

USERS = torch.tensor([1, 2, 5, 9])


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


def test_each_transfer_computes_its_own_loss(pair):
    model = build(pair)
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
def test_a_direct_alignment_moves_what_it_names_and_no_source_weight(pair, transfer, parts):
    model = build(pair, transfer=transfer)
    model.transfer_loss(USERS, model.target.persona_encoder(USERS)).backward()
    moved = {name for name, w in model.named_parameters() if w.grad is not None and w.grad.any()}
    assert {tuple(name.split(".")[:2]) for name in moved} == {("target", part) for part in parts}


@pytest.mark.parametrize("name", ["price", "quality", "popularity", "familiarity", "diversity"])
def test_a_masked_criterion_gets_no_attention_in_either_domain(pair, name):
    model = build(pair, masked_criteria=[name])
    for network in (model.source, model.target):
        weights = network.persona_encoder.attend(torch.arange(1, 61)).sum(0)
        unused = [c for c, w in zip(pair.target.personas.criteria, weights, strict=True) if not w]
        assert unused == [name]


def test_past_exact_users_equation_12_reads_a_fresh_sample_of_the_source(pair):
    def losses(exact_users):
        model = build(pair, exact_users=exact_users)
        return {model.calculate_loss(batch()).item() for _ in range(3)}

    assert (len(losses(60)), len(losses(10))) == (1, 3)
