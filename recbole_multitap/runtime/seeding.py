"""Randomness that depends on a seed and a purpose, never on what ran before."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from dataset_prep.store.files import fingerprint


@contextmanager
def seeded(*parts: object) -> Iterator[np.random.Generator]:
    """Seed the global generators, which RecBole's models draw from, and restore them afterwards.

    Each epoch is seeded afresh, so a checkpoint needs no generator state.
    """
    seed = int(fingerprint(*parts)[:8], 16)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    mode = torch.get_deterministic_debug_mode()
    deterministic: Any = torch.utils.deterministic
    fill = deterministic.fill_uninitialized_memory
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(devices):
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            for device in devices:
                torch.cuda.default_generators[device].manual_seed(seed)
            # Without this, threads add an indexed gradient in any order, on CPUs too.
            torch.set_deterministic_debug_mode("warn")
            deterministic.fill_uninitialized_memory = False
            yield np.random.default_rng(seed)
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_deterministic_debug_mode(mode)
        deterministic.fill_uninitialized_memory = fill
