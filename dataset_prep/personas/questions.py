"""What the LLM is asked (Eq. 9, 17 and 18). No user id or item id is in it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dataset_prep.config.persona import PersonaSettings
from dataset_prep.errors import InputError
from dataset_prep.llm.chat import Question, fits
from dataset_prep.llm.request import compact_json
from dataset_prep.personas.database import CRITERIA, UserLevels
from dataset_prep.personas.evidence import SINGLE, Evidence
from dataset_prep.personas.levels import LEVEL_NAMES

# Part of the key of prepared personas: raise it when the data in a question changes.
REVISION = 1
PROMPTS = Path(__file__).with_name("prompts")
DESCRIPTION = "description"
SAMPLED_ITEMS = 50
# In characters. Past these, a listing is mostly keywords that would only be paid for.
LONGEST = {"title": 120, "description": 300}
ABRIDGED_DESCRIPTION = 100

_HISTORY_COLUMNS = {
    "title": "title",
    "category": "category",
    "quality": "average_rating",
    "popularity": "rating_count",
    "rating": "user_rating",
}


class Questions:
    def __init__(self, settings: PersonaSettings) -> None:
        self._settings = settings
        self.prompts = {
            "persona": _read_prompt(settings.prompt, settings.style, "prompt"),
            DESCRIPTION: _read_prompt(
                settings.description_prompt, DESCRIPTION, "description_prompt"
            ),
        }

    def about_domain(self, domain: Evidence) -> Question:
        """The question for the domain's description, abridged if the context is too short."""
        settings = self._settings

        def asked(columns: list[str], rows: list[tuple[Any, ...]]) -> Question:
            data = {"domain": domain.name, "items": {"columns": columns, "rows": rows}}
            return self._ask(DESCRIPTION, data, [DESCRIPTION], settings.description_temperature)

        sample = _sample_items(domain.items)[["title", "category", "description"]]
        whole = asked(*_table(sample))
        if fits(whole.instructions, whole.data, settings):
            return whole
        for table in _ever_shorter(sample):
            abridged = asked(*table).data
            if fits(whole.instructions, abridged, settings):
                break
        # If not even one item fits, the server's count of tokens has the last word.
        return replace(whole, abridged=abridged)

    def about_users(self, domain: Evidence, description: str) -> dict[str, Question]:
        """A question for each user who has evidence for some persona."""
        settings = self._settings
        is_raw = settings.style == "single_raw"
        history = domain.latest_rows(settings.history)
        shown = history[list(_HISTORY_COLUMNS)].rename(columns=_HISTORY_COLUMNS)
        price = {"price": history.price, "price_level": history.price_bin.map(LEVEL_NAMES)}
        del price["price_level" if is_raw else "price"]
        columns, rows = _table(shown.assign(**price))
        rows_by_user = defaultdict(list)
        for user, row in zip(history.user_id.tolist(), rows, strict=True):
            rows_by_user[user].append(row)

        questions = {}
        for user, levels in domain.database.items():
            if not (levels or is_raw):
                continue
            # What all users share comes first, where a server can reuse its work on it.
            data: dict[str, Any] = {"domain": domain.name}
            if not is_raw:
                data |= {"domain_description": description, "levels": _by_level(levels)}
            data["history"] = {"columns": columns, "rows": rows_by_user[user]}
            known = [name for name in CRITERIA if name in levels]
            fields = known if settings.style == "multi" else [SINGLE]
            questions[user] = self._ask("persona", data, fields, settings.temperature)
        return questions

    def _ask(
        self, prompt: str, data: dict[str, Any], fields: list[str], temperature: float | None
    ) -> Question:
        message = compact_json(data | {"write": fields})
        return Question(self.prompts[prompt], message, tuple(fields), temperature)


def _read_prompt(replacement: Path | None, shipped: str, setting: str) -> str:
    path = replacement or PROMPTS / f"{shipped}.txt"
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError):
        text = ""
    if not text:
        raise InputError(
            f"{path} is missing, empty or not UTF-8 text. Correct persona.{setting}; "
            f"{PROMPTS / shipped}.txt is one to start from."
        )
    return text


def _sample_items(items: pd.DataFrame) -> pd.DataFrame:
    """The most frequent items, then the best rated of the rest. Frequency breaks ties."""
    by_count = items.sort_index().sort_values("train_count", ascending=False, kind="stable")
    rest = by_count[SAMPLED_ITEMS:].sort_values("quality", ascending=False, kind="stable")
    return pd.concat([by_count[:SAMPLED_ITEMS], rest[:SAMPLED_ITEMS]])


def _ever_shorter(sample: pd.DataFrame) -> Iterator[tuple[list[str], list[tuple[Any, ...]]]]:
    """Descriptions go first. Then the items thin out evenly, the frequent and the best rated."""
    yield _table(sample.assign(description=_cells(sample.description, ABRIDGED_DESCRIPTION)))
    columns, rows = _table(sample.drop(columns="description"))
    for count in range(len(rows), 0, -1):
        yield columns, [rows[place * len(rows) // count] for place in range(count)]


def _by_level(levels: UserLevels) -> dict[str, Any]:
    """Each criterion's categories under their level, which names a level once."""

    def grouped(level_by_category: dict[str, str]) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for category, level in level_by_category.items():
            groups[level].append(category)
        return {level: groups[level] for level in LEVEL_NAMES.values() if level in groups}

    return {
        name: entry if isinstance(entry, str) else grouped(entry) for name, entry in levels.items()
    }


def _table(frame: pd.DataFrame) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Names and rows of the columns that hold anything. Keys on every row would be paid for."""
    frame = frame.dropna(axis="columns", how="all")
    columns = [_cells(frame[name].tolist(), LONGEST.get(name)) for name in frame]
    return list(frame), list(zip(*columns, strict=True)) or [()] * len(frame)


def _cells(values: Iterable[Any], longest: int | None) -> list[Any]:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return " ".join(value.split())[:longest]
        if pd.isna(value):
            return None
        return int(value) if float(value).is_integer() else round(value, 2)

    return [cell(value) for value in values]
