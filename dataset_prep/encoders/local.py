"""A sentence-transformers model on this machine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from tqdm.auto import tqdm

from dataset_prep.config.encoder import EncoderSettings
from dataset_prep.encoders.pieces import pool, split_text
from dataset_prep.errors import InputError
from dataset_prep.store.cache import Cache
from dataset_prep.store.files import file_stamp, fingerprint

TEXTS_A_COMMIT = 512


class LocalEncoder:
    def __init__(self, settings: EncoderSettings, show_progress: bool) -> None:
        self._settings = settings
        self._show_progress = show_progress
        folder = Path(settings.model).expanduser()
        self._location = str(folder) if folder.is_dir() else settings.model
        self.identity: dict[str, Any] = {"provider": "local", "model": settings.model}
        if folder.is_dir():
            # A folder can be trained further under the same name.
            files = sorted(path for path in folder.rglob("*") if path.is_file())
            self.identity["files"] = fingerprint([file_stamp(path) for path in files])

    def store(self, texts: Sequence[str], label: str, cache: Cache, for_items: bool) -> None:
        # Texts of like length share a batch, which saves padding.
        missing = sorted({text for text in texts if self._key(text) not in cache}, key=_by_length)
        hide = not (missing and self._show_progress)
        with tqdm(
            total=len(missing), desc=label, unit="text", disable=hide or None, leave=False
        ) as bar:
            for start in range(0, len(missing), TEXTS_A_COMMIT):
                block = missing[start : start + TEXTS_A_COMMIT]
                vectors = (vector.tobytes() for vector in self._encode(block))
                cache.put(dict(zip(map(self._key, block), vectors, strict=True)))
                bar.update(len(block))

    def load(self, text: str, cache: Cache, for_items: bool) -> np.ndarray:
        return np.frombuffer(cache[self._key(text)], "<f4")

    def _key(self, text: str) -> str:
        return fingerprint(self.identity, text)

    @cached_property
    def _model(self) -> Any:
        """Loaded at the first text that the cache lacks, since the import alone takes seconds."""
        from sentence_transformers import SentenceTransformer

        try:
            with _no_loading_bar():
                return SentenceTransformer(
                    self._location, device=None if self._settings.use_gpu else "cpu"
                )
        except (OSError, SafetensorError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"The encoder '{self._settings.model}' did not load ({cause}). Set encoder.model "
                "to a sentence-transformers model on the hub, or to a folder that holds one."
            ) from None

    def _encode(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        limit = self._model.max_seq_length or inf
        # A text has fewer tokens than twice its bytes, so most need no counting.
        split = [
            list(split_text(text, self._count_tokens, limit))
            if 2 * len(text.encode()) > limit
            else [(text, 1)]
            for text in texts
        ]
        flat = [piece for pieces in split for piece, _ in pieces]
        vectors = iter(self._model.encode(flat, normalize_embeddings=True, show_progress_bar=False))
        for pieces in split:
            yield pool([next(vectors) for _ in pieces], [length for _, length in pieces])

    def _count_tokens(self, text: str) -> int:
        return len(self._model.tokenizer(text, verbose=False)["input_ids"])


def _by_length(text: str) -> tuple[int, str]:
    return len(text), text


@contextmanager
def _no_loading_bar() -> Iterator[None]:
    """Hide transformers' own bar. Its `disable_progress_bar` would hide the hub's downloads too."""
    from transformers.utils.logging import set_tqdm_hook

    def hidden(factory: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return factory(*args, **options | {"disable": True})

    previous = set_tqdm_hook(hidden)
    try:
        yield
    finally:
        set_tqdm_hook(previous)
