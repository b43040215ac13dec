"""Implicit alternating least squares (Hu, Koren and Volinsky, 2008), from `implicit`."""

from typing import Any

import torch
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits
from torch import Tensor

from recbole_multitap.baselines.tuned import Solved, TunedRecipe
from recbole_multitap.history import History


class IALS(Solved):
    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        rows = History.of(self.target, self.target).shared()
        # It takes 32-bit indices only.
        rows = sparse.csr_matrix(
            (rows.data, rows.indices.astype("i4"), rows.indptr.astype("i4")), rows.shape
        )
        # It runs its own threads, and BLAS threads inside them would fight for the cores.
        with threadpool_limits(1, "blas"):
            self._solver = AlternatingLeastSquares(
                factors=config["embedding_size"],
                regularization=config["ridge"],
                alpha=config["confidence"],
                random_state=config["seed"],
                num_threads=torch.get_num_threads(),
            )
            self._solver.fit(rows, show_progress=False)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return torch.tensor(self._solver.user_factors), torch.tensor(self._solver.item_factors)


RECIPE = TunedRecipe(IALS, grid={"ridge": [3, 30, 300], "confidence": [5, 30, 180]})
