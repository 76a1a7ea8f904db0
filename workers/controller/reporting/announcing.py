"""The controller's Events, and those that a crashed writer left unwritten."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import structlog
from redis import RedisError

from nodemend._decisions import planning
from nodemend._decisions.record import Notice
from nodemend._kube import events
from nodemend._store import receipts, shared_time
from nodemend.config.settings import Settings
from nodemend.workers.controller.hearing.view import Entry
from nodemend.workers.startup import Connections

log = structlog.get_logger()


class Announcer:
    def __init__(self, connections: Connections, settings: Settings) -> None:
        self._api, self._redis, self._pool = connections.cluster.api, connections.redis, ThreadPoolExecutor(2)
        self._lease, self._dry_run = settings.lease, settings.dry_run
        self._owed: dict[str, tuple[str, str, Notice]] = {}

    def close(self) -> None:
        self._pool.shutdown()

    def announce(self, node: str, uid: str, notice: Notice) -> None:
        self._pool.submit(self.emit, node, uid, notice)

    def emit(self, node: str, uid: str, notice: Notice) -> None:
        if self._dry_run:
            log.info(notice.message, code=notice.code or notice.reason, run=notice.run)
        elif events.emit(self._api, node, uid, notice):
            with suppress(RedisError):
                receipts.leave(self._redis, events.event_name(node, notice))

    def owe(self, node: str, uid: str, notice: Notice) -> None:
        """Make sure of this Event once its writer has had a lease's time."""
        if not self._dry_run and shared_time.now() - notice.at < receipts.SECONDS:
            self._owed[events.event_name(node, notice)] = node, uid, notice

    def node_changed(self, old: Entry | None, new: Entry) -> None:
        if new.error and new.managed and not (old and old.error):
            code, why = planning.unreadable(new.node.name, new.error)
            message = f"{new.node.name}: {why}"
            notice = Notice(
                run=new.node.uid, reason=code, message=message, warning=True, cause=why, at=shared_time.now()
            )
            self.announce(new.node.name, new.node.uid, notice)
        known = old.memory.notices if old and old.memory else []
        for notice in new.memory.notices if new.memory else ():
            if notice not in known:
                self.owe(new.node.name, new.node.uid, notice)

    def settle(self) -> None:
        ages = {name: shared_time.now() - notice.at for name, (_, _, notice) in self._owed.items()}
        self._owed = {name: self._owed[name] for name in receipts.outstanding(self._redis, ages)}
        for name, owed in self._owed.items():
            if ages[name] > self._lease:
                self.announce(*owed)
