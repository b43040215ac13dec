"""Models that are solved at once, and choose their settings on validation."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, ClassVar, Self

from recbole_multitap.data.dataset import Dataset
from recbole_multitap.host.metrics import smaller_is_better
from recbole_multitap.models.base import Recommender, State
from recbole_multitap.training.trainer import Trainer

log = logging.getLogger("multitap")

Choice = dict[str, Any]


class ClosedFormModel(Recommender):
    """Searches its `Config.grid`. A setting that is given is not searched.

    Attributes:
        reach: Where every combination would take long, one setting moves at a time, by at most
            this many places of its grid.
    """

    reach: ClassVar[int | None] = None

    @abstractmethod
    def update(self, data: Dataset) -> Self:
        """Solve it for `data`."""

    def load(self, data: Dataset, state: State) -> Self:
        return self.update(data)

    def grid(self, data: Dataset) -> Mapping[str, Sequence[Any]]:
        """The values to try for each setting that has an effect on `data`."""
        return self.config.grid

    def solve(self, data: Dataset, other: Self | None) -> Self:
        """`update`, with leave to share work with an `other` model that was solved for `data`."""
        return self.update(data)

    def fit(self, data: Dataset, trainer: Trainer) -> Self:
        given = self.config.options()
        searched = {name: values for name, values in self.grid(data).items() if name not in given}
        sign = -1 if smaller_is_better(self.settings.valid_metric) else 1
        best: Self | None = None
        highest = 0.0

        def improves(choice: Choice) -> bool:
            nonlocal best, highest
            model = type(self)(self.settings.with_options(choice))
            model.chosen = choice
            score = sign * trainer.validate(model.solve(data, best))
            if best is not None and score <= highest:
                return False
            best, highest = model, score
            return True

        with trainer.timing("target"):
            if not searched:
                return self.update(data)
            if self.reach:
                _climb(searched, improves, self.reach)
            else:
                for values in product(*searched.values()):
                    improves(dict(zip(searched, values, strict=True)))
            vars(self).update(vars(best))
        log.info("Chosen on validation: %s", self.chosen)
        return self


def _climb(
    grid: Mapping[str, Sequence[Any]], improves: Callable[[Choice], bool], reach: int
) -> None:
    """From the middle of `grid`, move one setting by up to `reach` places for as long as any such
    move `improves` on the best so far."""
    tried: list[dict[str, int]] = []

    def is_better(places: dict[str, int]) -> bool:
        if places in tried or not all(0 <= places[name] < len(grid[name]) for name in grid):
            return False
        tried.append(places)
        return improves({name: grid[name][place] for name, place in places.items()})

    best, before = {name: len(values) // 2 for name, values in grid.items()}, None
    is_better(best)
    while best != before:
        before = best
        for name, size, sign in product(grid, range(1, reach + 1), (-1, 1)):
            while is_better(moved := best | {name: best[name] + sign * size}):
                best = moved
