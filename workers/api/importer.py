"""Puts what the journal and the rest of Redis hold into the database, within the caller's transaction."""

from collections.abc import Collection, Iterator, Sequence

import msgspec
import structlog
from msgspec.structs import replace
from sqlalchemy import Connection

from nodemend._history import audit, gaps, machines, runs
from nodemend._records.journal import AuditRecord, Interruption, NodeState
from nodemend._records.status import Status
from nodemend._records.times import END_OF_TIME
from nodemend._store import journal, shared_clock, status_store
from nodemend._store.connection import Redis
from nodemend._values.codes import Code
from nodemend.workers.api.auditor import Auditor
from nodemend.workers.api.directory import Directory

log = structlog.get_logger()

_RUNS_AT_ONCE = 500


class Importer:
    def __init__(self, redis: Redis, directory: Directory, auditor: Auditor, keep: float) -> None:
        self._redis, self._directory, self._auditor, self._keep = redis, directory, auditor, keep

    def take_entries(self, connection: Connection, entries: Sequence[journal.Entry], began: float) -> None:
        """One of a kind that this release does not know is passed over."""
        records: list[tuple[AuditRecord, bool]] = []
        for entry in entries:
            try:
                if entry.kind == journal.NODE:
                    machines.apply(connection, msgspec.json.decode(entry.text, type=NodeState), began)
                elif entry.kind == journal.GAP:
                    gaps.store(connection, msgspec.json.decode(entry.text, type=Interruption))
                elif entry.kind == journal.AUDIT:
                    verified = self._auditor.vouches_for(entry)
                    found = msgspec.json.decode(entry.text, type=list[AuditRecord])
                    records += ((record, verified) for record in found)
            except (msgspec.DecodeError, RecursionError) as error:
                log.warning("an entry of the journal cannot be read", entry=entry.id, error=str(error))
                gaps.store(connection, Interruption(entry.at, entry.at, "an entry of the journal could not be read"))
        self.take_audit(connection, records)
        times = {entry.text: entry.at for entry in entries if entry.kind == journal.RUN}
        if missed := [times[run_id] for run_id in self._take_runs(connection, times.keys())]:
            gaps.store(connection, Interruption(min(missed), max(missed), "runs left Redis before they were recorded"))

    def take_audit(self, connection: Connection, records: Sequence[tuple[AuditRecord, bool]]) -> None:
        """The API has no name for a caller whose token was refused."""
        checked = [(record, verified and bool(record.user)) for record, verified in records]
        audit.store(connection, checked, self._directory.pool)

    def take_nodes(self, connection: Connection, snapshot: journal.Snapshot, began: float) -> None:
        """Makes up for entries that were missed. What the journal has brought since is newer, and stays."""
        known = machines.present(connection)
        for uid, state in snapshot.nodes.items():
            if state.at > (known[uid].at if uid in known else machines.last_change(connection, uid)):
                machines.apply(connection, state, began)
        missing = known.keys() - snapshot.nodes.keys() if snapshot.whole else set()
        for uid in missing and missing - journal.snapshot(self._redis).nodes.keys():  # one may have been on its way
            if known[uid].at < snapshot.at:
                machines.apply(connection, replace(known[uid], gone=True, at=snapshot.at), began)

    def run_ids(self) -> Iterator[list[str]]:
        """All in Redis, a few at a time."""
        redis = self._redis
        return _portions(
            [*status_store.ended_ids(redis), *status_store.skipped_ids(redis), *status_store.live_ids(redis)]
        )

    def take_missing_runs(self, connection: Connection, ids: list[str]) -> None:
        self._take_runs(connection, set(ids) - runs.ended_among(connection, ids))

    def end_lost_runs(self, connection: Connection) -> None:
        """Only once a leader has posted every run that a Node knows of."""
        for ids in _portions(runs.open_ids(connection)):
            lost = runs.find(connection, self._take_runs(connection, ids)).values()
            runs.store(connection, [runs.lost(status, shared_clock.now()) for status in lost], self._directory.pool_of)

    def _take_runs(self, connection: Connection, ids: Collection[str]) -> list[str]:
        """Returns those that Redis does not have."""
        if not ids:
            return []
        found = dict(zip(ids, self._find(list(ids)), strict=True))
        runs.remove(connection, [run_id for run_id, status in found.items() if status and status.id != run_id])
        statuses = {status.id: status for status in found.values() if status and self._worth_keeping(status)}
        runs.store(connection, list(statuses.values()), self._directory.pool_of)
        return [run_id for run_id, status in found.items() if status is None]

    def _find(self, ids: list[str]) -> list[Status | None]:
        try:
            return status_store.find_all(self._redis, ids)
        except msgspec.DecodeError:
            return [None] if len(ids) == 1 else [status for run_id in ids for status in self._find([run_id])]

    def _worth_keeping(self, status: Status) -> bool:
        """A request that the controller has not seen is no run yet."""
        times = (status.created, status.ended or 0, status.deadline or 0, *(item.at for item in status.timeline))
        if status.code == Code.ACCEPTED or not all(0 <= at < END_OF_TIME for at in times):
            return False
        return status.ended is None or status.ended > shared_clock.now() - self._keep


def _portions(ids: list[str]) -> Iterator[list[str]]:
    return (ids[first : first + _RUNS_AT_ONCE] for first in range(0, len(ids), _RUNS_AT_ONCE))
