"""Embeddings from OpenAI or a compatible server."""

from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dataset_prep.config.encoder import EncoderSettings
from dataset_prep.encoders.pieces import pool, split_text
from dataset_prep.errors import InputError
from dataset_prep.llm.budget import spending
from dataset_prep.llm.fetch import Estimate, Step, estimate, fetch
from dataset_prep.llm.request import BadReply, Endpoint, Order, Request
from dataset_prep.llm.service import Service
from dataset_prep.llm.tokens import counts_if_cut, likely_tokens, most_tokens
from dataset_prep.store.cache import Cache
from dataset_prep.store.files import fingerprint

TOKENS_A_REQUEST = 300_000
# The service rejects an empty input.
BLANK = "-"


class RemoteEncoder:
    """Its methods are those of `LocalEncoder`, and `estimate`."""

    def __init__(
        self, settings: EncoderSettings, cache_path: Path, show_progress: bool, budget: float
    ) -> None:
        self._settings = settings
        self._cache_path = cache_path
        self._show_progress = show_progress
        self._budget = budget
        self._service = Service(settings, "encoder")
        self.identity: dict[str, Any] = {
            **settings.model_dump(include={"provider", "model", "max_text_bytes"}),
            "url": settings.url,
            "widths": [settings.width(for_items=False), settings.width(for_items=True)],
            **({"prefix": settings.text_prefix} if settings.text_prefix else {}),
        }

    def store(self, texts: Sequence[str], label: str, cache: Cache, for_items: bool) -> None:
        step = self._step(texts, label, for_items)
        with spending(self._budget) as budget:
            budget.require(estimate(step, cache, self._cache_path).usage)
            cause = fetch(step, cache, self._cache_path, budget, self._show_progress)
        if cause:
            raise InputError(
                f"{cause} Still without vectors: {len(step.missing(cache)):,} of "
                f"{len(step.keys):,} texts. The others are stored, and a rerun asks only for these."
            )

    def load(self, text: str, cache: Cache, for_items: bool) -> np.ndarray | None:
        vectors, lengths = [], []
        for piece, length in self._pieces(text):
            if (value := cache.get(self._key(piece, for_items))) is None:
                return None
            vectors.append(np.frombuffer(value, "<f4"))
            lengths.append(length)
        return pool(vectors, lengths)

    def unreadable(self, texts: Sequence[str], cache: Cache, for_items: bool) -> list[str]:
        """Those of `texts` whose stored vector is also that of a text with other letters."""
        alike: dict[tuple[bytes, float], dict[str, str]] = defaultdict(dict)
        for text in texts:
            if (vector := self.load(text, cache, for_items)) is not None:
                letters = "".join(filter(str.isalpha, text.casefold()))
                # Batches of other sizes move the last digits.
                alike[(vector > 0).tobytes(), round(float(vector.max()), 4)][letters] = text
        return [text for group in alike.values() if len(group) > 1 for text in group.values()]

    def estimate(self, texts: Sequence[str], label: str, cache: Cache, for_items: bool) -> Estimate:
        return estimate(self._step(texts, label, for_items), cache, self._cache_path)

    def _pieces(self, text: str) -> list[tuple[str, int]]:
        prefix = self._settings.text_prefix
        limit = self._settings.max_text_bytes - most_tokens(prefix)
        pieces = [
            piece for piece in split_text(text.strip(), most_tokens, limit) if piece[0].strip()
        ]
        return [(prefix + piece, length) for piece, length in pieces or [(BLANK, 1)]]

    def _key(self, piece: str, for_items: bool) -> str:
        width = self._settings.width(for_items=for_items)
        return fingerprint(self._service.url, self._settings.model, width, piece)

    def _step(self, texts: Sequence[str], label: str, for_items: bool) -> Step:
        pieces = {
            self._key(piece, for_items): piece for text in texts for piece, _ in self._pieces(text)
        }

        def requests(keys: list[str]) -> Iterator[Request]:
            for group in self._groups({key: pieces[key] for key in keys}):
                yield self._request(group, for_items)

        return Step(label, self._service, EMBEDDINGS, list(pieces), requests, self._settings.batch)

    def _groups(self, pieces: dict[str, str]) -> Iterator[dict[str, str]]:
        group: dict[str, str] = {}
        tokens = 0
        for key, piece in pieces.items():
            tokens += most_tokens(piece)
            if len(group) == self._settings.texts_a_request or tokens > TOKENS_A_REQUEST:
                yield group
                group, tokens = {}, most_tokens(piece)
            group[key] = piece
        if group:
            yield group

    def _request(self, pieces: dict[str, str], for_items: bool) -> Request:
        width, texts = self._settings.width(for_items=for_items), list(pieces.values())
        body: dict[str, Any] = {"model": self._settings.model, "input": texts}
        body |= {"encoding_format": "base64"} | ({"dimensions": width} if width else {})
        likely, most = sum(map(likely_tokens, texts)), sum(map(most_tokens, texts))
        cut = [] if self._settings.is_hosted else [counts_if_cut(texts)]
        return Request(body, Order(list(pieces), width, (likely, 0), (most, 0), cut))


def _read(reply: Any, order: Order) -> list[bytes]:
    try:
        entries = sorted(reply["data"], key=lambda entry: entry["index"])
        vectors = np.stack([_decode(entry["embedding"]) for entry in entries])
    except (LookupError, TypeError, ValueError):
        raise BadReply("The reply held no embeddings; check encoder.base_url.") from None
    if [entry["index"] for entry in entries] != list(range(len(order.keys))) or vectors.ndim != 2:
        raise BadReply("The reply did not hold one vector for each text; check encoder.model.")
    if order.expects not in (None, vectors.shape[1]):
        raise InputError(
            f"The server gave vectors {vectors.shape[1]} wide, not the {order.expects} asked for. "
            "Set encoder.dimensions and encoder.item_dimensions to null to take its own width."
        )
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not (np.isfinite(norms) & (norms > 0)).all():
        raise BadReply("The reply held a zero or non-finite vector; check encoder.model.")
    return [vector.tobytes() for vector in (vectors / norms).astype("<f4")]


def _decode(embedding: Any) -> np.ndarray:
    # Some servers send numbers, whichever encoding was asked for.
    if isinstance(embedding, str):
        return np.frombuffer(b64decode(embedding), "<f4")
    return np.array(embedding, "<f4")


EMBEDDINGS = Endpoint(
    "/v1/embeddings",
    "embeddings",
    _read,
    "Lower encoder.max_text_bytes to about twice the tokens of the model's context.",
)
