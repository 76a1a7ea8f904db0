"""The controller's Events, and those that a crashed writer left unwritten."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass

import structlog
from redis import RedisError

from nodemend._decisions import reconcile
from nodemend._kube import events
from nodemend._records.run import Notice
from nodemend._store import receipts, shared_clock
from nodemend.config.settings import Settings
from nodemend.workers.controller.cache import Entry
from nodemend.workers.startup import Connections

log = structlog.get_logger()

_LONGEST_PAUSE = 300  # seconds between two tries at an Event that the API server refuses
_CLOSING_SECONDS = 2  # for the Events that are still to be written when a term ends


@dataclass
class _Owed:
    node: str
    uid: str
    notice: Notice
    due: float
    tries: int = 0
    writing: Future[None] | None = None


class Announcer:
    def __init__(self, connections: Connections, settings: Settings) -> None:
        self._api, self._redis, self._pool = connections.cluster.api, connections.redis, ThreadPoolExecutor(2)
        self._lease, self._dry_run = settings.lease, settings.dry_run
        self._owed: dict[str, _Owed] = {}
        self._unwritten: set[Future[None]] = set()

    def close(self) -> None:
        wait(self._unwritten.copy(), _CLOSING_SECONDS)
        self._pool.shutdown(wait=False, cancel_futures=True)

    def announce(self, node: str, uid: str, notice: Notice) -> Future[None]:
        self._unwritten.add(writing := self._pool.submit(self.emit, node, uid, notice))
        writing.add_done_callback(self._unwritten.discard)
        return writing

    def emit(self, node: str, uid: str, notice: Notice) -> None:
        if self._dry_run:
            log.info(notice.message, code=notice.code or notice.reason, run=notice.run)
        elif events.emit(self._api, node, uid, notice):
            with suppress(RedisError):
                receipts.leave(self._redis, events.event_name(node, notice))

    def owe(self, node: str, uid: str, notice: Notice) -> None:
        """Make sure of this Event once its writer has had a lease's time."""
        if not self._dry_run and shared_clock.now() - notice.at < receipts.SECONDS:
            self._owed.setdefault(events.event_name(node, notice), _Owed(node, uid, notice, notice.at + self._lease))

    def node_changed(self, old: Entry | None, new: Entry) -> None:
        if new.error and new.managed and not (old and old.error):
            code, why = reconcile.unreadable(new.node.name, new.error)
            message = f"{new.node.name}: {why}"
            notice = Notice(
                run=new.node.uid, reason=code, message=message, warning=True, cause=why, at=shared_clock.now()
            )
            self.announce(new.node.name, new.node.uid, notice)
        known = old.memory.notices if old and old.memory else []
        for notice in new.memory.notices if new.memory else ():
            if notice not in known:
                self.owe(new.node.name, new.node.uid, notice)

    def settle(self) -> None:
        now = shared_clock.now()
        ages = {name: now - owed.notice.at for name, owed in self._owed.items()}
        self._owed = {name: self._owed[name] for name in receipts.outstanding(self._redis, ages)}
        for owed in self._owed.values():
            if owed.due <= now and (owed.writing is None or owed.writing.done()):
                owed.writing = self.announce(owed.node, owed.uid, owed.notice)
                owed.due, owed.tries = now + min(self._lease * 2**owed.tries, _LONGEST_PAUSE), owed.tries + 1
