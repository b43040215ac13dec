"""Vectors for texts, each distinct text encoded once."""

import logging
from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import Self

import numpy as np
from numpy.lib.format import write_array_header_1_0

from dataset_prep.config.encoder import ENGLISH_MODEL, MULTILINGUAL_MODEL, EncoderSettings
from dataset_prep.config.preparation import PrepSettings
from dataset_prep.encoders.local import LocalEncoder
from dataset_prep.encoders.remote import RemoteEncoder
from dataset_prep.encoders.scripts import NonLatin, non_latin_words
from dataset_prep.errors import InputError
from dataset_prep.llm.fetch import Estimate
from dataset_prep.store.cache import Cache
from dataset_prep.store.files import replacing

log = logging.getLogger("multitap")


class TextVectors:
    """An encoder behind its cache. `for_items` asks a server for the items' width.

    With `encoder.model` unset, each call chooses a model for its own texts. For vectors that are
    compared with one another, make one call, or use the encoder that `suited_to` returns.

    Attributes:
        identity: All that decides the vectors, given the texts. It follows from settings alone.
        model: The model's name, or `auto` while none is chosen.
    """

    def __init__(
        self, settings: EncoderSettings, cache_path: Path, show_progress: bool, budget: float = 0.0
    ) -> None:
        self._settings, self._show_progress = settings, show_progress
        self._encoder = (
            RemoteEncoder(settings, cache_path, show_progress, budget)
            if settings.provider == "openai"
            else LocalEncoder(settings, show_progress)
        )
        self._cache_file = cache_path / "vectors.sqlite"
        self._is_suited = False
        self._non_latin: NonLatin | None = None
        self.identity = self._encoder.identity
        self.model = settings.model

    @classmethod
    def of(cls, settings: PrepSettings) -> Self:
        """The encoder that `settings` describe. It reads no data and loads no model."""
        return cls(settings.encoder, settings.cache_path, settings.show_progress, settings.budget)

    def suited_to(self, *groups: Sequence[str]) -> Self:
        """This encoder with its `model` chosen, once for all later calls. It loads no model.

        Args:
            *groups: The texts to come, by domain or kind. Any one group can need a multilingual
                model.

        Example:
            >>> encoder = TextVectors.of(settings).suited_to(book_titles, game_titles)
            >>> books = encoder.encode(book_titles, "book titles", for_items=True)
        """
        if self._is_suited:
            return self
        suited = copy(self)
        suited._is_suited, suited._non_latin = True, NonLatin.among(groups)
        if self.model == "auto":
            suited.model = MULTILINGUAL_MODEL if suited._non_latin else ENGLISH_MODEL
            chosen = self._settings.model_copy(update={"model": suited.model})
            suited._encoder = LocalEncoder(chosen, self._show_progress)
            if suited._non_latin:
                log.warning(
                    "%.0f%% of the texts have words in a script other than Latin, such as '%s', "
                    "so the multilingual encoder %s is used. encoder.model chooses another.",
                    100 * suited._non_latin.share,
                    _example(suited._non_latin.sample),
                    suited.model,
                )
        return suited

    def store(self, texts: Sequence[str], label: str, *, for_items: bool = False) -> None:
        """Encode those of `texts` that the cache lacks.

        Args:
            texts: In any order, with any repeats.
            label: What they are, for the progress bar and the report of usage.
            for_items: They are items' texts, not personas.
        """
        suited = self.suited_to(texts)
        with self._cache() as stored:
            suited._store(texts, label, stored, for_items)

    def encode(self, texts: Sequence[str], label: str, *, for_items: bool = False) -> np.ndarray:
        """Unit vectors [texts, width]. The arguments are those of `store`."""
        table = np.empty((0, 0), "<f4")
        for row, vector in enumerate(self.suited_to(texts)._vectors(texts, label, for_items)):
            if row == 0:
                table = np.empty((len(texts), len(vector)), "<f4")
            table[row] = vector
        return table

    def save(
        self, texts: Sequence[str], label: str, path: Path, *, for_items: bool = False
    ) -> None:
        """Write what `encode` returns to the .npy file `path`. It need not fit in memory."""
        # No memory map: a full disk would be a bus error, and Windows cannot move a mapped file.
        with replacing(path) as partial, partial.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (0, 0)}
            for row, vector in enumerate(self.suited_to(texts)._vectors(texts, label, for_items)):
                if row == 0:
                    write_array_header_1_0(file, header | {"shape": (len(texts), len(vector))})
                file.write(vector.tobytes())
            if not len(texts):
                write_array_header_1_0(file, header)

    def estimate(self, texts: Sequence[str], label: str, *, for_items: bool) -> list[Estimate]:
        """The calls that `store` would make: none with a local encoder."""
        if isinstance(self._encoder, LocalEncoder):
            return []
        with self._cache() as stored:
            return [self._encoder.estimate(texts, _step_name(label), stored, for_items)]

    def pinned(self) -> dict[str, str]:
        """The `model` and `revision` that the cached vectors came from, as settings."""
        if not isinstance(self._encoder, LocalEncoder):
            return {"model": self.model}
        with self._cache() as stored:
            commit = self._encoder.commit(stored)
        return {"model": self.model} | ({"revision": commit} if commit else {})

    def _cache(self) -> Cache:
        return Cache(self._cache_file, _is_unit_vector)

    def _store(self, texts: Sequence[str], label: str, stored: Cache, for_items: bool) -> None:
        self._require_readable(stored, for_items)
        self._encoder.store(texts, _step_name(label), stored, for_items)
        # A server shows what it cannot read only in its vectors.
        self._require_readable(stored, for_items)

    def _vectors(self, texts: Sequence[str], label: str, for_items: bool) -> Iterator[np.ndarray]:
        width = None
        with self._cache() as stored:
            self._require_readable(stored, for_items)
            for text in texts:
                vector = self._encoder.load(text, stored, for_items)
                if vector is None:
                    self._store(texts, label, stored, for_items)
                    vector = self._encoder.load(text, stored, for_items)
                if vector is None:
                    raise stored.lost_entry()
                width = width or len(vector)
                if len(vector) != width:
                    raise InputError(
                        f"{self._cache_file} has vectors {width} and {len(vector)} wide from one "
                        "encoder.model. Give the new model a name of its own."
                    )
                yield vector

    def _require_readable(self, stored: Cache, for_items: bool) -> None:
        if self._non_latin is None:
            return
        lost = self._encoder.unreadable(self._non_latin.sample, stored, for_items)
        if self._non_latin.matter(lost):
            cure = "Set encoder.model to a model that knows the script."
            if self._settings.provider == "local" and self.model != MULTILINGUAL_MODEL:
                cure += f" Without that setting, {MULTILINGUAL_MODEL} is used."
            raise InputError(
                f"The encoder '{self.model}' cannot read words such as '{_example(lost)}', so "
                f"different texts would get the same vector. {cure}"
            )


def _step_name(label: str) -> str:
    return f"Encoding {label}"


def _example(texts: Sequence[str]) -> str:
    return non_latin_words(texts[0])[0][:20]


def _is_unit_vector(value: bytes) -> bool:
    if len(value) % 4:
        return False
    # Damaged bytes can be any float at all.
    with np.errstate(all="ignore"):
        return bool(abs(np.linalg.norm(np.frombuffer(value, "<f4").astype(float)) - 1) < 1e-6)
