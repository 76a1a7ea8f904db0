"""Keeps the database up with the journal.

Each transaction takes a page of entries and moves the cursor, which is in the database too. So every entry counts
once, through crashes and with any number of replicas: whoever finds that the cursor has moved reads on from there.
`_store/journal.py` says how missed entries are noticed. They become a gap, and the present state is then taken from
the rest of Redis, as it is at the first start.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import structlog
from redis import RedisError
from sqlalchemy import Connection, select, update

from nodemend._errors import UnavailableError
from nodemend._history import gaps, pruning
from nodemend._history.database import Database
from nodemend._history.tables import progress
from nodemend._records.journal import Interruption
from nodemend._store import history_service, journal, shared_clock
from nodemend._store.connection import Redis
from nodemend._store.stream_ids import position
from nodemend.workers.api.auditor import Auditor
from nodemend.workers.api.importer import Importer

log = structlog.get_logger()

_PAGE = 500
_GATHER_SECONDS, _IDLE_SECONDS, _RETRY_SECONDS = 0.25, 0.5, 1
_CHECK_SECONDS = 5  # between two writes at most, so that a full disk shows in a quiet fleet too
_STUCK_SECONDS = 30
_PATIENCE_SECONDS = 5  # of a reader, for the recorder to catch up
_PRUNE_SECONDS = 600
_LOST_ENTRIES = "Redis has lost or dropped changes that were not yet recorded"


class Recorder:
    def __init__(
        self,
        database: Database,
        redis: Redis,
        cluster: str,
        keep: float,
        importer: Importer,
        auditor: Auditor,
        caught_up: Callable[[bool], None],
    ) -> None:
        """`caught_up` is called on the recorder's thread, with whether any node has changed."""
        self.last_gap: tuple[float, str] = (0, "")
        self.checked = 0.0  # until when the history is known to be whole
        self._database, self._redis, self._cluster, self._keep = database, redis, cluster, keep
        self._importer, self._auditor, self._caught_up = importer, auditor, caught_up
        self._is_open = self._nodes_changed = False
        self._failure, self._cursor = "", ""
        self._reopened = False  # in this step, which will show whether the failure is over
        self._stale = True  # the present state has to be taken from Redis
        self._snapshot: journal.Snapshot | None = None
        self._stepped_at, self._wrote_at, self._pruned_at = time.monotonic(), -math.inf, -math.inf
        self._moved, self._awaited = threading.Condition(), threading.Event()

    @property
    def problem(self) -> str:
        if not self._failure and time.monotonic() - self._stepped_at > _STUCK_SECONDS:
            return f"the history at {self._database.address} has not answered for {_STUCK_SECONDS}s"
        return self._failure

    def await_current(self) -> bool:
        """Whether the database has all that had happened at the call. It waits only briefly."""
        self._auditor.await_sent(1)
        try:
            head = position(journal.head(self._redis))
        except RedisError:
            head = (0, 0)

        def current() -> bool:
            whole = self._is_open and not (self._stale or self._snapshot) and self._auditor.settled
            return whole and position(self._cursor) >= head

        with self._moved:
            self._awaited.set()
            self._moved.wait_for(lambda: current() or (self.problem and not self._reopened), _PATIENCE_SECONDS)
            return current() and not self.problem

    def run(self, stop: threading.Event) -> None:
        """Raises UnusableError."""
        while not stop.is_set():
            try:
                behind = self._step()
                self._note_failure("")
                if not behind:
                    journal.await_after(self._redis, self._cursor, _IDLE_SECONDS)
                    self._awaited.wait(_GATHER_SECONDS)
                    self._awaited.clear()
            except UnavailableError as error:
                self._is_open = False
                self._database.close()
                self._note_failure(str(error))
                stop.wait(_RETRY_SECONDS)
            except RedisError as error:
                self._note_failure(f"the history cannot be recorded, since Redis fails: {error}")
                stop.wait(_RETRY_SECONDS)

    def _note_failure(self, failure: str) -> None:
        if failure != self._failure:
            log.warning(failure or "the history is being recorded again")
        with self._moved:
            self._failure, self._stepped_at, self._reopened = failure, time.monotonic(), False
            self._moved.notify_all()

    def _step(self) -> bool:
        """Returns whether more waits."""
        if not self._is_open:
            self._open()
        self._store_audit()
        if self._stale:
            self._snapshot, self._stale = journal.snapshot(self._redis), False
        if self._take_page():
            return True
        if self._stale:
            return True
        if self._snapshot:
            self._take_snapshot(self._snapshot)
            self._snapshot, self._nodes_changed = None, True
        self._caught_up(self._nodes_changed)
        self._nodes_changed = False
        return self._prune()

    def _open(self) -> None:
        first, _ = journal.after(self._redis, "", 1)
        earlier, began = history_service.began(self._redis), first[0].at if first else shared_clock.now()
        is_new = self._database.migrate(self._cluster, began)
        self._reopened = True
        with self._database.writing() as connection:
            if is_new and 0 < earlier < began - 1:
                gaps.store(connection, Interruption(earlier, began, "the database that had this time was lost"))
            row = connection.execute(select(progress)).one()
        self._auditor.secret, self._cursor, self.checked = row.secret, row.cursor, row.checked
        self._is_open, self._stale, self._wrote_at = True, True, -math.inf

    def _store_audit(self) -> None:
        with self._auditor.unstored() as (records, dropped):
            if records or dropped:
                with self._database.writing() as connection:
                    self._importer.take_audit(connection, [(record, True) for record in records])
                    if dropped:
                        gaps.store(connection, dropped)

    def _take_page(self) -> bool:
        """Returns whether there may be more."""
        now = shared_clock.now()
        entries, follows_on = journal.after(self._redis, self._cursor, _PAGE)
        cursor, gap_until = entries[-1].id if entries else self._cursor, None
        if not follows_on and entries:
            gap_until = entries[0].at
        elif not follows_on and (head := journal.head(self._redis)):
            if position(head) > position(self._cursor):
                return True
            cursor, gap_until = head, now  # an older copy of Redis, or one whose clock is behind
        checked = self.checked
        if entries or follows_on:
            checked = entries[-1].at if len(entries) == _PAGE else now
        if cursor != self._cursor or time.monotonic() - self._wrote_at > _CHECK_SECONDS:
            with self._database.writing() as connection:
                moved_to = self._write(connection, entries, cursor, checked, gap_until)
            self._stale |= gap_until is not None or any(entry.kind == journal.SYNCED for entry in entries)
            self._nodes_changed |= any(entry.kind == journal.NODE for entry in entries)
            self._cursor, self._wrote_at = moved_to, time.monotonic()
            if moved_to != cursor:
                return True
        self.checked = checked
        return len(entries) == _PAGE

    def _write(
        self, connection: Connection, entries: list[journal.Entry], cursor: str, checked: float, gap_until: float | None
    ) -> str:
        """Returns where the cursor is now."""
        row = connection.execute(select(progress)).one()
        if row.cursor == self._cursor:
            if gap_until is not None:
                since = min(max(row.checked, self.checked), gap_until)
                gaps.store(connection, Interruption(since, gap_until, _LOST_ENTRIES))
                log.warning(f"the history has a gap: {_LOST_ENTRIES}")
            self._importer.take_entries(connection, entries, row.began)
            connection.execute(update(progress).values(cursor=cursor, checked=checked))
        self.last_gap = gaps.last_notable(connection)
        return cursor if row.cursor == self._cursor else str(row.cursor)

    def _take_snapshot(self, snapshot: journal.Snapshot) -> None:
        with self._database.writing() as connection:
            began: float = connection.execute(select(progress.c.began)).scalar_one()
            self._importer.take_nodes(connection, snapshot, began)
        for ids in self._importer.run_ids():
            with self._database.writing() as connection:
                self._importer.take_missing_runs(connection, ids)
            self._stepped_at = time.monotonic()
        with self._database.writing() as connection:
            if snapshot.whole and journal.is_whole(self._redis):
                self._importer.end_lost_runs(connection)
        with suppress(RedisError):  # it may be full
            history_service.note_began(self._redis, began)

    def _prune(self) -> bool:
        if time.monotonic() - self._pruned_at < min(_PRUNE_SECONDS, self._keep / 4):
            return False
        with self._database.writing() as connection:
            more = pruning.prune(connection, shared_clock.now() - self._keep)
        if not more:
            self._pruned_at = time.monotonic()
        return more
