"""Histories in several domains as the rows of one matrix."""

from dataclasses import dataclass
from functools import cached_property

from scipy import sparse

from recbole_multitap.data.dataset import Dataset, Domain
from recbole_multitap.data.history import Clock
from recbole_multitap.data.query import Query
from recbole_multitap.models.layers.recency import decayed_history


@dataclass(frozen=True)
class Columns:
    """The items of the target of `data`, and then those of each source. An interaction counts 1
    in the target and `source_weight` in a source. At 0, the sources have no columns."""

    data: Dataset
    source_weight: float = 0.0

    def known(self) -> sparse.csr_array:
        """A row for each user's number, with their training interactions."""
        return sparse.hstack([d.matrix * weight for d, weight in self._weights()], format="csr")

    def rows(self, query: Query, half_life: float | None = None) -> sparse.csr_array:
        """A row for each user of `query`, with their history, decayed by any `half_life`."""

        def matrix(domain: Domain) -> sparse.csr_array:
            if half_life is None:
                return query.matrix(domain)
            return decayed_history(query, domain, self._clock, half_life)

        return sparse.hstack([matrix(d) * weight for d, weight in self._weights()], format="csr")

    @cached_property
    def _clock(self) -> Clock:
        return Clock.of(self.data.target)

    def _weights(self) -> list[tuple[Domain, float]]:
        sources = self.data.sources.values() if self.source_weight else ()
        return [(self.data.target, 1.0), *((source, self.source_weight) for source in sources)]
