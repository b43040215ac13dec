"""What the local encoder needs of a model, and sentence-transformers' models in that shape."""

from collections.abc import Sequence
from math import inf
from typing import Any, Protocol

import numpy as np


class TextModel(Protocol):
    """A loaded model, which reads the first `max_tokens` of a text."""

    max_tokens: float
    unknown_token: int | None

    def tokenize(self, text: str, *, special_tokens: bool = True) -> list[int]:
        """The ids of all the text's tokens."""

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors [texts, width]."""


class TorchModel:
    """A `SentenceTransformer`, of any architecture and on any device, as a `TextModel`."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.max_tokens: float = model.max_seq_length or inf
        self.unknown_token: int | None = getattr(model.tokenizer, "unk_token_id", None)

    def tokenize(self, text: str, *, special_tokens: bool = True) -> list[int]:
        found = self._model.tokenizer(text, add_special_tokens=special_tokens, verbose=False)
        return found["input_ids"]

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        return self._model.encode(texts, normalize_embeddings=True, show_progress_bar=False)
