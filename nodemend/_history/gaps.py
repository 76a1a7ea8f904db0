"""The times of which the history may lack something."""

from datetime import UTC, datetime

from sqlalchemy import Connection, delete, insert, select

from nodemend._history.tables import gaps
from nodemend._records.history import Gap
from nodemend._records.journal import Interruption

_SHOWN = 100
_NOTABLE_SECONDS = 60


def store(connection: Connection, gap: Interruption) -> None:
    """It takes in those with the same cause that it touches."""
    touching = (gaps.c.why == gap.why, gaps.c.began <= gap.until + 1, gaps.c.ended >= gap.since - 1)
    rows = connection.execute(delete(gaps).where(*touching).returning(gaps.c.began, gaps.c.ended)).all()
    times = [gap.since, gap.until, *(at for row in rows for at in row)]
    connection.execute(insert(gaps).values(began=min(times), ended=max(times), why=gap.why))


def between(connection: Connection, since: float, until: float) -> list[Gap]:
    """The latest first."""
    query = select(gaps).where(gaps.c.ended >= since, gaps.c.began <= until).order_by(gaps.c.ended.desc())
    return [
        Gap(since=datetime.fromtimestamp(row.began, UTC), until=datetime.fromtimestamp(row.ended, UTC), why=row.why)
        for row in connection.execute(query.limit(_SHOWN))
    ]


def last_notable(connection: Connection) -> tuple[float, str]:
    """Its end and its cause. A failover of Redis leaves a gap of seconds, which should wake nobody."""
    query = select(gaps).where(gaps.c.ended - gaps.c.began > _NOTABLE_SECONDS).order_by(gaps.c.ended.desc())
    row = connection.execute(query.limit(1)).first()
    return (row.ended, row.why) if row else (0, "")
