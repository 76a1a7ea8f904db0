"""The runs that admission has held, so that a free place is filled without a look at every one of them."""

import time
from collections.abc import Collection, Iterable, Sequence

from nodemend._decisions.admission.fleet_state import QueueReason

_FRONT = 100
_SECONDS_A_RUN = 0.001  # between looks at the whole queue, which thus take the same share of time at any length


class AdmissionQueue:
    def __init__(self) -> None:
        self.held: dict[str, QueueReason] = {}  # by node
        self._front: list[str] = []
        self._whole_at = 0.0

    def front(self) -> list[str] | None:
        """The first in the queue, whose admission no later run affects; None if the whole queue is due for a look."""
        fresh = time.monotonic() - self._whole_at < len(self.held) * _SECONDS_A_RUN
        return self._front if fresh and len(self.held) > _FRONT and len(self._front) > _FRONT // 2 else None

    def promote(self, order: Sequence[str]) -> None:
        """The order of planned work has changed, and others may now be first."""
        self._front = list(dict.fromkeys([*(name for name in order[:_FRONT] if name in self.held), *self._front]))

    def note(self, held: dict[str, QueueReason], order: Iterable[str], among: Collection[str] | None) -> None:
        """`among` is the front, if only that was looked at."""
        self._front = [name for name in order if name in held][:_FRONT]
        if among is None:
            self.held, self._whole_at = held, time.monotonic()
            return
        for name in among:
            del self.held[name]
        self.held |= held
