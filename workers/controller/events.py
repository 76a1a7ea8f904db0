"""The controller's Events, and those that a crashed writer left unwritten.

An Event that must not be lost is stored on the Node by the PATCH that it tells of. Whoever writes it leaves a receipt
in Redis, and the leader writes any that still has none after a lease's time. Its name makes a repeat harmless.
"""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass

import structlog
from redis import RedisError

from nodemend._decisions import reconcile
from nodemend._kube import events
from nodemend._records.memory import Event
from nodemend._store import receipts, shared_clock
from nodemend.config.settings import Settings
from nodemend.workers.controller.cache import CachedNode
from nodemend.workers.startup import Connections

log = structlog.get_logger()

_LONGEST_PAUSE = 300  # seconds between two tries at an Event that the API server refuses
_QUEUED_AT_MOST = 20_000
_PATIENCE = 0.5
_CLOSING_SECONDS = 2  # for the Events that are still to be written when a term ends


@dataclass
class _PendingEvent:
    node: str
    uid: str
    event: Event
    due: float
    tries: int = 0
    writing: Future[None] | None = None


class EventRecorder:
    def __init__(self, connections: Connections, settings: Settings) -> None:
        self._api, self._redis, self._pool = connections.cluster.api, connections.redis, ThreadPoolExecutor(4)
        self._lease, self._dry_run = settings.lease, settings.dry_run
        self._pending: dict[str, _PendingEvent] = {}
        self._unwritten: set[Future[None]] = set()
        self._at_once = ThreadPoolExecutor(1)
        self._awaited: Future[None] | None = None

    def close(self) -> None:
        wait(self._unwritten.copy(), _CLOSING_SECONDS)
        for pool in (self._pool, self._at_once):
            pool.shutdown(wait=False, cancel_futures=True)

    def record(self, node: str, uid: str, event: Event) -> Future[None] | None:
        if len(self._unwritten) >= _QUEUED_AT_MOST:
            log.warning(
                event.message, code=event.code or event.reason, run=event.run, event_not_written="too many wait"
            )
            return None
        self._unwritten.add(writing := self._pool.submit(self._emit, node, uid, event))
        writing.add_done_callback(self._unwritten.discard)
        return writing

    def record_now(self, node: str, uid: str, event: Event) -> None:
        """For an Event that no Node stores. It is awaited, unless Events are slow."""
        self.ensure(node, uid, event)
        if self._awaited and not self._awaited.done():
            self.record(node, uid, event)
            return
        self._awaited = self._at_once.submit(self._emit, node, uid, event)
        wait([self._awaited], _PATIENCE)

    def _emit(self, node: str, uid: str, event: Event) -> None:
        try:
            if self._dry_run:
                log.info(event.message, code=event.code or event.reason, run=event.run)
            elif events.emit(self._api, node, uid, event):
                with suppress(RedisError):
                    receipts.leave(self._redis, events.event_name(node, event))
        except Exception:  # nobody reads the future
            log.exception("cannot write an Event", node=node, reason=event.reason)

    def ensure(self, node: str, uid: str, event: Event) -> None:
        """Make sure of this Event once its writer has had a lease's time."""
        recent = shared_clock.now() - event.at < receipts.SECONDS
        if recent and not self._dry_run and len(self._pending) < _QUEUED_AT_MOST:
            self._pending.setdefault(
                events.event_name(node, event), _PendingEvent(node, uid, event, event.at + self._lease)
            )

    def node_changed(self, old: CachedNode | None, new: CachedNode) -> None:
        if new.error and new.managed and not (old and old.error):
            code, why = reconcile.unreadable(new.node.name, new.error)
            message = f"{new.node.name}: {why}"
            event = Event(
                run=new.node.uid, reason=code, message=message, warning=True, cause=why, at=shared_clock.now()
            )
            self.record(new.node.name, new.node.uid, event)
        known = old.events if old else []
        for event in new.events:
            if event not in known:
                self.ensure(new.node.name, new.node.uid, event)

    def retry_pending(self) -> None:
        now = shared_clock.now()
        ages = {name: now - pending.event.at for name, pending in self._pending.items()}
        self._pending = {name: self._pending[name] for name in receipts.outstanding(self._redis, ages)}
        for pending in self._pending.values():
            if pending.due <= now and (pending.writing is None or pending.writing.done()):
                pending.writing = self.record(pending.node, pending.uid, pending.event)
                pending.due, pending.tries = (
                    now + min(self._lease * 2**pending.tries, _LONGEST_PAUSE),
                    pending.tries + 1,
                )
