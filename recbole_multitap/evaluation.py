"""Full ranking under the protocol, measured by RecBole's evaluator."""

from collections.abc import Sequence
from functools import reduce
from typing import Self

import numpy as np
from scipy import sparse

from dataset_prep.store.folder import PARTS
from recbole_multitap.data import Domain
from recbole_multitap.host.metrics import measure
from recbole_multitap.precision import has_bfloat16
from recbole_multitap.ranking import Ranker, Scorer, VectorScorer, top_in_turn
from recbole_multitap.settings import TrainingSettings
from recbole_multitap.team import TEAM

_FEW_ITEMS = 10_000


class Evaluation:
    """Ranks the catalogue for those of `users` who have rows in `part`, less their earlier parts.
    The users are the shared ones unless given."""

    def __init__(
        self, domain: Domain, part: str, settings: TrainingSettings, users: np.ndarray | None = None
    ) -> None:
        self._domain, self._settings = domain, settings
        self._criterion_name, _, k = settings.valid_metric.partition("@")
        self.criterion_k = int(k)
        wanted = domain.matrix([part], hidden=True)
        users = np.arange(domain.n_users) if users is None else users
        self.users = users[np.diff(wanted.indptr)[users] > 0]
        self.wanted: sparse.csr_array = wanted[self.users]
        seen = domain.matrix(PARTS[: PARTS.index(part)], hidden=True)
        self.ranker = Ranker(
            domain.n_items, seen, settings.seed, scores_a_batch=settings.eval_batch_size
        )

    @classmethod
    def for_choosing(cls, domain: Domain, settings: TrainingSettings) -> Self:
        """Validation, on a fixed sample where more than `exact_users` users have rows in it."""
        users = np.unique(domain.shared_rows("valid").user)
        sample = np.random.default_rng(0).permutation(users)[: settings.exact_users]
        return cls(domain, "valid", settings, np.sort(sample))

    def lists(self, scorer: Scorer, k: int | None = None) -> np.ndarray:
        """[users, k] items, to the longest of `topk` by default."""
        return lists_in_turn(scorer, [self], k or max(self._settings.topk))[0]

    def report(self, scorer: Scorer) -> dict[str, float]:
        return self.report_on(self.lists(scorer))

    def report_on(self, lists: np.ndarray) -> dict[str, float]:
        """Every metric at every list length, to RecBole's four decimal places."""
        return self._measure(lists, self._settings.metrics, self._settings.topk, decimals=4)

    def criterion(self, scorer: Scorer) -> float:
        return self.criterion_on(self.lists(scorer, self.criterion_k))

    def quick_criterion(self, scorer: Scorer) -> float:
        """For choosing among epochs: on a CPU, ranking many items is much of an epoch's work."""
        if not (
            isinstance(scorer, VectorScorer)
            and self._settings.bfloat16
            and self._domain.n_items > _FEW_ITEMS
            and scorer.items.is_cpu
            and has_bfloat16(scorer.items.device)
        ):
            return self.criterion(scorer)
        share = self.ranker.quick_top(scorer, self.users[TEAM.share], self.criterion_k)
        return self.criterion_on(_joined(share, len(self.users), self.criterion_k))

    def criterion_on(self, lists: np.ndarray) -> float:
        """The `valid_metric`, unrounded: on sparse data, four places would tie most epochs."""
        k = self.criterion_k
        (value,) = self._measure(lists[:, :k], [self._criterion_name], [k], 12).values()
        return value

    def _measure(
        self, lists: np.ndarray, metrics: Sequence[str], topk: Sequence[int], decimals: int
    ) -> dict[str, float]:
        hits, wanted = judge(lists, self.wanted)
        return measure(lists, hits, wanted, self._domain.popularity, metrics, topk, decimals)


def lists_in_turn(scorer: Scorer, parts: Sequence[Evaluation], k: int) -> list[np.ndarray]:
    """Each one's [users, k] items, from one scoring. Earlier `parts` come first, since what a
    ranking leaves out stays out of the next."""
    users = reduce(np.union1d, (part.users for part in parts))
    rankers = [part.ranker for part in parts]
    tops = top_in_turn(scorer, rankers, users[TEAM.share], k)
    return [
        _joined(share, len(users), k)[np.searchsorted(users, part.users)]
        for (share, _), part in zip(tops, parts, strict=True)
    ]


def _joined(share: np.ndarray, count: int, k: int) -> np.ndarray:
    """[count, k] lists, from each process's share of them."""
    lists = np.zeros((count, k), np.int64)
    for rank, items in enumerate(TEAM.gather(share)):
        lists[rank :: TEAM.size, : items.shape[1]] = items
    return lists


def judge(lists: np.ndarray, wanted: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Which entries of `lists` [users, k] are `wanted` [users, items], and how many each wants."""
    return wanted[np.arange(len(lists))[:, None], lists].toarray() > 0, (wanted > 0).sum(1)
