"""Ids that stand for many people or items, such as the NULL of guest checkouts."""

import re

import pandas as pd

from dataset_prep.errors import InputError

_WORDS = (
    r"null|none|nil|nan|#?n/?a|<na>|\\n|undefined|unknown|missing|default|-+|\?+|\(?not.set\)?"
    r"|\(?(?:null|none|blank)\)?|guest|anon(?:ymous)?|walk.?in|cash"
)
# These are also the first or last of an ordinary series of ids, or a name that someone chose.
_DOUBTFUL = r"[0-]+|-1|9{4,}|.*(?:guest|anon|unknown|walk.?in|no.?reply|no.?email|deleted).*"
_FEWEST_EVENTS = 10
_FEWEST_USERS = 10
_COMMONEST_ITEMS = 1000


def refuse_placeholders(user_ids: pd.Series, files: str, domain: str) -> None:
    """Stop at ids that hold too many events to be one person's.

    Args:
        user_ids: One for each event.
        files: Where they were read, for the message.
        domain: Whose setting is the cure.
    """
    events = user_ids.value_counts()
    usual = events.median()
    heavy = events[(events >= _FEWEST_EVENTS) & (events >= 2 * usual)]
    if heavy.empty:
        return
    names, share = heavy.index.to_series().str.lower(), heavy / len(user_ids)
    is_word, is_doubtful = (names.str.fullmatch(f"(?:{kind})") for kind in (_WORDS, _DOUBTFUL))
    busiest_person = events.drop(heavy.index[is_word | is_doubtful]).max()
    is_suspect = is_word | (is_doubtful & (heavy >= 2 * busiest_person))
    if len(events) >= _FEWEST_USERS:
        is_suspect |= (share >= 0.2) & (heavy >= 20 * usual)
        is_suspect |= (share >= 0.05) & (heavy >= 10 * events.iloc[1])
    suspects = heavy[is_suspect]
    if suspects.empty:
        return
    listed = ", ".join(f"'{name}'" for name in suspects.index)
    raise InputError(
        f"{files}: the user {listed} holds {suspects.sum():,} of all {len(user_ids):,} events "
        f"({suspects.sum() / len(user_ids):.0%}), so it looks like a placeholder for many people. "
        f"To leave it out, set placeholder_users: [{listed}] for the domain {domain}. If it is "
        "one person, set placeholder_users: []."
    )


def placeholder_item_notices(item_ids: pd.Series, files: str, column: str) -> list[str]:
    """Warn of an id such as NULL among the commonest items, since it would be recommended.

    Args:
        item_ids: One for each event.
        files: Where they were read, for the message.
        column: The files' name for them.
    """
    commonest = item_ids.value_counts().head(_COMMONEST_ITEMS)
    return [
        f"{files}: the item '{name}' has {count:,} events, and may be recommended. If it is a "
        f"placeholder, set where: {{{column}: '!= {name}'}}."
        for name, count in commonest.items()
        if count >= _FEWEST_EVENTS and re.fullmatch(_WORDS, name.lower())
    ]
