"""Bounds and estimates of a text's tokens, with no tokenizer, since each model has its own."""

import re
from math import ceil

# benchmarks/llm_cost.py checks this figure against a tokenizer.
BYTES_A_TOKEN = 3.7
# No model has a shorter context. A server that reports fewer tokens is not counting the prompt.
SHORTEST_CONTEXT = 128
# Tokenizers cut at least here: between words, digit triples and runs of punctuation. Chinese,
# Japanese and Korean have no spaces to cut at, and under two characters to a token.
_UNMERGED = re.compile(
    r"[\u3040-\u9fff\uac00-\ud7af]{1,2}|[^\w\n]?[^\W\d_\u3040-\u9fff\uac00-\ud7af]+|\d{1,3}"
    r"| ?[^\w\s]+"
)
_SHORT_TOKENS = re.compile(r" ?[A-Za-z]{1,4}|[^\x80-\U0010ffff]")


def most_tokens(text: str) -> int:
    """No token is shorter than a byte."""
    return len(text.encode())


def likely_tokens(text: str) -> int:
    """What estimates of cost assume."""
    return ceil(most_tokens(text) / BYTES_A_TOKEN)


def generous_tokens(text: str) -> int:
    """A count that common tokenizers stay under, for fitting a prompt into a context."""
    other_bytes = most_tokens(text) - len(text.encode("ascii", "ignore"))
    return len(_SHORT_TOKENS.findall(text)) + ceil(0.6 * other_bytes)


def counts_if_cut(texts: list[str]) -> tuple[int, int]:
    """The range of token counts, its end excluded, that show a server to have cut `texts` short."""
    sparse = [most_tokens(text) // 5 for text in texts]
    unmerged = (int(0.9 * len(_UNMERGED.findall(text))) for text in texts)
    return sum(min(count, SHORTEST_CONTEXT) for count in sparse), sum(map(min, sparse, unmerged))
