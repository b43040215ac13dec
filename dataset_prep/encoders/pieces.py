"""A text past an encoder's length limit is encoded in pieces, so that its end counts too."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np


def split_text(text: str, measure: Callable[[str], int], limit: float) -> Iterator[tuple[str, int]]:
    """Pieces with their lengths. Halves `text` between sentences, or else words, where it can."""
    length = measure(text)
    if length <= limit or len(text) < 2:
        yield text, length
        return
    middle = len(text) // 2
    breaks = [found.end() for found in re.finditer(r"[.!?]\s+(?=\S)", text)] or [
        found.end() for found in re.finditer(r"\s+(?=\S)", text)
    ]
    cut = min(breaks, key=lambda position: abs(position - middle), default=middle)
    yield from split_text(text[:cut], measure, limit)
    yield from split_text(text[cut:], measure, limit)


def pool(vectors: Sequence[np.ndarray], lengths: Sequence[int]) -> np.ndarray:
    """The unit vector of a text, from its pieces' unit vectors weighted by length."""
    pooled = np.maximum(lengths, 1) @ np.stack(vectors)
    return (pooled / np.linalg.norm(pooled)).astype("<f4")
