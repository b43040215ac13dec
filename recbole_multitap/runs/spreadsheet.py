"""Keeping text as text in a CSV file that a spreadsheet will open, by a leading apostrophe."""

import pyarrow as pa
from pyarrow import compute

# A formula, or digits and punctuation alone, which become a number or a date.
_NOT_TEXT = r"^(\s*[=+\-@]|[\t\r]|[\s\d.,:/%$()eE+-]*\d[\s.%)]*$)"
# Ids must still join, and many real ones start with '-': only those that could run are changed.
_COULD_RUN = r"^(\s*=|\s*[+\-@](?s:.*)[(|!])"


def guard_text(texts: pa.Array) -> pa.Array:
    return compute.replace_substring_regex(texts, _NOT_TEXT, r"'\1", max_replacements=1)


def guard_ids(ids: pa.Array) -> pa.Array:
    return compute.replace_substring_regex(ids, _COULD_RUN, r"'\1", max_replacements=1)
