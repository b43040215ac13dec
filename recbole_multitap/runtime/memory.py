"""Keeping freed memory for the next step.

glibc gives each large block back to the system when it is freed, so the next step's first touch of
every page is a fault. That is up to half of a step whose tensors are larger than about 30 MB.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock

# The options of mallopt(3).
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
# They cannot be read. These are where glibc's own tuning ends, once a large block has been freed.
_USUAL = {_MMAP_MAX: 2**16, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}
# So we leave the allocator alone where the user has set them.
_USERS_TUNING = ("MALLOC_MMAP_", "MALLOC_TRIM_", "GLIBC_TUNABLES")
_IN_FORCE = Lock()


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Within it, freed memory stays in the process. It goes back to the system at the end."""
    is_tuned = any(name.startswith(_USERS_TUNING) for name in os.environ)
    # The outermost block alone sets the options and puts them back.
    if is_tuned or not _has_glibc() or not _IN_FORCE.acquire(blocking=False):
        yield
        return
    libc = ctypes.CDLL(None)
    for option in _KEEPING.items():
        libc.mallopt(*option)
    try:
        yield
    finally:
        for option in _USUAL.items():
            libc.mallopt(*option)
        libc.malloc_trim(0)
        _IN_FORCE.release()


@cache
def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
