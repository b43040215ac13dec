"""A BERT encoder on ONNX Runtime: its batches, its threads, and its choice of precision."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import numpy as np

from dataset_prep.encoders.bert.folder import BertFolder
from dataset_prep.encoders.bert.graph import Session
from dataset_prep.encoders.bert.int8 import Int8Network
from dataset_prep.encoders.bert.network import Network

log = logging.getLogger("multitap")

TOKENS_A_BATCH = 512
# The mean cosine with float32 that a model must keep in int8.
LEAST_FIDELITY = 0.995
# Fixed texts, so that a text's vector never depends on the user's other texts.
_CALIBRATION = (
    "Stainless Steel Water Bottle, 32 oz (Pack of 2)",
    "The Long Goodbye (1973)",
    "Hunts for cheap bargains in Garden Tools; Board Games. Seldom leaves a narrow focus.",
    "wireless headphones",
    "Crème hydratante pour le visage 50 ml",
    "儿童木制拼图玩具",
)
_CHECK = (
    "RED SPOTTED TEA TOWEL",
    "Organic Dark Roast Coffee Beans - Whole, 2 lb Bag",
    "This reader prefers well-reviewed crime novels, and rarely pays the full price.",
    "Laufschuhe für Damen, Größe 39",
)


class OnnxBert:
    """The `TextModel` in `folder`. Unless it is `exact`, it is in int8 where that is faithful."""

    def __init__(self, folder: Path, *, exact: bool, threads: int) -> None:
        model = BertFolder.read(folder)
        self.max_tokens: float = model.max_tokens
        self.unknown_token = model.unknown_token
        self._tokenizer, self._pooling, self._threads = model.tokenizer, model.pooling, threads
        words, positions, types = (
            model.weights[f"embeddings.{kind}_embeddings.weight"]
            for kind in ("word", "position", "token_type")
        )
        self._words, self._positions = words, positions + types[0]
        network = Network(model)
        tapped = [] if exact else list(dict.fromkeys(network.dense_inputs.values()))
        self._session = network.graph.session([network.output, *tapped])
        if exact:
            return
        runs = [self._session(self._embed([ids]))[1:] for ids in self._token_ids(_CALIBRATION)]
        found = dict(zip(tapped, map(np.vstack, zip(*runs, strict=True)), strict=True))
        samples = {layer: found[rows] for layer, rows in network.dense_inputs.items()}
        quantised = Int8Network(model, samples)
        self._adopt_if_faithful(quantised.graph.session([quantised.output]))

    def tokenize(self, text: str, *, special_tokens: bool = True) -> list[int]:
        return self._tokenizer.encode_batch_fast([text], add_special_tokens=special_tokens)[0].ids

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        ids = self._token_ids(texts)
        vectors = np.empty((len(texts), self._words.shape[1]), "f4")

        def fill(rows: list[int]) -> None:
            states = self._session(self._embed([ids[row] for row in rows]))[0]
            vectors[rows] = states[:, 0] if self._pooling == "cls" else states.mean(1)

        # A batch for each thread is faster than threads that share each operator.
        with ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(fill, _batches([len(tokens) for tokens in ids])))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def _adopt_if_faithful(self, int8: Session) -> None:
        float32, expected = self._session, self.encode(_CHECK)
        self._session = int8
        fidelity = (self.encode(_CHECK) * expected).sum(1).mean()
        if not fidelity >= LEAST_FIDELITY:
            log.info("The encoder runs in float32, since int8 keeps a cosine of %.3f.", fidelity)
            self._session = float32

    def _token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        last = int(self.max_tokens) - 1
        whole = (found.ids for found in self._tokenizer.encode_batch_fast(list(texts)))
        # Past the limit, the closing special token stays.
        return [[*ids[:-1][:last], ids[-1]] for ids in whole]

    def _embed(self, ids: list[list[int]]) -> np.ndarray:
        return self._words[np.array(ids)] + self._positions[: len(ids[0])]


def _batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Rows of one length, longest first. Padding would cost time, and would reorder a text's sums,
    whose last bits int8's rounding magnifies."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    for length, group in groupby(order, lengths.__getitem__):
        rows, size = list(group), max(TOKENS_A_BATCH // length, 1)
        for start in range(0, len(rows), size):
            yield rows[start : start + size]
