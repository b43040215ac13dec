"""Signals as they are held and stored: as factors, never as a value for every user and item."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_multitap.model.bags import SparseMatrix

Matrix: TypeAlias = np.ndarray | sparse.sparray

_PAIRS_A_BLOCK = 2**20
_CSR = ("data", "indices", "indptr")


def user_blocks(users: np.ndarray, n_items: int) -> list[np.ndarray]:
    """Few enough users at a time to hold all their signals."""
    size = int(np.clip(_PAIRS_A_BLOCK // n_items, 32, 256))
    return np.split(users, range(size, len(users), size))


class Signal:
    """A value for each user and item, kept as a product: steps[-1] ··· steps[0] · queries[user]."""

    def __init__(self, queries: Matrix, *steps: Matrix) -> None:
        self.factors = (queries, *steps)
        self._steps = [
            SparseMatrix(s) if sparse.issparse(s) else torch.from_numpy(s).contiguous().mm
            for s in steps
        ]

    def __call__(self, users: np.ndarray) -> Tensor:
        """[n_items, users]."""
        chosen = self.factors[0][users].T
        values = torch.from_numpy(
            chosen.toarray(order="C") if sparse.issparse(chosen) else chosen
        ).float()
        for step in self._steps:
            values = step(values)
        return values


@dataclass(frozen=True)
class Signals:
    """`user` is [signals, all users] and `item` is [signals, n_items], in the order of
    `signal_names`."""

    pair: Mapping[str, Signal]
    user: Tensor
    item: Tensor

    def tensors(self) -> dict[str, Tensor]:
        """Each distinct factor once, and for each signal the numbers of its factors."""
        tensors, numbers = {"user": self.user, "item": self.item}, dict[int, int]()
        for name, signal in self.pair.items():
            for factor in signal.factors:
                if id(factor) not in numbers:
                    numbers[id(factor)] = len(numbers)
                    tensors |= _packed(factor, f"factor/{numbers[id(factor)]}")
            tensors[f"pair/{name}"] = torch.tensor([numbers[id(f)] for f in signal.factors])
        return tensors

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], names: list[str]) -> Self:
        """`names` are those of the `pair` signals."""
        pair = {
            name: Signal(*(_unpacked(tensors, f"factor/{n}") for n in tensors[f"pair/{name}"]))
            for name in names
        }
        return cls(pair, tensors["user"], tensors["item"])


def _packed(matrix: Matrix, name: str) -> dict[str, Tensor]:
    if isinstance(matrix, np.ndarray):
        return {name: torch.tensor(matrix).contiguous()}
    rows = matrix.tocsr()
    return {f"{name}/{part}": torch.tensor(getattr(rows, part)) for part in (*_CSR, "shape")}


def _unpacked(tensors: Mapping[str, Tensor], name: str) -> Matrix:
    if name in tensors:
        return tensors[name].numpy()
    arrays = tuple(tensors[f"{name}/{part}"].numpy() for part in _CSR)
    return sparse.csr_array(arrays, tuple(tensors[f"{name}/shape"].tolist()))
