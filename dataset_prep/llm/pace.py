"""How many calls may be in flight, and when the next may start."""

import time

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60.0
LONGEST_RETRY_AFTER = 300.0
# Setbacks in a row before giving up: some minutes of pauses, or seconds if nothing ever answered.
PATIENCE = 10
PATIENCE_UNREACHED = 3


class Pace:
    """Halves the window at a setback, and widens it by one for each window of answers."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        # The first call goes alone, so that a bad key or parameter costs one call.
        self._window = 1.0
        self.answered = False
        self._setbacks = 0
        self._last_setback = self._resume_at = -float("inf")

    @property
    def window(self) -> int:
        return int(self._window)

    @property
    def pause(self) -> float:
        return max(self._resume_at - time.monotonic(), 0.0)

    def speed_up(self) -> None:
        wider = self._window + 1 / self._window if self.answered else self._concurrency
        self._window = min(wider, self._concurrency)
        self.answered = True
        self._setbacks = 0

    def slow_down(self, sent_at: float, retry_after: float, *, reached: bool) -> bool:
        """Note that a call sent at `sent_at` was turned away. False when it is time to give up."""
        now = time.monotonic()
        # Calls that were already in flight at the last setback tell of that same setback.
        if sent_at >= self._last_setback:
            self._last_setback = now
            self._window = max(self._window / 2, 1.0)
            self._setbacks += 1
        backoff = min(FIRST_PAUSE * 2 ** (self._setbacks - 1), LONGEST_PAUSE)
        self._resume_at = max(self._resume_at, now + (retry_after or backoff))
        patience = PATIENCE if reached or self.answered else PATIENCE_UNREACHED
        return self._setbacks < patience and retry_after <= LONGEST_RETRY_AFTER
