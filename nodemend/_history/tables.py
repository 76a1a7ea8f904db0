"""The tables, as the newest migration leaves them. Times are seconds since 1970, and no column is ever NULL."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

from nodemend._records.times import END_OF_TIME
from nodemend._text import printable, shorten

OPEN = END_OF_TIME  # as the end of what has not ended, so that one index serves every period
MEMBER, FAULTY = "member", "faulty"  # kinds of span, beside the journal's FAULT and PLANNED

metadata = MetaData()


class _Words(TypeDecorator[str]):
    """PostgreSQL refuses a NUL, and a long value in an index. Anything can write those to Redis."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and shorten(printable(value), 2048)


def _table(name: str, primary: tuple[str, Any], indexes: list[str], /, **columns: Any) -> Table:
    others = (Column(column, kind, nullable=False) for column, kind in columns.items())
    named = (Index("_".join([name, *parts]), *parts) for parts in map(str.split, indexes))
    return Table(name, metadata, Column(*primary, primary_key=True), *others, *named)


_SERIAL = BigInteger().with_variant(Integer, "sqlite")

# One row. Whoever writes locks it first.
progress = _table(
    "progress",
    ("id", Integer),
    [],
    cluster=_Words,
    secret=_Words,  # with which the API signs what it adds to the audit through Redis
    began=Double,
    cursor=_Words,  # the last entry of the journal that is in here
    checked=Double,  # when nothing had come after that
)
runs = _table(
    "runs",
    ("id", _Words),
    ["changed id", "node changed id", "pool changed id", "state changed id", "pool state changed", "ended"],
    node=_Words,
    node_uid=_Words,
    pool=_Words,
    action=_Words,
    state=_Words,
    changed=Double,
    ended=Double,
    status=Text,  # a Status as JSON, with its timeline, steps and Jobs
)
nodes = _table(
    "nodes",
    ("uid", _Words),
    ["machine"],
    machine=_Words,
    gone=Boolean,
    changed=Double,
    state=Text,  # its last NodeState, as JSON
)
# Its id is its system UUID in one byte order, or else `node:` and the UID of its Node.
machines = _table(
    "machines",
    ("id", _Words),
    [],
    system_uuid=_Words,
    node=_Words,
    node_uid=_Words,
    pool=_Words,
    gpus=Integer,
    verified=Double,
    lemon_since=Double,  # 0 if it is none
    drained_for=_Words,  # the key of the last drain that it got as a lemon
)
# A time for which a node is a MEMBER of its pool, is out of service for a FAULT or for PLANNED work, or is FAULTY.
# A node's spans of one kind never overlap, so hours are sums. One is cut in two where its pool or GPU count changes.
spans = _table(
    "spans",
    ("id", _SERIAL),
    ["kind ended", "node_uid ended", "machine began"],
    kind=_Words,
    node_uid=_Words,
    machine=_Words,
    pool=_Words,
    node=_Words,
    gpus=Integer,
    began=Double,
    ended=Double,
    since=Double,  # the beginning of its first part
    cause=_Words,
    step=_Words,
    attended=Boolean,
    cure=_Words,  # empty unless it ended in a repair
)
faults = _table(
    "faults",
    ("id", _SERIAL),
    ["ended", "node_uid ended"],
    node_uid=_Words,
    machine=_Words,
    pool=_Words,
    key=_Words,
    cause=_Words,
    what=_Words,
    began=Double,
    ended=Double,
)
audit = _table(
    "audit",
    ("id", _Words),
    ["at id", "node at id", "pool at id", "username at id"],
    at=Double,
    username=_Words,
    verified=Boolean,
    action=_Words,
    node=_Words,
    pool=_Words,
    reason=_Words,
    options=Text,  # JSON
    answer=_Words,
    detail=_Words,
    run=_Words,
    final=Boolean,  # the answer is the controller's
)
gaps = _table("gaps", ("id", _SERIAL), [], began=Double, ended=Double, why=_Words)
