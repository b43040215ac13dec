"""Finding the texts in scripts other than Latin, which an English encoder cannot read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

# A stray title in a large catalogue changes nothing.
LEAST_SHARE = 0.01
SAMPLED_TEXTS = 200
# With the forms that tokenizers fold into Latin: ligatures, full-width and mathematical letters.
_LATIN = (
    r"\x00-\u036f\u1d00-\u1eff\u2070-\u218f\u2460-\u24ff\u2776-\u2793\u2c60-\u2c7f"
    r"\ufb00-\ufb06\uff00-\uff5e\U0001d400-\U0001d7ff"
)
_GREEK = r"\u0370-\u03ff"
# One Greek letter alone is a symbol, as in 5 μm.
_WORD = re.compile(rf"[^\W\d{_LATIN}]{{2,}}|[^\W\d{_LATIN}{_GREEK}]")


def non_latin_words(text: str) -> list[str]:
    """The runs of letters in `text` that are not Latin."""
    return [] if text.isascii() else _WORD.findall(text)


@dataclass(frozen=True)
class NonLatin:
    """The texts that have such words: their `share` of all texts, and an even `sample`."""

    share: float
    sample: list[str]

    @classmethod
    def among(cls, groups: Sequence[Sequence[str]]) -> Self | None:
        """Those of the group that has the largest share, or None if that is too small to matter.

        Args:
            groups: Texts by kind or by domain, so that a large group cannot hide a small one.
        """
        share, texts = 0.0, list[str]()
        for group in filter(len, groups):
            found = [text for text in group if not text.isascii() and _WORD.search(text)]
            if len(found) > share * len(group):
                share, texts = len(found) / len(group), sorted(set(found))
        if share < LEAST_SHARE:
            return None
        return cls(share, texts[:: -(-len(texts) // SAMPLED_TEXTS)])

    def matter(self, lost: Sequence[str]) -> bool:
        """Whether `lost`, the sampled texts that an encoder cannot read, are more than strays."""
        part = len(lost) / len(self.sample)
        # Even a multilingual vocabulary lacks some rare characters.
        return part >= 0.1 and part * self.share >= LEAST_SHARE
