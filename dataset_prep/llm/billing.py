"""Telling a server's billing errors from its rate limits, which share their status."""

import re
from collections.abc import Collection

_ADD_CREDIT = "The account's quota is spent; add credit to it."
_CURES = {
    "api_key_spend_limit_exceeded": "Raise this key's spend limit, or use another key.",
    "project_spend_limit_exceeded": "Raise the spend limit of the key's project.",
    "organization_spend_limit_exceeded": "Raise the organization's spend limit.",
    "organization_usage_limit_exceeded": "Ask the provider for a higher usage limit.",
    "billing_hard_limit_reached": "Raise the account's spend limit.",
    "billing_not_active": "Billing is not active; set it up for the account, and add credit.",
    "credit_balance_exhausted": _ADD_CREDIT,
}
# Limits that pass with time, or that concern one request.
_NOT_MONEY = re.compile("rate|token|request|concurren|context|length|size|queue")
# Other providers give no code.
_NO_CREDIT_WORDS = re.compile(
    "credit balance is too low|all available credits|insufficient (balance|credits|funds)", re.I
)


def billing_cure(status: int, codes: Collection[str], message: str) -> str | None:
    """What the account's owner must do, or None if the error is not about money.

    Args:
        status: The HTTP status.
        codes: The error's `code` and `type`.
        message: The server's words.
    """
    # A specific code comes with the type `insufficient_quota`, and credit would not cure it.
    for code, cure in _CURES.items():
        if code in codes:
            return cure
    if any(code.endswith("_limit_exceeded") and not _NOT_MONEY.search(code) for code in codes):
        return "Raise that limit in the account's billing settings, or wait for its next period."
    is_spent = status == 402 or "insufficient_quota" in codes or _NO_CREDIT_WORDS.search(message)
    return _ADD_CREDIT if is_spent else None
