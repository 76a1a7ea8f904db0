"""The runs that admission has held, so that a free place is filled without a look at every one of them."""

import time
from collections.abc import Collection, Iterable, Sequence

from nodemend._decisions.admission.fleet_state import QueueReason

_FRONT = 100
_SECONDS_A_RUN = 0.001  # between looks at the whole queue, which thus take the same share of time at any length


class AdmissionQueue:
    def __init__(self) -> None:
        self.queue_reasons: dict[str, QueueReason] = {}  # by node
        self._front: list[str] = []
        self._whole_at = 0.0

    def front(self) -> list[str] | None:
        """The first in the queue, whose admission no later run affects; None if the whole queue is due for a look."""
        fresh = time.monotonic() - self._whole_at < len(self.queue_reasons) * _SECONDS_A_RUN
        return self._front if fresh and len(self.queue_reasons) > _FRONT and len(self._front) > _FRONT // 2 else None

    def promote(self, order: Sequence[str]) -> None:
        """The order of planned work has changed, and others may now be first."""
        self._front = list(
            dict.fromkeys([*(name for name in order[:_FRONT] if name in self.queue_reasons), *self._front])
        )

    def note(self, queue_reasons: dict[str, QueueReason], order: Iterable[str], among: Collection[str] | None) -> None:
        """`among` is the front, if only that was looked at."""
        self._front = [name for name in order if name in queue_reasons][:_FRONT]
        if among is None:
            self.queue_reasons, self._whole_at = queue_reasons, time.monotonic()
            return
        for name in among:
            del self.queue_reasons[name]
        self.queue_reasons |= queue_reasons
