"""`history.keep`."""

from sqlalchemy import Connection, delete, exists, select, update

from nodemend._history.tables import audit, faults, gaps, machines, nodes, progress, runs, spans

_AT_ONCE = 2000
_UNKNOWN_NAMES_KEPT = 10_000  # of skipped runs: a publisher can make up names without end


def prune(connection: Connection, before: float) -> bool:
    """Deletes some of what ended before then, and returns whether more is left."""
    unknown = select(runs.c.id).where(runs.c.state == "skipped", runs.c.node_uid == "").order_by(runs.c.changed.desc())
    expired = [
        *((one.c.id, select(one.c.id).where(one.c.ended < before)) for one in (runs, spans, faults, gaps)),
        (runs.c.id, unknown.offset(_UNKNOWN_NAMES_KEPT)),
        (audit.c.id, select(audit.c.id).where(audit.c.at < before)),
        (nodes.c.uid, select(nodes.c.uid).where(nodes.c.gone, nodes.c.changed < before)),
    ]
    numbers = [
        connection.execute(delete(key.table).where(key.in_(rows.limit(_AT_ONCE).correlate(None)))).rowcount
        for key, rows in expired
    ]
    connection.execute(delete(machines).where(~exists().where(nodes.c.uid == machines.c.node_uid)))
    connection.execute(update(progress).where(progress.c.began < before).values(began=before))
    return _AT_ONCE in numbers
