"""Ids that come from outside the data: in a list of them, or from Python.

Commands import this as they start, so the libraries that read files are imported where needed.
"""

import logging
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dataset_prep.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from duckdb import DuckDBPyConnection

log = logging.getLogger("multitap")

# For ids in lower case. Python and DuckDB read these patterns alike.
RESPELLINGS = (
    (r"^'|^=\x22|\x22$", ""),  # How spreadsheets are made to keep a number as text.
    (r",([0-9]{3})", r"\1"),
    (r"^(-?[0-9]+)[.,]0*$", r"\1"),
    (r"(^|[^0-9])0+([0-9])", r"\1\2"),
)
# A float holds every whole number up to here.
_EXACT_FLOATS = 2**53


def loose_key(text: str) -> str:
    """What is left of the id `text` once padding, case and number type are ignored."""
    key = text.lower()
    for pattern, replacement in RESPELLINGS:
        key = re.sub(pattern, replacement, key)
    return key


def normalise_ids(
    ids: object, known: Collection[str] = (), id_matching: str | None = None
) -> list[str]:
    """Spell ids as they would be had they come from a file.

    Args:
        ids: One id, or any iterable of them: text, or numbers of Python, NumPy or torch.
        known: The ids of the data. One of these is never changed, and `loose` joins to them.
        id_matching: The setting of that name.

    Returns:
        One id for each that was given, in order.

    Example:
        >>> normalise_ids([1.0, 2, " 3 "])
        ['1', '2', '3']
        >>> normalise_ids(7, known={"007"}, id_matching="loose")
        ['007']
    """
    if hasattr(ids, "columns"):
        raise InputError("Give the ids as a list or as one column, not as a table.")
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    given = ids if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]
    texts = list(map(_as_text, given))
    # Searching a list for each id would take their product.
    known = set(known) if isinstance(known, list | tuple) else known
    texts = [
        text if not text.endswith("0") or text in known else re.sub(r"^(-?\d+)\.0+$", r"\1", text)
        for text in texts
    ]
    if id_matching != "loose" or all(text in known for text in texts):
        return texts
    spellings = {loose_key(name): name for name in known if isinstance(name, str)}
    return [text if text in known else spellings.get(loose_key(text), text) for text in texts]


def _as_text(value: object) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | bytes):
        text = (value.decode(errors="replace") if isinstance(value, bytes) else value).strip()
    elif isinstance(value, Iterable):
        raise InputError(f"{str(value)[:60]} is not an id. Give a flat list of ids.")
    elif isinstance(value, float) and abs(value) >= _EXACT_FLOATS:
        raise InputError(f"The id {value} was rounded as a float. Give it as text or an integer.")
    else:
        text = "" if value is None or str(value) in ("nan", "<NA>", "NaT") else str(value)
    if not text:
        raise InputError(f"{value!r} is not an id. Leave out the missing ones.")
    return text


def read_id_list(path: Path, column: str, aliases: Sequence[str] = ()) -> list[str]:
    """Read a list of ids, in any format that a domain's tables can have.

    Args:
        path: A table with `column`, or with a single column and no header.
        column: `user_id` or `item_id`.
        aliases: Other names that the column may have, such as the one in the data's own files.

    Returns:
        The ids in the file's order, without its empty cells.
    """
    from dataset_prep.sources.engine import memory_database
    from dataset_prep.sources.values import Column, read_ids

    with memory_database() as database:
        cells = _cells(database, path, [column, *aliases]).dropna()
    return read_ids(cells, Column([path], column, "")).tolist()


def _cells(database: "DuckDBPyConnection", path: Path, names: Sequence[str]) -> "pd.Series":
    from dataset_prep.sources.files import SELF_DESCRIBING, open_table
    from dataset_prep.sources.table import Layout
    from dataset_prep.sources.unpacking import format_suffix

    several = InputError(
        f"{path} has several columns, and none is headed {names[0]}. Add that header, or put one "
        "id on each line."
    )
    with open_table(database, path, Layout(), names) as table:
        if table.assumed_encoding:
            log.warning("%s is not UTF-8, so it was read as %s.", path, table.assumed_encoding)
        if found := next(filter(None, map(table.find, names)), None):
            return table.cells({"id": found[0]}).id
        # A bar is no delimiter here, since sign-in services put one in their ids.
        if len(table.header) > 1 and table.delimiter in (None, ",", "\t") and all(table.header):
            raise several
        if format_suffix(path) in SELF_DESCRIBING:
            return table.cells({"id": 0}).id
    layout = Layout(header=names[:1], delimiter=",")
    with open_table(database, path, layout, names) as table:
        cells = table.cells({"id": 0}).id.dropna()
    if len(cells) > 1 and cells.str.contains(";", regex=False).all():
        raise several
    return cells
