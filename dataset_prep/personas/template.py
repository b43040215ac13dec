"""The default writer: fixed sentences filled from the persona database. It is not an LLM."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from dataset_prep.config.persona import PersonaSettings
from dataset_prep.personas.database import CATEGORY_CRITERIA, UserLevels
from dataset_prep.personas.evidence import SINGLE, Evidence, Personas, Writing

# Part of the key of prepared personas: raise it when the wording changes.
REVISION = 1
# A long persona is encoded in pieces, and short sentences keep each level beside its categories.
CATEGORIES_A_SENTENCE = 6
CATEGORIES_IN_DESCRIPTION = 8

# The levels share few words, since an encoder hardly tells "high price" from "low price".
_SENTENCES = {
    "price": {
        "High": "Pays premium prices for expensive, upmarket items in {}.",
        "Middle": "Spends a moderate, mid-range amount on {}.",
        "Low": "Hunts for cheap bargains and budget deals in {}.",
    },
    "quality": {
        "High": "Insists on excellent, top-rated items in {}.",
        "Middle": "Is content with average, decent ratings in {}.",
        "Low": "Tolerates poor reviews and weak scores in {}.",
    },
    "popularity": {
        "High": "Follows the crowd to mainstream bestsellers in {}.",
        "Middle": "Picks moderately well-known items in {}.",
        "Low": "Seeks out obscure, niche finds in {}.",
    },
    "familiarity": {
        "High": "Is a devoted, frequent regular in {}.",
        "Middle": "Comes back now and then to {}.",
        "Low": "Is a newcomer who has barely tried {}.",
    },
}
_DIVERSITY = {
    "High": "Explores widely across many different categories.",
    "Middle": "Moves among an ordinary number of categories.",
    "Low": "Keeps to a narrow focus and seldom leaves it.",
}

_RAW_VALUES = {
    "price": "price {:.2f}",
    "quality": "rating {:.1f}",
    "popularity": "popularity {:.0f}",
    "rating": "own rating {:.1f}",
}


class TemplateWriter:
    def __init__(self, settings: PersonaSettings) -> None:
        self._settings = settings
        self.identity: dict[str, Any] = {
            "writer": "template",
            "revision": REVISION,
            **settings.model_dump(include={"style", "item_statistics"}),
        }
        if settings.style == "single_raw":
            self.identity["history"] = settings.history

    def write(self, domains: Sequence[Evidence]) -> list[Writing]:
        return [
            Writing(describe_domain(domain.name, domain.rows, domain.items), self._users(domain))
            for domain in domains
        ]

    def _users(self, domain: Evidence) -> dict[str, Personas]:
        if self._settings.style == "single_raw":
            texts = _summarise_raw(domain.latest_rows(self._settings.history))
            return {user: {SINGLE: texts[user]} for user in domain.database}
        write = write_personas if self._settings.style == "multi" else _write_single
        return {user: write(levels) for user, levels in domain.database.items()}


def write_personas(levels: UserLevels) -> Personas:
    """A text for each criterion, or None where the user's entry holds no evidence."""
    personas = {name: _verbalise(name, levels.get(name, {})) for name in CATEGORY_CRITERIA}
    return personas | {"diversity": _DIVERSITY.get(levels.get("diversity", ""))}


def _write_single(levels: UserLevels) -> Personas:
    """Single (Proc.): the same levels, in one text."""
    return {SINGLE: " ".join(filter(None, write_personas(levels).values())) or None}


def _summarise_raw(history: pd.DataFrame) -> dict[str, str]:
    """Single (Raw): each category's mean values, never ranked against other users. It names no
    title, so that it differs from the other templates in the levels alone."""
    groups = history.groupby(["user_id", history.category.fillna("no category")])
    means = groups[list(_RAW_VALUES)].mean()
    texts: dict[str, str] = {}
    for ((user, category), *values), count in zip(means.itertuples(), groups.size(), strict=True):
        pairs = zip(_RAW_VALUES.values(), values, strict=True)
        facts = "".join(f", {form.format(value)}" for form, value in pairs if pd.notna(value))
        texts[user] = f"{texts.get(user, '')} Chose {count} in {category}{facts}.".lstrip()
    return texts


def describe_domain(name: str, rows: pd.DataFrame, items: pd.DataFrame) -> str:
    counts = rows.item_id.map(items.category).value_counts().sort_index()
    leading = counts.sort_values(ascending=False, kind="stable").index[:CATEGORIES_IN_DESCRIPTION]
    return f"An item of the {name} domain, where people mostly choose {'; '.join(leading)}."


def _verbalise(criterion: str, level_by_category: dict[str, str]) -> str | None:
    sentences = []
    for level, sentence in _SENTENCES[criterion].items():
        categories = [name for name, found in level_by_category.items() if found == level]
        for start in range(0, len(categories), CATEGORIES_A_SENTENCE):
            sentences.append(
                sentence.format("; ".join(categories[start : start + CATEGORIES_A_SENTENCE]))
            )
    return " ".join(sentences) or None
