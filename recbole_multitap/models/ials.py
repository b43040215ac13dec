"""Implicit alternating least squares (Hu, Koren and Volinsky, ICDM 2008), from `implicit`."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from pydantic import PositiveFloat, PositiveInt
from scipy import sparse

from recbole_multitap.data.dataset import Dataset
from recbole_multitap.models.closed_form import ClosedFormModel
from recbole_multitap.models.config import ModelConfig
from recbole_multitap.models.layers.recency import (
    HALF_LIFE_SPACE,
    HALF_LIVES,
    decayed_matrix,
    grid_for,
)
from recbole_multitap.models.vectors import IdVectorModel


class IALSConfig(ModelConfig):
    """The settings of iALS.

    Attributes:
        embedding_size: The number of factors.
        ridge: The weight of the penalty on the factors.
        confidence: How much more an interaction weighs than its absence.
        half_life: The age at which that is halved, in units of the median age.
    """

    embedding_size: PositiveInt = 128
    ridge: PositiveFloat | None = None
    confidence: PositiveFloat | None = None
    half_life: PositiveFloat | None = None

    grid = {
        "half_life": HALF_LIVES,
        "ridge": [3, 10, 30, 100, 300, 1000, 3000],
        "confidence": [2, 5, 30, 180, 1000, 6000],
    }
    space = {
        "ridge": {"low": 1, "high": 5000, "log": True},
        "confidence": {"low": 1, "high": 10_000, "log": True},
        "half_life": HALF_LIFE_SPACE,
    }


class IALS(IdVectorModel, ClosedFormModel):
    Config = IALSConfig
    # Solving it again is quick, and needs no validation.
    has_id_weights = False
    version = 2
    reach = 1

    def grid(self, data: Dataset) -> Mapping[str, Sequence[Any]]:
        return grid_for(data.target, self.config.grid)

    def update(self, data: Dataset) -> Self:
        from implicit.cpu.als import AlternatingLeastSquares
        from threadpoolctl import threadpool_limits

        target = data.target
        matrix = decayed_matrix(target, self.config.half_life)[target.active]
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
