"""When two spellings name one column."""

import re

_TYPE_SUFFIX = re.compile(r":(token|float)(_seq)?\s*$")


def plain_name(header: str) -> str:
    """`User ID`, `userId` and RecBole's `user_id:token` all name one column."""
    return re.sub(r"[\W_]+", "", _TYPE_SUFFIX.sub("", header)).casefold() or header
