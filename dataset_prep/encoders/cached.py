"""Vectors for texts, each distinct text encoded once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from dataset_prep.cache import Cache
from dataset_prep.encoders.local import LocalEncoder
from dataset_prep.encoders.settings import EncoderSettings
from dataset_prep.storage import fingerprint

TEXTS_A_COMMIT = 512


class TextVectors:
    def __init__(self, settings: EncoderSettings, cache_path: Path, show_progress: bool) -> None:
        self._encoder = LocalEncoder(settings)
        self._cache_file = cache_path / "vectors.sqlite"
        self._show_progress = show_progress
        self.identity = self._encoder.identity

    def encode(self, texts: Sequence[str], label: str) -> np.ndarray:
        """[texts, width], for distinct `texts`."""
        keys = {text: fingerprint(self.identity, text) for text in texts}
        with Cache(self._cache_file) as cache:
            # Texts of like length share a batch, which saves padding.
            missing = sorted((text for text in texts if keys[text] not in cache), key=len)
            hide = not (missing and self._show_progress)
            with tqdm(
                total=len(missing),
                desc=f"Encoding {label}",
                unit="text",
                disable=hide or None,
                leave=False,
            ) as bar:
                for start in range(0, len(missing), TEXTS_A_COMMIT):
                    block = missing[start : start + TEXTS_A_COMMIT]
                    vectors = self._encoder.encode(block).astype("<f4")
                    cache.put({keys[t]: v.tobytes() for t, v in zip(block, vectors, strict=True)})
                    bar.update(len(block))
            return np.stack([np.frombuffer(cache[keys[text]], "<f4") for text in texts])
