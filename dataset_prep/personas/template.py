"""The default writer: fixed sentences filled from the persona database. It is not an LLM."""

import pandas as pd

from dataset_prep.personas.database import CATEGORY_CRITERIA, UserLevels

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


def write_personas(levels: UserLevels) -> dict[str, str | None]:
    """A text for each criterion, or None where the user's entry holds no evidence."""
    personas = {name: _verbalise(name, levels.get(name, {})) for name in CATEGORY_CRITERIA}
    return personas | {"diversity": _DIVERSITY.get(levels.get("diversity", ""))}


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
