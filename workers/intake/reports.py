"""What intake refused or skipped, for the log, the metrics and `status`. No answer waits for these."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from redis import RedisError

from nodemend._intake.events import Skipped
from nodemend._store import metrics, set_aside
from nodemend._store.connection import Redis
from nodemend.workers.intake.refusals import BusyError, RefusalError
from nodemend.workers.intake.throttled_log import ThrottledLog

_COUNTERS = {"no node": metrics.NODELESS, "truncated": metrics.TRUNCATED}
_NOTES_AT_ONCE = 5  # so that one batch does not push everything else out of `status`
_PAUSE_SECONDS, _RETRY_SECONDS = 0.1, 1


class Reports:
    """They gather in memory, and a thread of their own writes them to Redis."""

    def __init__(self, redis: Callable[[], Redis | None]) -> None:
        self._redis, self._log = redis, ThrottledLog()
        self._counts: Counter[tuple[metrics.Metric, tuple[str, ...]]] = Counter()
        self._notes: dict[str, str] = {}
        self._changing, self._writing, self._pending = threading.Lock(), threading.Lock(), asyncio.Event()

    def refused(self, refusal: RefusalError, route: str) -> None:
        self._log.warning("refused a batch", route=route, status=refusal.status, why=str(refusal))
        status = 429 if isinstance(refusal, BusyError) else refusal.status
        if status != 503:  # then Redis is away
            self._count(metrics.REFUSED, str(status))

    def skipped(self, skipped: Sequence[Skipped]) -> None:
        for one in skipped:
            self.set_aside(one.what, one.why)
            if one.cause != "invalid":
                self._count(_COUNTERS[one.cause], amount=one.number)

    def refused_in_part(self) -> None:
        self._count(metrics.REFUSED, "400")

    def set_aside(self, what: str, why: str) -> None:
        self._log.warning("set aside", what=what, why=why)
        with self._changing:
            if len(self._notes) < _NOTES_AT_ONCE:
                self._notes[what] = why
        self._pending.set()

    async def keep_writing(self) -> None:
        while await self._pending.wait():
            self._pending.clear()
            await asyncio.to_thread(self.write)
            if self._counts or self._notes:
                self._pending.set()
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                await asyncio.sleep(_PAUSE_SECONDS)

    def write(self) -> None:
        """What Redis does not take is kept for the next time."""
        if (redis := self._redis()) is None:
            return
        with self._writing, suppress(RedisError):
            with self._changing:
                counts, notes = self._counts.copy(), self._notes.copy()
            for (metric, labels), amount in counts.items():
                metric.add(redis, *labels, amount=amount)
                with self._changing:
                    self._counts -= Counter({(metric, labels): amount})
            for what, why in notes.items():
                set_aside.note(redis, what, why)
                with self._changing:
                    del self._notes[what]

    def _count(self, metric: metrics.Metric, *labels: str, amount: int = 1) -> None:
        with self._changing:
            self._counts[metric, labels] += amount
        self._pending.set()
