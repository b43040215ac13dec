"""A RecBole-CDR model, dressed as the single-domain model that we train, rank with and save."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AbstractRecommender
from torch import Tensor

from dataset_prep.errors import InputError
from recbole_multitap.host.cdr.dataset import Half, JointDataset
from recbole_multitap.host.compat import removed_names
from recbole_multitap.host.finding import MODELS_PACKAGE
from recbole_multitap.host.models import ranks_all
from recbole_multitap.runtime.seeding import seeded

_TENSOR, _NUMBER = "tensor:", "number:"


class Hosted(AbstractRecommender):
    """Scores the domain of its phase, in our numbers for its users and items."""

    USER_ID, ITEM_ID = "user_id", "item_id"

    def __init__(self, inner: Any, dataset: JointDataset) -> None:
        super().__init__()
        self.inner, self.dataset, self.device = inner, dataset, inner.device
        self.half: Half = dataset.target_domain_dataset
        self.phases_taken = 0
        self._as_built = dict(vars(inner))
        self._caches: set[str] = set()

    @property
    def n_items(self) -> int:
        return self.half.domain.n_items

    def set_phase(self, phase: str) -> None:
        self.half = self.dataset.half(phase)
        self.phases_taken += 1
        # A model may compute here, and must do the same on resuming.
        with seeded(self.dataset.config["seed"], "phase", phase), removed_names():
            self.eval().inner.set_phase(phase)

    def calculate_loss(self, interaction: Any) -> Any:
        return self.inner.calculate_loss(interaction)

    def predict(self, interaction: Any) -> Tensor:
        return self._score(self.inner.predict, interaction)

    def _score(self, method: Callable[[Any], Tensor], batch: Any) -> Tensor:
        """What a model fills in while scoring is a cache, such as BiTGCF's propagated vectors."""
        empty = [name for name, value in vars(self.inner).items() if value is None]
        scores = method(Interaction(self.half.to_host(batch)))
        self._caches.update(name for name in empty if getattr(self.inner, name) is not None)
        return scores

    def train(self, mode: bool = True) -> Self:
        self._drop_caches()
        return super().train(mode)

    def _drop_caches(self) -> None:
        for name in self._caches:
            setattr(self.inner, name, None)

    def state_dict(self) -> dict[str, Tensor]:
        """The weights, and plain attributes that training may set, such as DCDCSR's mapping."""
        self._drop_caches()
        state = {name: kept for name, kept in self.inner.state_dict().items() if _is_dense(kept)}
        declared = getattr(self.inner, "other_parameter_name", ())
        for name, value in vars(self.inner).items():
            if _is_dense(value) and (value is not self._as_built.get(name) or name in declared):
                state[_TENSOR + name] = value.detach()
            elif isinstance(value, int | float) and name != "training":
                exact = torch.float64 if isinstance(value, float) else None
                state[_NUMBER + name] = torch.tensor(value, dtype=exact)
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._drop_caches()
        weights = {
            name: kept for name, kept in self.inner.state_dict().items() if not _is_dense(kept)
        }
        for name, tensor in state.items():
            if name.startswith(_TENSOR):
                setattr(self.inner, name.removeprefix(_TENSOR), tensor.to(self.device, copy=True))
            elif name.startswith(_NUMBER):
                setattr(self.inner, name.removeprefix(_NUMBER), tensor.item())
            else:
                weights[name] = tensor
        self.inner.load_state_dict(weights)


class _RanksAll(Hosted):
    def full_sort_predict(self, interaction: Any) -> Tensor:
        scores = self._score(self.inner.full_sort_predict, interaction)
        if scores.numel() != len(interaction) * self.n_items:
            raise InputError(
                f"{type(self.inner).__name__}.full_sort_predict gave "
                f"{scores.numel() // len(interaction)} scores a user, not {self.n_items}. Score "
                "the padding and the source's items in phase SOURCE, and the first "
                "target_num_items in any other."
            )
        return scores


class _ByItem(Hosted):
    """NATR attends over an item's users anew for every pair. Given one item, it does so once."""

    def full_sort_predict(self, interaction: Any) -> Tensor:
        users = interaction[self.USER_ID]
        items = torch.arange(self.n_items, device=self.device)[:, None]
        return torch.stack(
            [self.predict({self.USER_ID: users, self.ITEM_ID: item}) for item in items], 1
        )


def host(inner: Any, dataset: JointDataset) -> Hosted:
    """Dress the RecBole-CDR model `inner`, which was built on `dataset`."""
    if ranks_all(inner):
        return _RanksAll(inner, dataset)
    return (_ByItem if type(inner).__module__ == f"{MODELS_PACKAGE}.natr" else Hosted)(
        inner, dataset
    )


def _is_dense(value: Any) -> bool:
    """A sparse tensor is a graph, which the constructor builds again."""
    return isinstance(value, Tensor) and value.layout == torch.strided
