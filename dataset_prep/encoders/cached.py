"""Vectors for texts, each distinct text encoded once."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from dataset_prep.config.encoder import EncoderSettings
from dataset_prep.config.preparation import PrepSettings
from dataset_prep.encoders.local import LocalEncoder
from dataset_prep.encoders.remote import RemoteEncoder
from dataset_prep.errors import InputError
from dataset_prep.llm.fetch import Estimate
from dataset_prep.store.cache import Cache


class TextVectors:
    """`for_items` asks a server for the items' width, not the personas'."""

    def __init__(
        self, settings: EncoderSettings, cache_path: Path, show_progress: bool, budget: float = 0.0
    ) -> None:
        self._encoder = (
            RemoteEncoder(settings, cache_path, show_progress, budget)
            if settings.provider == "openai"
            else LocalEncoder(settings, show_progress)
        )
        self._cache_file = cache_path / "vectors.sqlite"
        self.identity = self._encoder.identity

    @classmethod
    def of(cls, settings: PrepSettings) -> "TextVectors":
        return cls(settings.encoder, settings.cache_path, settings.show_progress, settings.budget)

    def store(self, texts: Sequence[str], label: str, *, for_items: bool = False) -> None:
        """Encode those of `texts` that the cache lacks."""
        with Cache(self._cache_file) as cache:
            self._encoder.store(texts, _step_name(label), cache, for_items)

    def encode(
        self, texts: Sequence[str], label: str, *, for_items: bool = False, into: Path | None = None
    ) -> np.ndarray:
        """Unit vectors [texts, width]. Written `into` a .npy file, they need not fit in memory."""
        self.store(texts, label, for_items=for_items)
        allocate: Callable[..., np.ndarray] = partial(open_memmap, into, "w+") if into else np.empty
        table = allocate(shape=(0, 0), dtype="<f4")
        with Cache(self._cache_file) as cache:
            for row, text in enumerate(texts):
                vector = self._encoder.load(text, cache, for_items)
                if row == 0:
                    table = allocate(shape=(len(texts), len(vector)), dtype="<f4")
                if len(vector) != table.shape[1]:
                    raise InputError(
                        f"{self._cache_file} has vectors {table.shape[1]} and {len(vector)} wide "
                        "from one encoder.model. Give the new model a name of its own."
                    )
                table[row] = vector
        return table

    def estimate(self, texts: Sequence[str], label: str, *, for_items: bool) -> list[Estimate]:
        """The calls that `store` would make: none with a local encoder."""
        if isinstance(self._encoder, LocalEncoder):
            return []
        with Cache(self._cache_file) as cache:
            return [self._encoder.estimate(texts, _step_name(label), cache, for_items)]


def encode_item_texts(texts: Sequence[str], settings: PrepSettings, label: str) -> np.ndarray:
    """Unit vectors [texts, width] at the items' width, cached and within the budget. Inside
    `prepared_pair` that budget is the one that the personas drew on."""
    return TextVectors.of(settings).encode(texts, label, for_items=True)


def _step_name(label: str) -> str:
    return f"Encoding {label}"
