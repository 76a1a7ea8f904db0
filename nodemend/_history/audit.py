"""Who asked for what. Of one request, the API knows who really asked, and the controller what came of it."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, delete, insert, select

from nodemend._history import pages
from nodemend._history.tables import audit
from nodemend._records.history import AuditEntry
from nodemend._records.journal import AuditRecord
from nodemend._records.questions import Page, Question

_ANSWER = ("answer", "detail", "final")
_OPTIONS_BYTES = 32 << 10
_AT_ONCE = 1000


def store(connection: Connection, records: Sequence[tuple[AuditRecord, bool]], pool_of: Callable[[str], str]) -> None:
    """Each comes with whether its name is verified. `pool_of` is for a node that the controller did not know."""
    for first in range(0, len(records), _AT_ONCE):
        some = records[first : first + _AT_ONCE]
        found = connection.execute(select(audit).where(audit.c.id.in_({_id(record) for record, _ in some})))
        rows = {row.id: row._asdict() for row in found}
        connection.execute(delete(audit).where(audit.c.id.in_(rows)))
        for record, verified in some:
            row = _row(record, verified, record.pool or (record.node and pool_of(record.node)))
            rows[row["id"]] = _merged(rows[row["id"]], row) if row["id"] in rows else row
        connection.execute(insert(audit), list(rows.values()))


def page(connection: Connection, question: Question) -> Page[AuditEntry]:
    query = select(audit)
    if question.user is not None:
        query = query.where(audit.c.username == question.user)
    if question.outcomes:
        query = query.where(audit.c.answer.in_(question.outcomes))
    rows, more = pages.page(connection, query, audit.c.at, question)
    entries = [
        AuditEntry(
            **{name: getattr(row, name) for name in ("id", "verified", "action", "reason", "answer", "detail")},
            node=row.node or None,
            pool=row.pool or None,
            run=row.run or None,
            at=datetime.fromtimestamp(row.at, UTC),
            user=row.username,
            options=msgspec.json.decode(row.options),
        )
        for row in rows
    ]
    return Page(entries, more)


def _id(record: AuditRecord) -> str:
    """As it is stored, whatever was written to Redis."""
    return record.id.encode("unicode_escape").decode()[:128]


def _row(record: AuditRecord, verified: bool, pool: str) -> dict[str, Any]:
    options = msgspec.json.encode(record.options)
    same = {name: getattr(record, name) for name in ("at", "action", "node", "reason", "run", *_ANSWER)}
    return same | {
        "id": _id(record),
        "username": record.user,
        "verified": verified,
        "pool": pool,
        "options": options.decode() if len(options) <= _OPTIONS_BYTES else '{"too_large": true}',
    }


def _merged(known: dict[str, Any], row: dict[str, Any]) -> dict[str, Any]:
    """Nothing that comes through Redis changes who asked, or for what."""
    asked = row if row["verified"] and not known["verified"] else known
    answered = known if known["final"] and not row["final"] else row
    return asked | {name: answered[name] for name in _ANSWER} | {"run": row["run"] or known["run"]}
