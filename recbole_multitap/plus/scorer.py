"""MultiTAPPlus's scores. It imports no RecBole, so that a stored run serves quickly."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_multitap.plus.factors import Signals, user_blocks
from recbole_multitap.plus.names import signal_names
from recbole_multitap.plus.network import Network

# Few enough for the hidden layer to stay in the processor's cache.
_PAIRS_A_PASS = 2**14


@dataclass(frozen=True)
class SignalScorer:
    network: Network
    signals: Signals

    @classmethod
    def from_tensors(
        cls, weights: Mapping[str, Tensor], signals: Mapping[str, Tensor], without: Collection[str]
    ) -> Self:
        """From the model's `weights`, and from `Signals.tensors`."""
        names = signal_names("source" not in without)
        with torch.random.fork_rng([]):
            network = Network(names, without)
        network.load_state_dict({name.removeprefix("network."): t for name, t in weights.items()})
        return cls(network, Signals.from_tensors(signals, names["pair"]))

    @torch.no_grad()
    def __call__(self, users: Tensor) -> Tensor:
        device = self.network.output.weight.device
        items = self.network.of_items(self.signals.item[:, :, None].to(device))
        blocks = user_blocks(users.cpu().numpy(), items.shape[1])
        return torch.cat([self._score_block(block, items).T for block in blocks])

    def _score_block(self, users: np.ndarray, items: Tensor) -> Tensor:
        """[n_items, users]."""
        of_users = self.network.of_users(self.signals.user[:, None, users].to(items.device))
        step = _PAIRS_A_PASS // len(users)
        pairs = [signal(users).split(step) for signal in self.signals.pair.values()]
        return torch.cat(
            [
                self.network.of_pairs(torch.stack(pair).to(items.device), of_users, of_items)
                for of_items, *pair in zip(items.split(step, 1), *pairs, strict=True)
            ]
        )
