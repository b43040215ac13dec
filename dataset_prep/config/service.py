"""How to reach a server. The persona writer and the encoder each have a set of these."""

import os
import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from dataset_prep.config.hosted_models import HOSTED_MODELS
from dataset_prep.config.section import Section
from dataset_prep.errors import InputError

HOSTED_URL = "https://api.openai.com/v1"
# Ollama's on most GPUs.
LOCAL_CONTEXT_TOKENS = 4096


class ServiceSettings(Section):
    """Settings are copied into run folders, so none of them may hold a secret."""

    model: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: str | None = None
    input_price: NonNegativeFloat | None = None
    concurrency: int = Field(default=128, ge=1, le=1000)
    attempts: PositiveInt = 3
    timeout: PositiveFloat = 600.0
    batch: bool = False
    batch_size: int = Field(default=50_000, ge=1, le=50_000)
    poll_seconds: PositiveFloat = 60.0

    @field_validator("base_url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        return None if url is None else _checked_url(url)

    @field_validator("api_key_env")
    @classmethod
    def _names_a_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("give the upper-case name of an environment variable, not the key")
        return name

    @property
    def url(self) -> str:
        try:
            return self.base_url or _checked_url(os.environ.get("OPENAI_BASE_URL") or HOSTED_URL)
        except ValueError as error:
            raise InputError(f"OPENAI_BASE_URL: {error}.") from None

    @property
    def is_openai(self) -> bool:
        """Whether the server is the one that the user's OPENAI_* variables are meant for."""
        return self.base_url in (None, HOSTED_URL)

    @property
    def is_hosted(self) -> bool:
        """Whether the model is OpenAI's, which refuses a long input and never cuts it short."""
        return self.url == HOSTED_URL or (self.is_openai and self.model in HOSTED_MODELS)

    @property
    def key_variable(self) -> str | None:
        return self.api_key_env or ("OPENAI_API_KEY" if self.is_openai else None)


class ChatSettings(ServiceSettings):
    """An optional parameter that is None is left out of the request."""

    model: str = Field(default="gpt-6-luna", min_length=1)
    output_price: NonNegativeFloat | None = None
    cache_write_price: NonNegativeFloat | None = None
    context_tokens: Annotated[int, Field(ge=1024)] | Literal["auto"] | None = "auto"
    reasoning_effort: str | None = "auto"
    max_tokens: PositiveInt | None = 1000
    max_tokens_name: Literal["auto", "max_tokens", "max_completion_tokens"] = "auto"
    response_format: Literal["json_schema", "json_object"] | None = "json_schema"

    @property
    def context(self) -> int | None:
        """The tokens that a prompt and its reply must fit into, where a server may cut them."""
        if self.context_tokens == "auto":
            return None if self.is_hosted else LOCAL_CONTEXT_TOKENS
        return self.context_tokens


def _checked_url(url: str) -> str:
    # No message repeats the address, since it may hold a password.
    if re.search(r"[@?#]", url):
        raise ValueError(
            "leave out the user, password and query. Put the key in an environment variable, "
            "and name that in api_key_env"
        )
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address or re.search(r"\s", url):
        raise ValueError("write an address such as http://127.0.0.1:8000/v1")
    return url.rstrip("/")
