"""One server and model: its client, its prices, and what its errors mean."""

import os
import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from dataset_prep.config.hosted_models import HOSTED_MODELS
from dataset_prep.config.service import ChatSettings, ServiceSettings
from dataset_prep.errors import InputError
from dataset_prep.llm.billing import billing_cure
from dataset_prep.llm.budget import Usage

if TYPE_CHECKING:
    from openai import APIError, OpenAI

BATCH_DISCOUNT = 0.5
CONNECT_SECONDS = 10.0
LONGEST_MESSAGE = 300
# What OpenAI's models add to the input price, taken for any model whose own price is unknown.
CACHE_WRITE_MARKUP = 1.25
SHORTEST_CACHED_PROMPT = 1024
_ONE_INPUT = {
    "context_length_exceeded",
    "exceed_context_size_error",
    "content_filter",
    "content_policy_violation",
    "invalid_prompt",
}


class Kind(Enum):
    FATAL = auto()
    RATE_LIMIT = auto()
    OUTAGE = auto()
    # The server objects to this request's text.
    BAD_INPUT = auto()
    # The server objects, perhaps to a parameter that every request has.
    REJECTED = auto()


@dataclass(frozen=True)
class Fault:
    kind: Kind
    message: str
    retry_after: float = 0.0
    maybe_billed: bool = False


class Service:
    """A model on a server.

    Args:
        settings: How to reach it, and any prices that the user gave.
        section: The block of settings that messages point to.
    """

    def __init__(self, settings: ServiceSettings, section: str) -> None:
        self.settings = settings
        self.section = section
        self.url = settings.url

    def usage(self, tokens: tuple[int, int], *, batch: bool, written: int | None = None) -> Usage:
        """One call.

        Args:
            tokens: Its input and output tokens.
            batch: It goes through the Batch API.
            written: The input tokens that the service wrote to its prompt cache. Where that is
                unknown, it is taken to write all that it can.
        """
        input_price, output_price = self._prices()
        write_price = self._cache_write_price(input_price)
        if written is None:
            is_cached = tokens[0] >= SHORTEST_CACHED_PROMPT and write_price > input_price
            written = tokens[0] if is_cached else 0
        dollars = (tokens[0] - written) * input_price + written * write_price
        dollars = (dollars + tokens[1] * output_price) / 1e6
        return Usage(1, *tokens, dollars * BATCH_DISCOUNT if batch else dollars)

    def _cache_write_price(self, input_price: float) -> float:
        settings, listed = self.settings, HOSTED_MODELS.get(self.settings.model)
        if not isinstance(settings, ChatSettings):
            return input_price
        if settings.cache_write_price is not None:
            return settings.cache_write_price
        if listed is None:
            return input_price * CACHE_WRITE_MARKUP
        return input_price * (listed.cache_write_price or listed.input_price) / listed.input_price

    def _prices(self) -> tuple[float, float]:
        given = {
            "input_price": self.settings.input_price,
            "output_price": getattr(self.settings, "output_price", 0.0),
        }
        listed = HOSTED_MODELS.get(self.settings.model)
        unset = [f"{self.section}.{name}" for name, price in given.items() if price is None]
        # A server that takes no key has nobody to bill.
        if unset and not listed and self.settings.key_variable:
            raise InputError(
                f"The price of the model '{self.settings.model}' is unknown, so the budget cannot "
                f"be kept. Check {self.section}.model, or set {' and '.join(unset)} in dollars "
                "for a million tokens (0 if it is free)."
            )
        input_price, output_price = (
            getattr(listed, name, 0.0) if price is None else price for name, price in given.items()
        )
        return input_price, output_price

    def key(self) -> str | None:
        variable = self.settings.key_variable
        if variable is None:
            return None
        key = os.environ.get(variable, "").strip()
        if not re.fullmatch(r"[!-~]+", key):
            raise InputError(
                f"{variable} holds no usable key for {self.url}. Export one, or set "
                f"{self.section}.base_url to a server that needs none."
            )
        return key

    def connect(self) -> "OpenAI":
        """A client that never retries: the SDK would repeat a call on spent quota, and would
        hide rate limits from the other calls in flight."""
        import openai

        key = self.key()
        headers: dict[str, Any] = {}
        if not self.settings.is_openai:
            # The SDK would add these from the environment, whatever the server.
            custom = re.findall(r"(?m)^\s*([^:\s]+)\s*:", os.getenv("OPENAI_CUSTOM_HEADERS", ""))
            names = ["OpenAI-Organization", "OpenAI-Project", *custom]
            headers = {name: openai.omit for name in names if name.lower() != "authorization"}
        return openai.OpenAI(
            base_url=self.url,
            # Given no key, the SDK would take OPENAI_API_KEY.
            api_key=key or "none",
            default_headers=headers | {"Authorization": f"Bearer {key or 'none'}"},
            max_retries=0,
            timeout=openai.Timeout(self.settings.timeout, connect=CONNECT_SECONDS),
        )

    def explain(self, error: "APIError") -> Fault:
        import openai

        if not isinstance(error, openai.APIStatusError):
            setting = "timeout" if isinstance(error, openai.APITimeoutError) else "base_url"
            return Fault(
                Kind.OUTAGE,
                f"{self.url} gave no answer ({self.quote(error.__cause__ or error)}). Check that "
                f"the server is running, and {self.section}.{setting}.",
                maybe_billed=True,
            )
        wait = re.fullmatch(r"\d+(\.\d+)?", error.response.headers.get("retry-after", ""))
        return self.fault(error.status_code, error.body, float(wait[0]) if wait else 0.0)

    def fault(self, status: int, error: Any, retry_after: float = 0.0) -> Fault:
        """What an HTTP status and the `error` member of its body mean for the job."""
        details = error if isinstance(error, dict) else {}
        codes = {str(details.get("code")), str(details.get("type"))}
        said = f"{self.url} answered {status}: {self.quote(details.get('message') or error)}."
        section, variable = self.section, self.settings.key_variable
        if cure := billing_cure(status, codes, str(details.get("message") or error)):
            return Fault(Kind.FATAL, f"{said} {cure}")
        if status == 404 or "model_not_found" in codes:
            cure = f"Check {section}.model ('{self.settings.model}') and {section}.base_url."
            return Fault(Kind.FATAL, f"{said} {cure}")
        if status in (401, 403):
            cure = (
                f"Check the key in {variable}."
                if variable
                else f"No key was sent; name its environment variable in {section}.api_key_env."
            )
            return Fault(Kind.FATAL, f"{said} {cure}")
        if status == 429:
            return Fault(Kind.RATE_LIMIT, f"{said} Try again later.", retry_after)
        if status in (408, 409) or status >= 500:
            return Fault(Kind.OUTAGE, f"{said} Try again later.", retry_after)
        if codes & _ONE_INPUT:
            is_long = any("context" in code for code in codes)
            shorter = "persona.history" if section == "persona" else "encoder.max_text_bytes"
            cure = f" Give the server a longer context, or lower {shorter}." if is_long else ""
            return Fault(Kind.BAD_INPUT, said + cure)
        cure = f"Check the {section} settings; null leaves out a parameter that the server lacks."
        return Fault(Kind.REJECTED, f"{said} {cure}")

    def quote(self, words: object) -> str:
        """A server's words on one line. Some repeat the key, whole or in part."""
        key, text = self.key(), " ".join(str(words).split())
        text = re.sub(r"\bsk-\S+", "[key]", text.replace(key, "[key]") if key else text)
        return text[:LONGEST_MESSAGE].rstrip(".")
