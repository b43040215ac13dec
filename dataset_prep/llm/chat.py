"""Chat requests whose reply is a JSON object of named texts."""

import re
from dataclasses import dataclass, replace
from typing import Any

from dataset_prep.config.hosted_models import HOSTED_MODELS
from dataset_prep.config.service import ChatSettings
from dataset_prep.llm.request import BadReply, Endpoint, Order, Request, compact_json, parse_json
from dataset_prep.llm.tokens import counts_if_cut, generous_tokens, likely_tokens, most_tokens
from dataset_prep.store.files import fingerprint

# Three or four sentences, as the prompts ask.
LIKELY_TOKENS_A_TEXT = 80
# What the budget holds back for a reply that has no limit.
UNLIMITED_REPLY_TOKENS = 16_384
# What a chat template adds around the messages.
TEMPLATE_TOKENS = 100


@dataclass(frozen=True)
class Question:
    """`data` is JSON and has a message to itself, so that no title can pass for an instruction.

    `abridged` is sent in place of `data` that would not fit the server's context. It is no part of
    the key, so a stored reply stays in use whatever the context.
    """

    instructions: str
    data: str
    fields: tuple[str, ...]
    temperature: float | None
    abridged: str | None = None


def question_key(question: Question, settings: ChatSettings) -> str:
    return fingerprint(settings.url, _content(question, settings))


def chat_request(question: Question, settings: ChatSettings) -> Request:
    """The call that asks `question` of the model in `settings`."""
    key = question_key(question, settings)
    question = replace(question, data=question.abridged or question.data)
    content = _content(question, settings)
    # Neither of these shapes a whole reply, so changing them must not void stored ones.
    extras = _given({_limit_name(settings): settings.max_tokens})
    extras |= {"store": False} if settings.is_openai else {}
    read = question.instructions + question.data + compact_json(content.get("response_format"))
    most_output = settings.max_tokens or UNLIMITED_REPLY_TOKENS
    likely_output = min(LIKELY_TOKENS_A_TEXT * len(question.fields), most_output)
    order = Order(
        keys=[key],
        expects=list(question.fields),
        likely_tokens=(likely_tokens(read), likely_output),
        most_tokens=(most_tokens(read), most_output),
        counts_if_cut=_counts_if_cut(question, settings.context),
    )
    return Request(content | extras, order)


def fits(instructions: str, data: str, settings: ChatSettings) -> bool:
    """Whether a prompt leaves room for its reply in the server's context."""
    if settings.context is None:
        return True
    reply = min(settings.max_tokens or UNLIMITED_REPLY_TOKENS, settings.context // 4)
    return generous_tokens(instructions + data) + TEMPLATE_TOKENS + reply <= settings.context


def is_reply(value: bytes) -> bool:
    """Whether a stored value has the shape of a reply."""
    texts = parse_json(value)
    return isinstance(texts, dict) and bool(texts) and all(map(_is_text, texts.values()))


def _counts_if_cut(question: Question, context: int | None) -> list[tuple[int, int]]:
    if context is None:
        return []
    # A prompt that just fills the context was cut to it.
    return [counts_if_cut([question.instructions + question.data]), (context - 4, context + 1)]


def model_parameters(settings: ChatSettings) -> dict[str, Any]:
    effort = settings.reasoning_effort
    if effort == "auto":
        effort = getattr(HOSTED_MODELS.get(settings.model), "reasoning_effort", None)
    return _given({"model": settings.model, "reasoning_effort": effort})


def _content(question: Question, settings: ChatSettings) -> dict[str, Any]:
    messages = [
        {"role": "system", "content": question.instructions},
        {"role": "user", "content": question.data},
    ]
    optional = {
        "temperature": question.temperature,
        "response_format": _response_format(settings.response_format, question.fields),
    }
    return model_parameters(settings) | {"messages": messages} | _given(optional)


def _given(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if value is not None}


def _limit_name(settings: ChatSettings) -> str:
    if settings.max_tokens_name != "auto":
        return settings.max_tokens_name
    # OpenAI's reasoning models reject the old name, and Ollama ignores the new one.
    is_hosted = settings.is_openai or settings.model in HOSTED_MODELS
    return "max_completion_tokens" if is_hosted else "max_tokens"


def _response_format(kind: str | None, fields: tuple[str, ...]) -> dict[str, Any] | None:
    if kind != "json_schema":
        return {"type": kind} if kind else None
    schema = {
        "type": "object",
        "properties": {name: {"type": "string"} for name in fields},
        "required": list(fields),
        "additionalProperties": False,
    }
    return {"type": kind, "json_schema": {"name": "reply", "strict": True, "schema": schema}}


def _read(reply: Any, order: Order) -> list[bytes]:
    try:
        choice = reply["choices"][0]
        message, ending = choice["message"], choice.get("finish_reason")
        content, refusal = message.get("content"), message.get("refusal")
    except (AttributeError, LookupError, TypeError):
        raise BadReply("The reply was not a chat completion; check persona.base_url.") from None
    if refusal or ending == "content_filter":
        raise BadReply("The model refused or was filtered; try again or change persona.model.")
    if ending == "length":
        raise BadReply(
            "The reply was cut off; raise persona.max_tokens. If the model thinks first, "
            "set persona.reasoning_effort to none."
        )
    # A server that does not enforce the schema often puts the JSON in a code fence.
    texts = parse_json(re.sub(r"\A```(json)?|```\Z", "", str(content).strip()))
    if not (
        isinstance(texts, dict)
        and texts.keys() == set(order.expects)
        and all(map(_is_text, texts.values()))
    ):
        raise BadReply(
            "The reply was not JSON with words in each field; use a server that enforces "
            "persona.response_format, or a stronger persona.model."
        )
    return [compact_json({name: texts[name].strip() for name in order.expects}).encode()]


def _is_text(value: Any) -> bool:
    # A weak model fills fields with numbers. And JSON can hold half a surrogate pair; no file can.
    return (
        isinstance(value, str)
        and re.search(r"[^\W\d_]", value) is not None
        and re.search("[\ud800-\udfff]", value) is None
    )


CHAT = Endpoint(
    "/v1/chat/completions",
    "chat.completions",
    _read,
    "Give the server a longer context (for Ollama, OLLAMA_CONTEXT_LENGTH) or lower "
    "persona.history, and set persona.context_tokens to the server's context.",
)
