"""Target vectors for users whom a model was not trained on in the target.

Some users have both a trained vector and the evidence that such a user has. A ridge regression from
that evidence to the vector, fitted on them, carries over to the others.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_multitap.data.dataset import Domain
from recbole_multitap.data.query import Query
from recbole_multitap.models.layers.sparse import unit_rows

_PENALTIES = np.logspace(0, 5, 11)
# A few hundred inputs need no more.
_MOST_USERS = 10_000


@dataclass(frozen=True)
class FoldIn:
    """From a history in `domain` to a target vector.

    Attributes:
        domain: Where the history lies.
        items: A vector for each of its items. The evidence is their mean over the history.
        users: More evidence, for each user's number.
        weight: The regression's, once `fitted`.
        bias: The same.
    """

    domain: Domain
    items: Tensor
    users: Tensor | None = None
    weight: Tensor | None = None
    bias: Tensor | None = None

    def fitted(self, vectors: Tensor, has_vector: np.ndarray) -> Self:
        """Fit to the target `vectors` of those users whom the mask `has_vector` marks."""
        from sklearn.linear_model import RidgeCV
        from sklearn.preprocessing import StandardScaler

        known = np.flatnonzero(has_vector & self.domain.active)
        if len(known) < 2:
            return self
        known = np.random.default_rng(0).permutation(known)[:_MOST_USERS]
        evidence = self._evidence(self.domain.matrix[known], known).double().numpy()
        scaler = StandardScaler().fit(evidence)
        ridge = RidgeCV(_PENALTIES).fit(scaler.transform(evidence), vectors[known].numpy())
        weight = ridge.coef_.reshape(vectors.shape[1], -1) / scaler.scale_
        bias = ridge.intercept_ - weight @ scaler.mean_
        return replace(self, weight=torch.tensor(weight).float(), bias=torch.tensor(bias).float())

    def covers(self, query: Query) -> np.ndarray:
        """[users], true for those with an item that the model was trained on."""
        return query.has_history(self.domain, self.domain.popularity > 0) & (self.bias is not None)

    def __call__(self, query: Query, numbers: np.ndarray) -> Tensor:
        """[users, d] for those of `query`, whose `numbers` are 0 where they are unknown."""
        assert self.weight is not None
        evidence = self._evidence(query.matrix(self.domain), numbers)
        return torch.nn.functional.linear(evidence, self.weight, self.bias)

    def tensors(self) -> dict[str, Tensor]:
        """All attributes but the domain."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def _evidence(self, history: sparse.csr_array, numbers: np.ndarray) -> Tensor:
        trained = sparse.csr_array(history * (self.domain.popularity > 0))
        means = torch.from_numpy(unit_rows(trained, 1) @ self.items.numpy()).float()
        return means if self.users is None else torch.cat([self.users[numbers], means], 1)
