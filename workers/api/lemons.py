"""Tells of lemons, and has them drained if the settings say so."""

import math
import time
from contextlib import suppress

from msgspec.structs import replace

from nodemend._client import asking
from nodemend._client.session import RedisBackend
from nodemend._errors import UnavailableError
from nodemend._history import lemons
from nodemend._history.database import Database
from nodemend._records.journal import audit_record
from nodemend._records.notifications import Notification
from nodemend._records.reports import Fleet, Lemon
from nodemend._store import history_service, outbox, shared_clock, status_store
from nodemend._text import count
from nodemend._values.actions import strength
from nodemend._values.digests import digest
from nodemend._values.durations import format_duration
from nodemend.config.settings import Settings
from nodemend.workers.api.auditor import Auditor
from nodemend.workers.api.directory import Directory

EVENT, ASKER = "lemon", "lemons.then"
_LEAST_SECONDS, _MOST_SECONDS = 0.5, 10  # between two looks


class LemonKeeper:
    def __init__(
        self, settings: Settings, database: Database, session: RedisBackend, auditor: Auditor, directory: Directory
    ) -> None:
        self._directory = directory
        self._settings, self._database, self._session, self._auditor = settings, database, session, auditor
        self._looked_at, self._due = -math.inf, False

    def look(self, nodes_changed: bool) -> None:
        """Redis is told before the commit. After a crash between the two it is told again, under the same ids."""
        self._due |= nodes_changed
        if time.monotonic() - self._looked_at < (_LEAST_SECONDS if self._due else _MOST_SECONDS):
            return
        self._looked_at, redis = time.monotonic(), self._session.redis
        with self._database.writing() as connection:
            found = lemons.find(connection, self._settings.lemons, shared_clock.now())
            with redis.pipeline() as transaction:
                history_service.post_lemons(transaction, [one.lemon for one in found if one.present])
                for one in (one for one in found if not one.told):
                    for receiver in (receiver for receiver in self._settings.notify if EVENT in receiver.events):
                        outbox.add(transaction, receiver.name, self._notification(one))
                transaction.execute()
            lemons.note_told(connection, found)
            fleet = status_store.fleet(redis) if self._settings.lemons.then == "drain" else None
            for one in found:
                if fleet and one.present and not one.drained and not self._must_wait(one.lemon, fleet):
                    with suppress(UnavailableError):  # the next look asks again
                        self._drain(one)
                        lemons.note_drained(connection, one)
        self._due = False

    def _must_wait(self, lemon: Lemon, fleet: Fleet) -> bool:
        """A reboot that a person has asked for returns its node to service, whatever joins it."""
        run = (listed := self._directory.get(lemon.node)) and listed.run
        asked = run and run.underlying.demands.get("person")
        return _breaker_open(fleet, lemon.pool) or bool(asked and strength(asked.wants) > strength("drain"))

    def _notification(self, found: lemons.Found) -> Notification:
        lemon, at = found.lemon, found.lemon.since.timestamp()
        machine = f", machine {lemon.system_uuid}" if lemon.system_uuid else ""
        text = f"{lemon.node}, in the pool {lemon.pool}{machine}, has had {self._record(lemon)}"
        name = f"{EVENT}-{digest(found.machine, at)}"
        return Notification(id=name, event=EVENT, at=at, pool=lemon.pool, text=text, lemon=lemon)

    def _drain(self, found: lemons.Found) -> None:
        lemon = found.lemon
        asked = asking.request("drain", f"a lemon: {self._record(lemon)}", None, None, force=False, in_window=True)
        [request] = asking.for_each(replace(asked, by=ASKER), [lemon.node], found.drain_key, batch=False)
        self._session.submit([request], found.drain_key)
        self._auditor.add([audit_record(request, shared_clock.now(), lemon.pool, "accepted")])

    def _record(self, lemon: Lemon) -> str:
        return f"{count(lemon.episodes, 'episode')} within {format_duration(self._settings.lemons.within)}"


def _breaker_open(fleet: Fleet, pool: str) -> bool:
    """A request passes the breaker. But a detector that has gone wrong makes a lemon of every machine."""
    return fleet.breaker_open or any(one.breaker_open for one in fleet.pools if one.name == pool)
