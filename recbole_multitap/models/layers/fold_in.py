"""Target vectors for users whom a model was not trained on in the target.

Some users have both a trained vector and the evidence that such a user has. A ridge regression from
that evidence to the vector, fitted on them, carries over to the others.
"""

from collections.abc import Callable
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
_MOST_EXAMPLES = 10_000


def ridge(
    evidence: Callable[[np.ndarray], Tensor | np.ndarray], vectors: Tensor, known: np.ndarray
) -> tuple[Tensor, Tensor]:
    """The weight and bias that lead from evidence to vectors, with a cross-validated penalty.

    Args:
        evidence: Gives a row for each of some numbers.
        vectors: A row for each number.
        known: The numbers that have both.
    """
    from sklearn.linear_model import RidgeCV
    from sklearn.preprocessing import StandardScaler

    known = np.random.default_rng(0).permutation(known)[:_MOST_EXAMPLES]
    inputs = torch.as_tensor(evidence(known)).double().numpy()
    scaler = StandardScaler().fit(inputs)
    fitted = RidgeCV(_PENALTIES).fit(scaler.transform(inputs), vectors[known].numpy())
    weight = fitted.coef_.reshape(vectors.shape[1], -1) / scaler.scale_
    bias = fitted.intercept_ - weight @ scaler.mean_
    return torch.tensor(weight).float(), torch.tensor(bias).float()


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
        known = np.flatnonzero(has_vector & self.domain.active)
        if len(known) < 2:
            return self
        weight, bias = ridge(lambda u: self._evidence(self.domain.matrix[u], u), vectors, known)
        return replace(self, weight=weight, bias=bias)

    def covers(self, query: Query) -> np.ndarray:
        """[users], true for those with an item that the model was trained on."""
        return query.has_history(self.domain, self.domain.popularity > 0) & (self.bias is not None)

    def __call__(self, history: sparse.csr_array, numbers: np.ndarray) -> Tensor:
        """[users, d] from their `history` [users, items], and `numbers` that are 0 if unknown."""
        assert self.weight is not None
        evidence = self._evidence(history, numbers)
        return torch.nn.functional.linear(evidence, self.weight, self.bias)

    def tensors(self) -> dict[str, Tensor]:
        """All attributes but the domain."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def _evidence(self, history: sparse.csr_array, numbers: np.ndarray) -> Tensor:
        trained = sparse.csr_array(history * (self.domain.popularity > 0))
        means = torch.from_numpy(unit_rows(trained, 1) @ self.items.numpy()).float()
        return means if self.users is None else torch.cat([self.users[numbers], means], 1)
