"""Where one domain's data lies."""

import re
from typing import Self

from pydantic import field_validator, model_validator

from dataset_prep.section import Section, UserPath


class DomainSettings(Section):
    dataset: str
    interactions: UserPath | None = None
    items: UserPath | None = None
    movielens_genres: list[str] = []

    @field_validator("dataset")
    @classmethod
    def _names_a_folder(cls, name: str) -> str:
        if not re.fullmatch(r"[^\W_][\w .&+-]{0,99}", name):
            raise ValueError("it names a folder, so use letters, digits, '-' and '_'")
        return name

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.interactions) == bool(self.movielens_genres):
            raise ValueError("give either interactions (a table) or movielens_genres")
        return self
