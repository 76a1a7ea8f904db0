"""How many tasks a worker takes at once. A step that waits on a slow webhook or provider keeps no other out."""

import time
from collections.abc import Mapping
from typing import Any

from celery.worker import state

from nodemend.tasks import runtime
from nodemend.tasks.flower_events import BatchingConsumer

MOST_STEPS = 256
_TICK_SECONDS = 0.05
_STALLED_SECONDS = 0.1
_SLOW_SECONDS = 5
_BUSY_SHARE = 0.03  # of a core; one answer from the API server in a tick costs more


def slow_steps(ages: Mapping[str, float], known: set[str], quiet_for: float) -> set[str]:
    """A busy worker's steps take long too, and more of them would only make that worse. There, few count as slow."""
    limit = _STALLED_SECONDS if quiet_for >= _STALLED_SECONDS else _SLOW_SECONDS
    return {step for step, age in ages.items() if step in known or age >= limit}


def prefetch_count(threads: int, slow: int) -> int:
    """Two places for each slow step, so that a queue of slow steps is got through in a few rounds."""
    return min(threads + 2 * slow, MOST_STEPS)


class ElasticConsumer(BatchingConsumer):
    """Set `initial_prefetch_count` to the number of steps that it takes while none is slow."""

    initial_prefetch_count: int
    qos: Any

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._slow: set[str] = set()
        self._cpu, self._busy_at = time.process_time(), time.monotonic()

    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        hub.call_repeatedly(_TICK_SECONDS, self._adjust)

    def _adjust(self) -> None:
        before, self._cpu = self._cpu, time.process_time()
        if self._cpu - before > _BUSY_SHARE * _TICK_SECONDS:
            self._busy_at = time.monotonic()
        now, requests = time.time(), state.requests.copy()
        ages = {task_id: now - request.time_start for task_id, request in requests.items() if request.time_start}
        self._slow = slow_steps(ages, self._slow, time.monotonic() - self._busy_at)
        at_far_ends = len(runtime.current().machines.awaited)  # known to be slow, however busy the worker is
        self.qos.value = prefetch_count(self.initial_prefetch_count, max(len(self._slow), at_far_ends))
        self.qos.update()
