"""Warnings that a publisher can cause, and so must not be able to fill a disk with."""

import time
from collections import Counter

import structlog

log = structlog.get_logger()

_LINES_A_MINUTE = 20


class ThrottledLog:
    """Writes each distinct line once a minute, and at most 20 that share a message."""

    def __init__(self) -> None:
        self._minute_began = time.monotonic()
        self._written: dict[str, set[str]] = {}
        self._left_out: Counter[str] = Counter()

    def warning(self, message: str, **fields: object) -> None:
        if time.monotonic() - self._minute_began > 60:
            self._minute_began, self._written = time.monotonic(), {}
        written, line = self._written.setdefault(message, set()), repr(fields)
        if line in written or len(written) >= _LINES_A_MINUTE:
            self._left_out[message] += 1
            return
        written.add(line)
        if left_out := self._left_out.pop(message, 0):
            fields["similar_lines_left_out"] = left_out
        log.warning(message, **fields)
