"""Saying each thing once, where several steps of one job would say it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("multitap")


@contextmanager
def without_repeats(said: set[str], level: int = logging.NOTSET) -> Iterator[None]:
    """Within it, a message of `level` or above is dropped if it is in `said`, and added if not."""

    def is_new(record: logging.LogRecord) -> bool:
        was_said = record.getMessage() in said
        said.add(record.getMessage())
        return record.levelno < level or not was_said

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


@contextmanager
def silenced() -> Iterator[None]:
    """Within it, every message is dropped."""

    def never(record: logging.LogRecord) -> bool:
        return False

    log.addFilter(never)
    try:
        yield
    finally:
        log.removeFilter(never)
