"""A sentence-transformers model on this machine."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from dataset_prep.config.encoder import EncoderSettings
from dataset_prep.encoders.loading import cached_commit, folder_stamp, load_model
from dataset_prep.encoders.pieces import pool, split_text
from dataset_prep.encoders.scripts import non_latin_words
from dataset_prep.encoders.text_model import TextModel
from dataset_prep.errors import InputError
from dataset_prep.store.cache import Cache
from dataset_prep.store.files import fingerprint

TEXTS_A_COMMIT = 512
# A text is unreadable with this share of unknown tokens in its non-Latin words.
MOST_UNKNOWN = 0.25
# Devices and int8 move a vector less than this, and other weights move it more.
SAME_VECTOR = 0.995


class LocalEncoder:
    """The model is loaded at the first text that the cache lacks."""

    def __init__(self, settings: EncoderSettings, show_progress: bool) -> None:
        self._settings = settings
        self._show_progress = show_progress
        self._prefix = settings.text_prefix
        self._loaded: TextModel | None = None
        folder = Path(settings.model).expanduser()
        self._folder = folder if settings.model != "auto" and folder.is_dir() else None
        self.identity: dict[str, Any] = {"provider": "local", "model": settings.model}
        if self._folder:
            self.identity["files"] = folder_stamp(folder)
        # Only when set, so that the keys of earlier caches still hold.
        optional = {"revision": settings.revision, "prefix": self._prefix, "exact": settings.exact}
        self.identity |= {name: value for name, value in optional.items() if value}

    def store(self, texts: Sequence[str], label: str, cache: Cache, for_items: bool) -> None:
        """Encode those of `texts` that the cache lacks."""
        # Texts of like length share a batch, which saves padding.
        missing = sorted({text for text in texts if self._key(text) not in cache}, key=_by_length)
        if not missing:
            return
        model = self._model(cache, texts)
        hide = not self._show_progress or None
        with tqdm(total=len(missing), desc=label, unit="text", disable=hide, leave=False) as bar:
            for start in range(0, len(missing), TEXTS_A_COMMIT):
                block = missing[start : start + TEXTS_A_COMMIT]
                vectors = (vector.tobytes() for vector in self._encode(model, block))
                cache.put(dict(zip(map(self._key, block), vectors, strict=True)))
                bar.update(len(block))

    def load(self, text: str, cache: Cache, for_items: bool) -> np.ndarray | None:
        """The stored vector of `text`, if there is one."""
        value = cache.get(self._key(text))
        return None if value is None else np.frombuffer(value, "<f4")

    def unreadable(self, texts: Sequence[str], cache: Cache, for_items: bool) -> list[str]:
        """Those of `texts` whose non-Latin words the tokenizer reads largely as unknown."""
        # Stored, so that a run whose vectors are all cached need not load the model.
        key = fingerprint("unreadable", self.identity, texts)
        if key not in cache:
            model = self._model(cache, texts)
            lost = [text for text in texts if _unknown_share(model, text) > MOST_UNKNOWN]
            cache.put({key: json.dumps(lost).encode()})
        return json.loads(cache[key])

    def commit(self, cache: Cache) -> str | None:
        """The commit on the hub that the vectors in `cache` came from, if that is recorded."""
        recorded = cache.get(fingerprint("commit", self.identity))
        return recorded.decode() if recorded else None

    def _key(self, text: str) -> str:
        return fingerprint(self.identity, text)

    def _model(self, cache: Cache, texts: Sequence[str]) -> TextModel:
        """A branch moves, so a cache keeps to the commit that its first vectors came from."""
        settings = self._settings
        if self._loaded is None and self._folder:
            self._loaded = load_model(str(self._folder), None, settings)
        if self._loaded is None:
            recorded = self.commit(cache)
            revision = recorded or settings.revision
            model = load_model(settings.model, revision, settings)
            if not recorded and (commit := cached_commit(settings.model, revision)):
                self._require_same_weights(model, commit, cache, texts)
                cache.put({fingerprint("commit", self.identity): commit.encode()})
            self._loaded = model
        return self._loaded

    def _require_same_weights(
        self, model: TextModel, commit: str, cache: Cache, texts: Sequence[str]
    ) -> None:
        """Release 0.2.0 recorded no commit, so a few of its vectors are made again."""
        stored = list(islice((text for text in texts if self._key(text) in cache), 3))
        vectors = zip(stored, self._encode(model, stored), strict=True)
        is_same = [
            len(old := np.frombuffer(cache[self._key(text)], "<f4")) == len(new)
            and old @ new >= SAME_VECTOR
            for text, new in vectors
        ]
        if stored and not any(is_same):
            raise InputError(
                f"The cached vectors of '{self._settings.model}' come from another revision than "
                f"this machine has. Set encoder.revision to {commit} to encode all texts anew."
            )

    def _encode(self, model: TextModel, texts: Sequence[str]) -> Iterator[np.ndarray]:
        def count_tokens(text: str) -> int:
            return len(model.tokenize(self._prefix + text))

        limit = model.max_tokens
        # A text has fewer tokens than twice its bytes, so most need no counting.
        split = [
            list(split_text(text, count_tokens, limit))
            if 2 * len((self._prefix + text).encode()) > limit
            else [(text, 1)]
            for text in texts
        ]
        flat = [self._prefix + piece for pieces in split for piece, _ in pieces]
        vectors = iter(model.encode(flat) if flat else ())
        for pieces in split:
            yield pool([next(vectors) for _ in pieces], [length for _, length in pieces])


def _by_length(text: str) -> tuple[int, str]:
    return len(text), text


def _unknown_share(model: TextModel, text: str) -> float:
    if model.unknown_token is None:
        return 0.0
    tokens = model.tokenize(" ".join(non_latin_words(text)), special_tokens=False)
    return tokens.count(model.unknown_token) / max(len(tokens), 1)
