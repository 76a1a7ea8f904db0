"""The nodes that are to be reconciled, and when one whose write failed may be tried again."""

import time
from collections.abc import Collection
from itertools import islice

import structlog

from nodemend._kube.api import ApiError, ConflictError

log = structlog.get_logger()

_BATCH = 64  # nodes a turn, so that a storm does not keep the first of its runs waiting for the last


class Workqueue:
    def __init__(self) -> None:
        self.failing: dict[str, ApiError] = {}  # by node: why its last write failed
        self.may_wait: set[str] = set()  # admission must know of every claim, not just those in a batch
        self._dirty: dict[str, None] = {}  # sets that keep their order
        self._urgent: dict[str, None] = {}
        self._retry_at: dict[str, tuple[float, int]] = {}  # when, and the failures so far

    def mark(self, names: Collection[str], *, urgent: bool = False) -> None:
        """Urgent ones go ahead of a sweep over the whole cluster."""
        self._dirty |= dict.fromkeys(names)
        if urgent:
            self._urgent |= dict.fromkeys(names)
        self.may_wait.update(names)

    def batch(self) -> list[str]:
        urgent = islice(filter(self.ready, self._urgent), _BATCH // 2)
        return list(dict.fromkeys([*urgent, *islice(filter(self.ready, self._dirty), _BATCH)]))[:_BATCH]

    def retrying(self, name: str) -> bool:
        return name in self._retry_at

    def ready(self, name: str) -> bool:
        return name not in self._retry_at or self._retry_at[name][0] <= time.monotonic()

    def done(self, name: str) -> None:
        for notes in (self._dirty, self._urgent, self._retry_at, self.failing):
            notes.pop(name, None)

    def back_off(self, name: str, error: ApiError) -> None:
        failures = self._retry_at.get(name, (0, 0))[1]
        pause = min(0.2 * 2 ** min(failures, 8), 15)
        if isinstance(error, ConflictError) and failures < 3:
            pause = 0
        self._retry_at[name] = time.monotonic() + pause, failures + 1
        self.mark([name])
        if not isinstance(error, ConflictError):
            self.failing[name] = error
            log.warning("cannot update the Node; trying again", node=name, error=str(error))
