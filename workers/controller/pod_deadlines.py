"""Has a worker take the deadline off the pods of a drain that was called off, even across a crash."""

from nodemend._store import receipts, shared_clock
from nodemend._store.connection import Redis
from nodemend._values.codes import Code
from nodemend.tasks.app import QUEUE
from nodemend.tasks.clear_deadlines import clear_deadlines
from nodemend.workers.controller.cache import CachedNode


class PodDeadlines:
    def __init__(self, redis: Redis, lease: float) -> None:
        self._redis, self._lease = redis, lease
        self._ended: dict[str, float] = {}  # by node: when its drain did
        self._sent: dict[str, float] = {}

    def node_changed(self, old: CachedNode | None, new: CachedNode) -> None:
        """A Node that is seen for the first time may have had a drain that the last leader did not clear up after."""
        was_draining = old is None or (old.running and old.run and old.run.stage == "drain")
        if was_draining and not new.running and (ended := _called_off(new)):
            self._ended[new.node.name] = ended
            self._sent.pop(new.node.name, None)

    def turn(self) -> None:
        now = shared_clock.now()
        due = {
            f"tidy {name} {at}": name
            for name, at in self._ended.items()
            if now - self._sent.get(name, 0) >= self._lease
        }
        pending = receipts.outstanding(self._redis, {receipt: now - self._ended[name] for receipt, name in due.items()})
        for receipt, name in due.items():
            if receipt not in pending:
                del self._ended[name]
                self._sent.pop(name, None)
                continue
            if name not in self._sent:  # a step that was under way may yet annotate, so this pass does not count
                clear_deadlines.apply_async((name, ""))
            elif not self._redis.llen(QUEUE):  # without workers the queue must not grow
                clear_deadlines.apply_async((name, receipt))
            self._sent[name] = now


def _called_off(entry: CachedNode) -> float | None:
    """When the node's drain ended, unless it ended with no pod left."""
    if (run := entry.run) and (run.has_place or run.state == "parked"):
        return None if run.code == Code.DRAINED else run.since
    if run and run.requeued:
        return run.requeued
    return max((outcome.ended for outcome in entry.outcomes if outcome.stage == "drain"), default=None)
