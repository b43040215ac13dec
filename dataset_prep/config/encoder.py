"""How texts become vectors."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, model_validator

from dataset_prep.config.service import ServiceSettings

PAPER_MODEL = "text-embedding-3-large"

# "auto" is the paper's width with the paper's model. None leaves the width to the server.
Width = PositiveInt | Literal["auto"] | None


class EncoderSettings(ServiceSettings):
    provider: Literal["local", "openai"] = "local"
    model: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    item_titles: bool = False
    use_gpu: bool = True
    dimensions: Width = "auto"
    item_dimensions: Width = "auto"
    texts_a_request: int = Field(default=256, ge=1, le=2048)
    max_text_bytes: int = Field(default=8000, ge=16, le=300_000)
    concurrency: int = Field(default=8, ge=1, le=1000)

    @model_validator(mode="before")
    @classmethod
    def _model_follows_provider(cls, values: Any) -> Any:
        is_remote = isinstance(values, dict) and values.get("provider") == "openai"
        return {"model": PAPER_MODEL} | values if is_remote else values

    def width(self, *, for_items: bool) -> int | None:
        """The width to ask a server for."""
        width, papers = (self.item_dimensions, 512) if for_items else (self.dimensions, 3072)
        if width == "auto":
            return papers if self.model == PAPER_MODEL else None
        return width
