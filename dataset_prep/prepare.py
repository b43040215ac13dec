"""The entry point of preparation: make what is missing or stale, and reuse the rest."""

from collections.abc import Iterator
from contextlib import contextmanager

from dataset_prep.config.preparation import PrepSettings
from dataset_prep.llm.budget import spending
from dataset_prep.persona_stage import Forecast, ensure_personas, forecast_personas
from dataset_prep.split.stage import ensure_split, require_parts
from dataset_prep.store.files import locked
from dataset_prep.store.folder import DomainFolder


@contextmanager
def prepared_pair(
    settings: PrepSettings, *, personas: bool = True, train_on_all: bool = False
) -> Iterator[tuple[DomainFolder, DomainFolder]]:
    """Yield the fresh source and target folders. No other run changes them inside the block."""
    with locked(settings.data_path / ".lock"), spending(settings.budget):
        source, target = ensure_split(settings, train_on_all=train_on_all)
        if personas:
            if not train_on_all:
                # Source training stops early on these rows: say so before the long work.
                require_parts(source, ["valid"])
            ensure_personas([source, target], settings)
        yield source, target


def forecast_pair(settings: PrepSettings, *, train_on_all: bool = False) -> Forecast:
    """Split the pair, and tell which calls its personas and vectors would take."""
    with prepared_pair(settings, personas=False, train_on_all=train_on_all) as folders:
        return forecast_personas(folders, settings)
