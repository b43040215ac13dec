import math
from dataclasses import replace

import modules
import numpy as np
import pytest
import torch
from recbole.data.interaction import Interaction

from recbole_multitap.data.dataset import Dataset
from recbole_multitap.models.layers.pairwise import margins
from recbole_multitap.models.multitap.losses import doppelgangers, ranking_loss, transfer_loss
from recbole_multitap.models.multitap.network import FrozenTexts, Fusion, PersonaEncoder

BATCH = {"user_id": [1, 2, 2, 5], "item_id": [3, 4, 5, 6], "neg_item_id": [9, 8, 7, 1]}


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
    model = build(data, doppelganger=reading, transfer_weight=0.7, temperature=0.3, reg_weight=0.01)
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
