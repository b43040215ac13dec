"""A sentence-transformers model on this machine."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dataset_prep.encoders.settings import EncoderSettings
from dataset_prep.errors import InputError
from dataset_prep.storage import file_stamp, fingerprint


class LocalEncoder:
    def __init__(self, settings: EncoderSettings) -> None:
        self._settings = settings
        folder = Path(settings.model).expanduser()
        self._location = str(folder) if folder.is_dir() else settings.model
        self.identity = {"provider": "local", "model": settings.model}
        if folder.is_dir():
            # A folder can be trained further under the same name.
            files = sorted(path for path in folder.rglob("*") if path.is_file())
            self.identity["files"] = fingerprint([file_stamp(path) for path in files])

    @cached_property
    def _model(self) -> Any:
        """Loaded at the first text that the cache lacks, since the import alone takes seconds."""
        from sentence_transformers import SentenceTransformer

        try:
            return SentenceTransformer(
                self._location, device=None if self._settings.use_gpu else "cpu"
            )
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"The encoder '{self._settings.model}' did not load ({cause}). Set encoder.model "
                "to a sentence-transformers model on the hub, or to a folder that holds one."
            ) from None

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors [texts, width]. A text past the model's length limit is encoded in pieces,
        and their vectors are averaged by length, so that its end counts as much as its start."""
        pieces = [
            (owner, piece, length)
            for owner, text in enumerate(texts)
            for piece, length in self._pieces(text)
        ]
        owners, piece_texts, lengths = zip(*pieces, strict=True)
        vectors = self._model.encode(
            list(piece_texts), normalize_embeddings=True, show_progress_bar=False
        )
        pooled = np.zeros((len(texts), vectors.shape[1]))
        np.add.at(pooled, list(owners), vectors * np.maximum(lengths, 1)[:, None])
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    def _pieces(self, text: str) -> Iterator[tuple[str, int]]:
        """Halve `text` until each piece fits, between sentences or else words where it can."""
        length = len(self._model.tokenizer(text, verbose=False)["input_ids"])
        if length <= (self._model.max_seq_length or length) or len(text) < 2:
            yield text, length
            return
        middle = len(text) // 2
        breaks = [found.end() for found in re.finditer(r"[.!?]\s+(?=\S)", text)] or [
            found.end() for found in re.finditer(r"\s+(?=\S)", text)
        ]
        cut = min(breaks, key=lambda position: abs(position - middle), default=middle)
        yield from self._pieces(text[:cut])
        yield from self._pieces(text[cut:])
