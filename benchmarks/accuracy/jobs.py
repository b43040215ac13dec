"""The unit of work, one model with one seed on one direction, and where its figures are kept."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.accuracy.directions import Direction
from benchmarks.accuracy.parts import PARTS, PEER, SHORT_HORIZON
from dataset_prep.split.stage import split_key
from dataset_prep.store.files import file_digest, fingerprint
from recbole_multitap.config.settings import Settings
from recbole_multitap.runs.pipeline import model_key
from recbole_multitap.studies.entries import plan_entries

PEER_SCRIPT = Path(__file__).with_name("rectools_model.py")
# The peer is given the data that this model reads: interactions and titles.
_PEER_READS_AS = "TextKNN"


@dataclass(frozen=True)
class Job:
    """`label` with `settings` on `direction`. It is finished once its figures are in `path`, whose
    name changes with the data, the settings and that model's `version`."""

    direction: Direction
    label: str
    replayed: bool
    settings: Settings
    path: Path

    def __str__(self) -> str:
        kind = ", backtest" * self.replayed
        return f"{self.direction.name}: {self.label}, seed {self.settings.seed}{kind}"


@dataclass
class Jobs:
    """Plans jobs with up to `seeds` seeds, for the folders `data` and `output`."""

    data: Path
    output: Path
    seeds: int
    _planned: dict[tuple[Direction, str, bool], list[Job]] = field(default_factory=dict)

    def of(self, direction: Direction, label: str, replayed: bool = False) -> list[Job]:
        """One for each seed, or one alone if the model draws nothing."""
        key = direction, label, replayed
        if key not in self._planned:
            self._planned[key] = self._plan(*key)
        return self._planned[key]

    def in_order(
        self, parts: Collection[str], directions: Collection[str], models: Collection[str]
    ) -> list[Job]:
        """Seed by seed. An empty choice means all, and a model's name takes in its variants."""
        rows = [
            self.of(direction, label, part.replayed)[: 1 if label in part.slow else None]
            for name, part in PARTS.items()
            if not parts or name in parts
            for label in part.labels
            if not models or label in models or label.partition("/")[0] in models
            for direction in part.directions
            if not directions or direction.name in directions
        ]
        jobs = (row[seed] for seed in range(self.seeds) for row in rows if seed < len(row))
        return list({job.path: job for job in jobs}.values())

    def _plan(self, direction: Direction, label: str, replayed: bool) -> list[Job]:
        model = _PEER_READS_AS if label == PEER else label.removesuffix(SHORT_HORIZON)
        overrides = direction.overrides(self.data, self.output)
        (entry,) = plan_entries([model], self.seeds, (), overrides, source_check=False)
        runs, first = entry.runs, entry.runs[0]
        common: list[Any] = [split_key(first), replayed, label.endswith(SHORT_HORIZON)]
        if label == PEER:
            runs = [first.model_copy(update={"seed": first.seed + n}) for n in range(self.seeds)]

        def path(settings: Settings) -> Path:
            own = (
                [file_digest(PEER_SCRIPT), settings.seed] if label == PEER else model_key(settings)
            )
            name = f"{label.partition('/')[0]}-{fingerprint(common, own)[:16]}.parquet"
            return self.output / "figures" / direction.name / name

        return [Job(direction, label, replayed, settings, path(settings)) for settings in runs]
