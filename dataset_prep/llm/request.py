"""One call, and what is wanted back from it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


class BadReply(Exception):
    """A reply that cannot be used, though another attempt may be. The message says how."""


@dataclass(frozen=True)
class Order:
    """All that is needed to check, store and price a reply, even in a later process."""

    keys: list[str]
    # What the endpoint's `read` checks the reply against.
    expects: Any
    likely_tokens: tuple[int, int]
    most_tokens: tuple[int, int]
    # Ranges of reported input tokens, ends excluded, that show the input to have been cut short.
    counts_if_cut: list[tuple[int, int]] = field(default_factory=list)


@dataclass(frozen=True)
class Request:
    body: dict[str, Any]
    order: Order


@dataclass(frozen=True)
class Endpoint:
    """`read(reply, order)` gives a value to store for each of the order's keys. It raises
    BadReply, or InputError when no other attempt could do better."""

    path: str
    # The attribute of the SDK's client that serves the path.
    resource: str
    read: Callable[[Any, Order], list[bytes]]
    cure_if_cut: str


def compact_json(content: Any) -> str:
    return json.dumps(content, ensure_ascii=False, separators=(",", ":"))


def parse_json(content: str | bytes) -> Any:
    """None for what is not JSON, which then fails as any reply of the wrong shape does."""
    try:
        return json.loads(content)
    except ValueError:
        return None
