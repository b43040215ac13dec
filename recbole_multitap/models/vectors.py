"""Models that score by the inner product of a user's vector and an item's."""

from abc import abstractmethod
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_multitap.data.dataset import Dataset
from recbole_multitap.data.query import Query
from recbole_multitap.evaluation.ranking import Shortlist, inner_products
from recbole_multitap.models.base import Recommender, State
from recbole_multitap.models.layers import index
from recbole_multitap.models.layers.fold_in import FoldIn
from recbole_multitap.models.layers.sparse import cosines

# Enough for a list of a hundred beside the user's own items.
_RETRIEVED = 200


class VectorModel(Recommender):
    """`item_vectors` is [the target's items, d]."""

    item_vectors: Tensor
    # With the vectors that it was built from.
    _index: tuple[Tensor, index.VectorIndex] | None = None

    @abstractmethod
    def user_vectors(self, query: Query) -> Tensor:
        """[users, d]."""

    def vectors(self, query: Query) -> tuple[Tensor, Tensor]:
        return self.user_vectors(query), self.item_vectors

    def score_all(self, query: Query) -> Tensor:
        return inner_products(*self.vectors(query))

    def score(self, query: Query, items: Tensor | None = None) -> Tensor:
        if items is None:
            return self.score_all(query)
        return inner_products(self.user_vectors(query), self.item_vectors[items])

    @property
    def retrieves(self) -> bool:
        vectors = self.item_vectors
        # With one number an item, everyone has the same order, and its ties decide the lists.
        is_large = len(vectors) > index.MOST_EXACT_ITEMS and vectors.shape[1] > 1
        return is_large and vectors.is_cpu and self.may_use_index

    def shortlist(self, query: Query, items: np.ndarray | None = None) -> Shortlist:
        users = self.user_vectors(query)
        if items is not None:
            own = self.item_vectors[torch.from_numpy(items)]
            return items, torch.einsum("uid,ud->ui", own, users).numpy()
        if self._index is None or self._index[0] is not self.item_vectors:
            built = index.VectorIndex(self.item_vectors, self.data.candidates)
            self._index = self.item_vectors, built
        return self._index[1].top(users, _RETRIEVED)

    def similarity(self, items: np.ndarray) -> Tensor | None:
        return cosines(self.item_vectors, items)


class IdVectorModel(VectorModel):
    """Has a trained vector for each user of the target. Anyone else's is folded in from their
    history: in the target if they have one there, since that is the nearer evidence, and else as
    the mean over their sources."""

    has_id_weights = True

    def keep_vectors(self, data: Dataset, users: Tensor, items: Tensor, *sources: FoldIn) -> Self:
        """End `fit` with these.

        Args:
            data: What the model was trained on.
            users: A vector for each number up to the target's last active user, or further.
            items: A vector for each of the target's items.
            *sources: Each source's unfitted evidence, if the model can serve users by that alone.
        """
        self.data = data
        self._user_vectors, self.item_vectors = (v.detach().cpu() for v in (users, items))
        roles = {domain.name: role for role, domain in data.domains.items()}
        self._fold_ins = {
            roles[found.domain.name]: found.fitted(self._user_vectors, data.target.active)
            for found in (FoldIn(data.target, self.item_vectors), *sources)
        }
        return self

    def covers(self, query: Query) -> np.ndarray:
        is_trained = self.data.target.active[self.data.numbers(query.user_ids)]
        return np.any([is_trained, *(found.covers(query) for found in self._fold_ins.values())], 0)

    def user_vectors(self, query: Query) -> Tensor:
        numbers = self.data.numbers(query.user_ids)
        has_vector = self.data.target.active[numbers]
        vectors = self._user_vectors[torch.from_numpy(numbers * has_vector)]
        in_target = self._fold_ins["target"]
        history, trained_on = query.matrix(self.data.target), self.data.target.matrix[numbers]
        differs = has_vector & (np.diff((history != trained_on).indptr) > 0)
        if differs.any() and in_target.weight is not None:
            # A trained vector moves as far as the new history would move a folded-in one.
            now, then = (in_target(m[differs], numbers[differs]) for m in (history, trained_on))
            vectors[differs] += now - then
        sources = [found for found in self._fold_ins.values() if found is not in_target]
        for fold_ins in ([in_target], sources):
            if has_vector.all():
                break
            covered = np.array([~has_vector & found.covers(query) for found in fold_ins])
            vectors[~has_vector] = 0
            for fold_in, folded in zip(fold_ins, covered, strict=True):
                if folded.any():
                    own = fold_in(query.matrix(fold_in.domain), numbers)[folded]
                    vectors[folded] += own / torch.from_numpy(covered.sum(0)[folded, None])
            has_vector |= covered.any(0)
        return vectors

    def similarity(self, items: np.ndarray) -> Tensor:
        return cosines(self.item_vectors, items, self.data.target.popularity > 0)

    def state(self) -> State:
        state = {f"{role}_fold_in": found.tensors() for role, found in self._fold_ins.items()}
        # The target's are the model's own item vectors.
        del state["target_fold_in"]["items"]
        return state | {"vectors": {"users": self._user_vectors, "items": self.item_vectors}}

    def load(self, data: Dataset, state: State) -> Self:
        self.data, vectors = data, state["vectors"]
        self._user_vectors, self.item_vectors = vectors["users"], vectors["items"]
        self._fold_ins = {
            role: FoldIn(domain, **{"items": self.item_vectors, **state[f"{role}_fold_in"]})
            for role, domain in data.domains.items()
            if f"{role}_fold_in" in state
        }
        return self
