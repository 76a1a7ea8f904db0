"""Spaces out one process's requests, by its own limit and by the API server's `Retry-After`."""

import threading
import time

_BURST_SECONDS = 1  # this long's worth of requests may go at once


class RateLimiter:
    def __init__(self, per_second: float = float("inf")) -> None:
        self._gap = 1 / per_second
        self._next = float("-inf")  # the earliest moment for the next request
        self._held_until = float("-inf")
        self._lock = threading.Lock()

    def acquire(self, patience: float) -> bool:
        """Wait for a turn. If that would take longer than `patience` seconds, take none. A hold voids earlier turns."""
        give_up = time.monotonic() + patience
        while True:
            with self._lock:
                now = time.monotonic()
                turn = max(self._next, now - _BURST_SECONDS)
                if turn > max(give_up, now):
                    return False
                self._next = turn + self._gap
            if turn > now:
                time.sleep(turn - now)
            if self._held_until <= max(turn, now):
                return True

    @property
    def held(self) -> bool:
        return self._held_until > time.monotonic()

    def hold(self, seconds: float) -> None:
        with self._lock:
            self._held_until = max(self._held_until, time.monotonic() + seconds)
            self._next = max(self._next, self._held_until)
