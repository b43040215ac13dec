"""Full ranking under the protocol, measured by RecBole's evaluator."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from dataset_prep.folder import PARTS
from recbole_multitap.data import Domain
from recbole_multitap.host.metrics import measure
from recbole_multitap.ranking import Ranker, Scorer
from recbole_multitap.settings import TrainingSettings


class Evaluation:
    """Ranks the catalogue for those of `users` who have rows in `part`, less their earlier parts.
    The users are the shared ones unless given."""

    def __init__(
        self, domain: Domain, part: str, settings: TrainingSettings, users: np.ndarray | None = None
    ) -> None:
        self._domain, self._settings = domain, settings
        wanted = domain.matrix([part], hidden=True)
        users = np.arange(domain.n_users) if users is None else users
        self.users = users[np.diff(wanted.indptr)[users] > 0]
        self._wanted: sparse.csr_array = wanted[self.users]
        seen = domain.matrix(PARTS[: PARTS.index(part)], hidden=True)
        self._ranker = Ranker(
            domain.n_items, seen, settings.seed, scores_a_batch=settings.eval_batch_size
        )

    def report(self, scorer: Scorer) -> dict[str, float]:
        """Every metric at every list length, to RecBole's four decimal places."""
        return self._measure(scorer, self._settings.metrics, self._settings.topk, decimals=4)

    def criterion(self, scorer: Scorer) -> float:
        """The `valid_metric`, unrounded: on sparse data, four places would tie most epochs."""
        name, _, k = self._settings.valid_metric.partition("@")
        (value,) = self._measure(scorer, [name], [int(k)], decimals=12).values()
        return value

    def _measure(
        self, scorer: Scorer, metrics: Sequence[str], topk: Sequence[int], decimals: int
    ) -> dict[str, float]:
        items, _ = self._ranker.top(scorer, self.users, max(topk))
        items = np.pad(items, ((0, 0), (0, max(topk) - items.shape[1])))
        hits = self._wanted[np.arange(len(items))[:, None], items].toarray()
        wanted = np.diff(self._wanted.indptr)
        return measure(items, hits, wanted, self._domain.popularity, metrics, topk, decimals)
