"""How texts become vectors."""

import re
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from dataset_prep.config.service import ServiceSettings

PAPER_MODEL = "text-embedding-3-large"
ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# They were trained with a prefix, and their files do not say so.
_E5_MODEL = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2)?")

# "auto" is the paper's width with the paper's model. None leaves the width to the server.
Width = PositiveInt | Literal["auto"] | None


class EncoderSettings(ServiceSettings):
    """A local `model` of `auto` is English or multilingual, as the texts need."""

    provider: Literal["local", "openai"] = "local"
    model: str = Field(default="auto", min_length=1)
    revision: str | None = Field(default=None, min_length=1)
    prefix: str | None = "auto"
    exact: bool = False
    item_titles: bool = False
    use_gpu: bool = True
    gpu_id: NonNegativeInt = 0
    dimensions: Width = "auto"
    item_dimensions: Width = "auto"
    texts_a_request: int = Field(default=256, ge=1, le=2048)
    max_text_bytes: int = Field(default=8000, ge=16, le=300_000)
    concurrency: int = Field(default=8, ge=1, le=1000)

    @model_validator(mode="before")
    @classmethod
    def _model_follows_provider(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("model") not in (None, "auto"):
            return values
        return values | {"model": PAPER_MODEL if values.get("provider") == "openai" else "auto"}

    @model_validator(mode="after")
    def _revision_has_a_hub_model(self) -> Self:
        if self.revision and (self.provider != "local" or self.model == "auto"):
            raise ValueError(
                "encoder.revision pins a local model from the hub. Name that in encoder.model, "
                "or remove the revision"
            )
        return self

    @property
    def text_prefix(self) -> str:
        """What is put before each text."""
        if self.prefix != "auto":
            return self.prefix or ""
        return "query: " if self.provider == "local" and _E5_MODEL.fullmatch(self.model) else ""

    def width(self, *, for_items: bool) -> int | None:
        """The width to ask a server for."""
        width, papers = (self.item_dimensions, 512) if for_items else (self.dimensions, 3072)
        if width == "auto":
            return papers if self.model == PAPER_MODEL else None
        return width
