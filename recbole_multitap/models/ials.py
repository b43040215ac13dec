"""Implicit alternating least squares (Hu, Koren and Volinsky, ICDM 2008), from `implicit`."""

from typing import Self

import torch
from pydantic import PositiveFloat, PositiveInt
from scipy import sparse

from recbole_multitap.data.dataset import Dataset
from recbole_multitap.models.closed_form import ClosedFormModel
from recbole_multitap.models.config import ModelConfig
from recbole_multitap.models.vectors import IdVectorModel


class IALSConfig(ModelConfig):
    """The settings of iALS.

    Attributes:
        embedding_size: The number of factors.
        ridge: The weight of the penalty on the factors.
        confidence: How much more an interaction weighs than its absence.
    """

    embedding_size: PositiveInt = 128
    ridge: PositiveFloat | None = None
    confidence: PositiveFloat | None = None

    grid = {"ridge": [3, 30, 300], "confidence": [5, 30, 180]}
    space = {
        "ridge": {"low": 1, "high": 5000, "log": True},
        "confidence": {"low": 1, "high": 500, "log": True},
    }


class IALS(IdVectorModel, ClosedFormModel):
    Config = IALSConfig
    # Solving it again is quick, and needs no validation.
    has_id_weights = False

    def update(self, data: Dataset) -> Self:
        from implicit.cpu.als import AlternatingLeastSquares
        from threadpoolctl import threadpool_limits

        target = data.target
        matrix = target.matrix[target.active]
        # It takes 32-bit indices only.
        arrays = (matrix.data, matrix.indices.astype("i4"), matrix.indptr.astype("i4"))
        # It runs its own threads, and BLAS threads inside them would fight for the cores.
        with threadpool_limits(1, "blas"):
            solver = AlternatingLeastSquares(
                factors=self.config.embedding_size,
                regularization=self.config.ridge,
                alpha=self.config.confidence,
                random_state=self.settings.seed,
                num_threads=torch.get_num_threads(),
            )
            solver.fit(sparse.csr_matrix(arrays, matrix.shape), show_progress=False)
        users = torch.zeros(target.n_users, self.config.embedding_size)
        users[target.active] = torch.tensor(solver.user_factors)
        return self.keep_vectors(data, users, torch.tensor(solver.item_factors))
