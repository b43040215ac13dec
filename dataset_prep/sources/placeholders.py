"""User ids that stand for many people, such as the NULL of guest checkouts."""

import pandas as pd

from dataset_prep.errors import InputError

_WORDS = (
    r"null|none|nil|nan|#?n/?a|<na>|\\n|undefined|unknown|missing|default|-+|\?+|\(?not.set\)?"
    r"|\(?(?:null|none|blank)\)?|guest|anon(?:ymous)?|walk.?in|cash"
)
# These are also the first or last of an ordinary series of ids.
_NUMBERS = r"[0-]+|-1|9{4,}"
_FEWEST_EVENTS = 10
_FEWEST_USERS = 10


def refuse_placeholders(user_ids: pd.Series, files: str, domain: str) -> None:
    """Stop at ids that hold too many events to be one person's.

    Args:
        user_ids: One for each event.
        files: Where they were read, for the message.
        domain: Whose setting is the cure.
    """
    events = user_ids.value_counts()
    usual = events.median()
    heavy = events[(events >= _FEWEST_EVENTS) & (events >= 5 * usual)]
    if heavy.empty:
        return
    names = heavy.index.to_series().str.lower()
    is_word, is_number = (names.str.fullmatch(f"(?:{kind})") for kind in (_WORDS, _NUMBERS))
    busiest_person = events.drop(heavy.index[is_word | is_number]).max()
    is_giant = (heavy >= len(user_ids) / 5) & (heavy >= 20 * usual) & (len(events) >= _FEWEST_USERS)
    suspects = heavy[is_word | (is_number & (heavy >= 2 * busiest_person)) | is_giant]
    if suspects.empty:
        return
    listed = ", ".join(f"'{name}'" for name in suspects.index)
    raise InputError(
        f"{files}: the user {listed} holds {suspects.sum():,} of all {len(user_ids):,} events "
        f"({suspects.sum() / len(user_ids):.0%}), so it looks like a placeholder for many people. "
        f"To leave it out, set placeholder_users: [{listed}] for the domain {domain}. If it is "
        "one person, set placeholder_users: []."
    )
