"""Queues news for the receivers that have asked for it. `_decisions/notifications.py` says what is news."""

from collections import defaultdict
from collections.abc import Iterable

from nodemend._decisions import notifications
from nodemend._decisions.notifications import PendingNotification
from nodemend._records.reports import Fleet
from nodemend._records.status import Status
from nodemend._store import outbox, shared_clock
from nodemend._store.connection import Redis
from nodemend.config.notify import Receiver


class Notifier:
    def __init__(self, receivers: list[Receiver]) -> None:
        self._receivers = receivers
        self._unqueued: dict[str, dict[str, PendingNotification]] = defaultdict(dict)  # by run id, and by its own

    def resync(self, redis: Redis) -> None:
        for receiver in self._receivers:
            outbox.start_counters(redis, receiver.name)

    def note(self, previous: Status | None, status: Status) -> None:
        if self._receivers:
            for pending in notifications.of_a_run(previous, status, shared_clock.now()):
                self._unqueued[status.id][pending.notification.id] = pending

    def queue(self, transaction: Redis, run_id: str) -> None:
        """In the transaction that stores the run's status."""
        self._queue(transaction, self._unqueued.get(run_id, {}).values())

    def queued(self, run_id: str) -> None:
        self._unqueued.pop(run_id, None)

    def queue_for_the_fleet(self, transaction: Redis, previous: Fleet | None, fleet: Fleet) -> None:
        self._queue(transaction, notifications.of_the_fleet(previous, fleet, shared_clock.now()))

    def _queue(self, transaction: Redis, notifications_due: Iterable[PendingNotification]) -> None:
        for pending in notifications_due:
            for receiver in self._receivers:
                if notification := pending.for_receiver(receiver.events):
                    outbox.add(transaction, receiver.name, notification)
