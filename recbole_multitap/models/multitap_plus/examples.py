"""A window's examples for a sampled softmax: each user's labels, and negatives to rival them."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_multitap.data.dataset import interaction_matrix
from recbole_multitap.data.lookup import values_at
from recbole_multitap.data.query import Query
from recbole_multitap.models.multitap_plus.features import DomainStatistics, FeatureExtractor
from recbole_multitap.models.multitap_plus.retrieval import PrunedFeatures, Retriever
from recbole_multitap.models.multitap_plus.windows import USERS_A_WINDOW, Window

POSITIVES = 6
NEGATIVES = 72
# Users with no history that the model reads. They teach it what to list for a visitor.
_NEW_USERS = 150
# The target's pair features whose highest values are drawn as hard negatives.
_HARD_NEGATIVES_BY = ("words", "recent_title_profile", "recent_neighbour_votes")
# The same in any domain. The items that a user bought or viewed are the strongest rivals.
_IN_ANY_DOMAIN = ("had", "item_votes")


def sample_examples(
    window: Window, extractor: FeatureExtractor, random: np.random.Generator
) -> dict[str, Tensor]:
    """An example for each sampled user: up to `POSITIVES` of their labels, then `NEGATIVES` items.

    Args:
        window: The cutoff.
        extractor: Of what is known at it.
        random: Draws the users and the items.

    Returns:
        `weight` [candidates, examples] is 1 for a real positive, and for a negative the number of
        items that it stands for. `pair`, `user` and `item` are [features, candidates or 1,
        examples]. With no label on offer, nothing.
    """
    target = window.data.target
    labels = window.labels[window.available[window.labels["item"]]]
    if labels.empty:
        return {}
    labels = labels.drop_duplicates(["user", "item"])
    taken = interaction_matrix(labels, target.matrix.shape)
    taken = taken if target.repeats else target.matrix + taken
    labels = labels.sample(frac=1, random_state=random).groupby("user").head(POSITIVES)
    positives = np.zeros((POSITIVES, target.n_users), np.int64)
    positives[labels.groupby("user").cumcount(), labels["user"]] = labels["item"]
    # Drawn by user, since the metrics count each once however much they buy.
    users = random.permutation(np.unique(labels["user"]))
    warm, cold = users[target.active[users]], users[~target.active[users]]
    in_source = np.any([read.domain.active[cold] for read in extractor.statistics.values()], 0)
    cold, new = cold[in_source][: USERS_A_WINDOW[1]], cold[~in_source][:_NEW_USERS]
    users = np.concatenate([warm[: USERS_A_WINDOW[0]], cold, new])

    features = extractor(Query.of(window.data, users))
    is_hard = [
        (f.name in _IN_ANY_DOMAIN or (f.domain == "target" and f.name in _HARD_NEGATIVES_BY))
        and f.is_on(extractor.without)
        for f in extractor.table["pair"]
    ]
    proposal = _proposal(extractor.target, window.available)
    prior = proposal.clamp(min=1e-20).log().numpy()
    retriever = Retriever(extractor, window.available, prior) if extractor.pruning else None
    hard, blocks = np.flatnonzero(is_hard), []
    for block in features.blocks(np.arange(len(users)), extractor.pruning):
        labelled, own = torch.from_numpy(positives[:, users[block]]), taken[users[block]]
        if retriever:
            pruned = PrunedFeatures(features, slice(block[0], block[-1] + 1))
            others, counts = _pool(retriever(pruned, own), proposal, own, random)
            items, weight, pair = _from_pool(
                pruned, labelled, others, counts, proposal, hard, random
            )
        else:
            pairs = [feature(block) for feature in features.pair]
            drawn = draw_negatives(proposal, [pairs[place] for place in hard], own, random)
            items, weight, pair = _chosen(pairs, labelled, labelled > 0, *drawn)
        user, item = features.user[:, None, block], features.item[:, items]
        blocks.append({"weight": weight, "pair": pair, "user": user, "item": item})
    return join(blocks)


def _chosen(
    pairs: Sequence[Tensor], positives: Tensor, is_label: Tensor, negatives: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The rows of `pairs` that make each user's example, with their weights and features."""
    rows, weight = torch.cat([positives, negatives]), torch.cat([is_label, weights])
    # An empty place holds the padding, which is not on offer and must not shape the scales.
    rows = torch.where(weight > 0, rows, rows[:1])
    return rows, weight, torch.stack([values.gather(0, rows) for values in pairs])


def _from_pool(
    features: PrunedFeatures,
    labelled: Tensor,
    others: Tensor,
    counts: Tensor,
    proposal: Tensor,
    hard: np.ndarray,
    random: np.random.Generator,
) -> tuple[Tensor, Tensor, Tensor]:
    """As `_chosen`, but with items for rows. The negatives are drawn from the result of `_pool`,
    by the `proposal` and by the features at the places `hard`."""
    items = torch.cat([labelled, others])
    pairs = features.at(items.T.contiguous().numpy())
    chances = proposal[others] * counts
    chances *= proposal.sum() / chances.sum(0).clamp(min=1e-20)
    hardness = [pairs[place, POSITIVES:] for place in hard]
    drawn, weights = draw_negatives(chances, hardness, sparse.csr_array(others.T.shape), random)
    first = torch.arange(POSITIVES)[:, None].expand_as(labelled)
    weights = weights * counts.gather(0, drawn)
    rows, weight, pair = _chosen(list(pairs), first, labelled > 0, drawn + POSITIVES, weights)
    return items.gather(0, rows), weight, pair


def _pool(
    retrieved: np.ndarray, proposal: Tensor, taken: sparse.csr_array, random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The `retrieved` items [users, items] and a sample of all others, with the number of items
    that each stands for. Both are [items, users]."""
    cumulative = proposal.double().cumsum(0).numpy()
    drawn = cumulative.searchsorted(random.random((len(retrieved), NEGATIVES)) * cumulative[-1])
    is_other = (values_at(taken, drawn) == 0) & (drawn[:, :, None] != retrieved[:, None]).all(2)
    counts = is_other * cumulative[-1] / (NEGATIVES * proposal.numpy()[drawn])
    pool, counts = np.hstack([retrieved, drawn]), np.hstack([retrieved > 0, counts])
    return torch.from_numpy(pool.T), torch.from_numpy(counts.T).float()


def join(examples: Iterable[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Several results of `sample_examples` as one."""
    filled = [block for block in examples if block]
    return {
        name: torch.cat([block[name] for block in filled], -1)
        for name in (filled[0] if filled else ())
    }


def _proposal(target: DomainStatistics, available: np.ndarray) -> Tensor:
    """[n_items]: a distribution that covers all that is available, and favours trending items."""
    mixture = ((0.3, available), (0.3, target.history.trend(1 / 8) * available))
    return torch.tensor(
        sum(share * mass / max(mass.sum(), 1e-9) for share, mass in mixture)
    ).float()


def draw_negatives(
    proposal: Tensor, hardness: list[Tensor], taken: sparse.csr_array, random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Items and importance weights, each [NEGATIVES, users], for an estimate of the softmax's sum.

    Args:
        proposal: [n_items], or that for each user, the chances before any hardness. An item with 0
            is never drawn.
        hardness: Scores [n_items, users]. Items high in any are drawn more, as they compete.
        taken: [users, n_items], the items that are no negatives.
        random: Draws them.
    """
    users, items = (torch.from_numpy(index).long() for index in taken.nonzero())
    proposal = proposal.reshape(len(proposal), -1)
    chances, on_offer = proposal.expand(-1, taken.shape[0]).clone(), proposal > 0
    for scores in hardness:
        peaks = (scores.clamp(min=0) * on_offer).square_().square_()
        peaks[items, users] = 0
        chances.addcdiv_(peaks, peaks.sum(0).clamp(min=1e-20), value=0.4 / len(hardness))
    chances[items, users] = 0
    chances = chances.T.contiguous()
    cumulative = chances.cumsum(1)
    total = cumulative[:, -1:]
    steps = (np.arange(NEGATIVES) + random.random((len(cumulative), 1))) / NEGATIVES
    drawn = torch.searchsorted(cumulative, torch.from_numpy(steps).float() * total)
    drawn = drawn.clamp(max=len(proposal) - 1)
    chance = chances.gather(1, drawn)
    return drawn.T, torch.where(chance > 0, total / (chance * NEGATIVES), 0).T
