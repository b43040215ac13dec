"""Training examples from rolling cutoffs inside the training period, so that training looks like
the test: signals from before a cutoff, and a user's items after it, new ones among them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from recbole_multitap.data import Domain, Pair
from recbole_multitap.history import History
from recbole_multitap.plus.content import Content
from recbole_multitap.plus.factors import user_blocks
from recbole_multitap.plus.signals import read_signals

# Each window's labels, as shares of the training rows in time order.
WINDOWS = ((0.9, 1.0), (0.8, 1.0), (0.7, 0.9), (0.55, 0.75))
# With and without earlier target rows. The network is small, so more users would add only time.
USERS_A_WINDOW = (2400, 600)
POSITIVES = 8
NEGATIVES = 96
_GUIDES = ("text/words", "text/time/profile", "neighbours/time/items")


@dataclass(frozen=True)
class Window:
    """What is known at a cutoff, the rows to predict after it, and the items on offer."""

    source: History
    target: History
    labels: pd.DataFrame
    catalogue: np.ndarray


def window_kind(target: Domain) -> str:
    """`time` where one moment divides all training rows from the held-out ones."""
    held_out = target.shared_rows("valid").timestamp.min()
    return "time" if target.shared_rows("train").timestamp.max() <= held_out else "per_user"


def training_windows(pair: Pair, kind: str, random: np.random.Generator) -> Iterator[Window]:
    target = pair.target
    rows, source_rows = (d.shared_rows("train") for d in (target, pair.source))
    if kind == "time":
        place = rows.timestamp.rank(method="min", pct=True)
    else:
        # The shuffle orders rows that share a time, or have none.
        times = rows.timestamp.fillna(0).sample(frac=1, random_state=random)
        place = times.groupby(rows.user).rank(method="first", pct=True).reindex(rows.index)
    for start, end in WINDOWS:
        known, labels = rows[place <= start], rows[(place > start) & (place <= end)]
        if known.empty or labels.empty:
            continue
        now = labels.timestamp.min() if kind == "time" else None
        known_in_source = source_rows[~(source_rows.timestamp >= now)] if now else source_rows
        # As in the test: the items of users who were active before the cutoff.
        catalogue = np.zeros(target.n_items, bool)
        catalogue[known.item] = catalogue[labels.item[labels.user.isin(known.user)]] = True
        yield Window(
            History.of(pair.source, target, known_in_source, now),
            History.of(target, target, known, now),
            labels,
            catalogue,
        )


def present_window(pair: Pair) -> Window:
    """The end of training, labelled by the validation rows."""
    source, target = (History.of(d, pair.target) for d in (pair.source, pair.target))
    return Window(
        source, target, pair.target.shared_rows("valid"), np.arange(pair.target.n_items) > 0
    )


def sample_examples(
    window: Window, content: dict[str, Content], new_item_prior: bool, random: np.random.Generator
) -> dict[str, Tensor]:
    """An example for each sampled user: up to `POSITIVES` of their labels, then `NEGATIVES` items.

    `weight` [candidates, examples] is 1 for a real positive, and for a negative the number of items
    that it stands for. `pair`, `user` and `item` are [signals, candidates or 1, examples].
    """
    seen = window.target.by_user()
    catalogue = window.catalogue & (new_item_prior | (window.target.shared().sum(0) > 0))
    labels = window.labels[catalogue[window.labels.item]].sample(frac=1, random_state=random)
    if labels.empty:
        return {}
    taken = seen + sparse.csr_array((np.ones(len(labels)), (labels.user, labels.item)), seen.shape)
    labels = labels.groupby("user").head(POSITIVES)
    positives = np.zeros((POSITIVES, seen.shape[0]), np.int64)
    positives[labels.groupby("user").cumcount(), labels.user] = labels.item
    users = labels.user.unique()
    has_rows = np.diff(seen.indptr)[users] > 0
    users = np.concatenate(
        [users[has_rows][: USERS_A_WINDOW[0]], users[~has_rows][: USERS_A_WINDOW[1]]]
    )

    signals = read_signals(window.target, window.source, content, new_item_prior)
    appeal = _appeal(window.target, catalogue)
    blocks = []
    for block in user_blocks(users, len(catalogue)):
        pairs = {name: signal(block) for name, signal in signals.pair.items()}
        guides = [pairs[name] for name in _GUIDES]
        negatives, weights = draw_negatives(appeal, guides, taken[block], random)
        items = torch.cat([torch.from_numpy(positives[:, block]), negatives])
        blocks.append(
            {
                "weight": torch.cat([items[:POSITIVES] > 0, weights]),
                "pair": torch.stack([values.gather(0, items) for values in pairs.values()]),
                "user": signals.user[:, None, block],
                "item": signals.item[:, items],
            }
        )
    return join(blocks)


def join(examples: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    filled = [block for block in examples if block]
    return {
        name: torch.cat([block[name] for block in filled], -1)
        for name in (filled[0] if filled else ())
    }


def _appeal(history: History, catalogue: np.ndarray) -> Tensor:
    """[n_items]: chances that cover the catalogue, and favour trending and new items."""
    is_new = history.shared().sum(0) == 0
    mixture = (
        (0.25, catalogue),
        (0.2, history.trend(1 / 8) * catalogue),
        (0.15, is_new & catalogue),
    )
    return torch.tensor(
        sum(share * mass / max(mass.sum(), 1e-9) for share, mass in mixture)
    ).float()


def draw_negatives(
    appeal: Tensor, guides: list[Tensor], taken: sparse.csr_array, random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Items and importance weights, each [NEGATIVES, users], for an estimate of the softmax's sum.
    Items that a guide scores highly are drawn more often, as they are the ones that compete."""
    users, items = (torch.from_numpy(index).long() for index in taken.nonzero())
    chances = appeal[:, None].repeat(1, taken.shape[0])
    on_offer = (appeal > 0)[:, None]
    for guide in guides:
        peaks = (guide.clamp(min=0) * on_offer).square_().square_()
        peaks[items, users] = 0
        chances.addcdiv_(peaks, peaks.sum(0).clamp(min=1e-20), value=0.4 / len(guides))
    chances[items, users] = 0
    chances = chances.T.contiguous()
    ladder = chances.cumsum(1)
    total = ladder[:, -1:]
    steps = torch.from_numpy(
        (np.arange(NEGATIVES) + random.random((len(ladder), 1))) / NEGATIVES
    ).float()
    drawn = torch.searchsorted(ladder, steps * total).clamp(max=len(appeal) - 1)
    chance = chances.gather(1, drawn)
    return drawn.T, torch.where(chance > 0, total / (chance * NEGATIVES), 0).T
