"""Where one domain's data lies, and how it is spelled."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ValidationInfo, field_validator, model_validator

from dataset_prep.config.section import Section, UserPath
from dataset_prep.errors import suggest

INTERACTION_COLUMNS = {
    "user_id": "string",
    "item_id": "string",
    "timestamp": "float",
    "rating": "float",
}
ITEM_COLUMNS = {
    "item_id": "string",
    "title": "string",
    "category": "string",
    "brand": "string",
    "price": "float",
    "description": "string",
    "average_rating": "float",
    "rating_number": "float",
    "available_from": "float",
    "available_until": "float",
}
TIME_COLUMNS = ("timestamp", "available_from", "available_until")
# The settings that go with each way of naming a domain's rows.
_SOURCES = {
    "interactions": (
        *("valid_interactions", "test_interactions", "items", "columns", "item_columns", "where"),
        *("encoding", "delimiter", "quoted", "decimal", "date_format"),
    ),
    "amazon": ("amazon_release", "amazon_metadata", "subcategories"),
    "movielens_genres": (),
}

Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str | int) else v)]


class DomainSettings(Section):
    dataset: str

    interactions: UserPath | None = None
    valid_interactions: UserPath | None = None
    test_interactions: UserPath | None = None
    items: UserPath | None = None
    columns: dict[str, str] = {}
    item_columns: dict[str, str] = {}
    where: dict[str, Names] = {}
    encoding: str = "utf-8"
    delimiter: str | None = None
    quoted: bool = True
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None

    amazon: str | None = None
    amazon_release: Annotated[Literal["2023", "2018", "2014"], BeforeValidator(str)] = "2023"
    amazon_metadata: bool = True
    subcategories: Names = []

    movielens_genres: list[str] = []

    @property
    def is_presplit(self) -> bool:
        return self.test_interactions is not None

    @model_validator(mode="before")
    @classmethod
    def _named_after_category(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("amazon") and not values.get("dataset"):
            return values | {"dataset": values["amazon"]}
        return values

    @field_validator("dataset", "amazon")
    @classmethod
    def _names_a_file(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[^\W_][\w .&+-]{0,99}", name):
            raise ValueError("it names a file or folder, so use letters, digits, '-' and '_'")
        return name

    @field_validator("columns", "item_columns")
    @classmethod
    def _known_columns(cls, mapping: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        known = INTERACTION_COLUMNS if info.field_name == "columns" else ITEM_COLUMNS
        for name in sorted(mapping.keys() - known.keys()):
            hint = " It belongs in item_columns." if name in ITEM_COLUMNS else suggest(name, known)
            raise ValueError(
                f"'{name}' is not one of {', '.join(known)}.{hint} Write that name first and "
                "the file's second, as in {item_id: SKU}"
            )
        return mapping

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"'{name}' is unknown. Try utf-8, utf-16 or cp1252") from None
        return name

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, text: str | None) -> str | None:
        text = "\t" if text in ("tab", r"\t") else text
        if text is not None and (len(text) != 1 or text in '"\r\n'):
            raise ValueError("give the one character that stands between fields, or tab")
        return text

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        given = self.model_dump(exclude_defaults=True)
        if sum(bool(given.get(source)) for source in _SOURCES) != 1:
            raise ValueError(
                "give one of interactions (a table), amazon (a category) and movielens_genres"
            )
        for source, companions in _SOURCES.items():
            stray = [name for name in companions if name in given and source not in given]
            if stray:
                raise ValueError(f"{stray[0]} goes with {source}, so remove it here")
        if bool(self.valid_interactions) != bool(self.test_interactions):
            raise ValueError("give both valid_interactions and test_interactions, or neither")
        if self.subcategories and not self.amazon_metadata:
            raise ValueError("subcategories come from the metadata, so leave amazon_metadata on")
        return self
