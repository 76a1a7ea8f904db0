"""The first schema."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision, down_revision = "0001", None

_SERIAL = BigInteger().with_variant(Integer, "sqlite")
_INDEXES = {
    "runs": ["changed id", "node changed id", "pool changed id", "state changed id", "pool state changed", "ended"],
    "spans": ["kind ended", "node_uid ended", "machine began"],
    "faults": ["ended", "node_uid ended"],
    "nodes": ["machine"],
    "audit": ["at id", "node at id", "pool at id", "username at id"],
}


def upgrade() -> None:
    where = {"node_uid": Text, "machine": Text, "pool": Text}
    times = {"began": Double, "ended": Double}
    _table("progress", ("id", Integer), cluster=Text, secret=Text, began=Double, cursor=Text, checked=Double)
    run = {"node": Text, "node_uid": Text, "pool": Text, "action": Text, "state": Text}
    _table("runs", ("id", Text), **run, changed=Double, ended=Double, status=Text)
    _table("nodes", ("uid", Text), machine=Text, gone=Boolean, changed=Double, state=Text)
    machine = {"system_uuid": Text, "node": Text, "node_uid": Text, "pool": Text, "gpus": Integer}
    _table("machines", ("id", Text), **machine, verified=Double, lemon_since=Double, drained_for=Text)
    repair = {"since": Double, "cause": Text, "step": Text, "attended": Boolean, "cure": Text}
    _table("spans", ("id", _SERIAL), kind=Text, **where, node=Text, gpus=Integer, **times, **repair)
    _table("faults", ("id", _SERIAL), **where, key=Text, cause=Text, what=Text, **times)
    asked = {"at": Double, "username": Text, "verified": Boolean, "action": Text, "node": Text, "pool": Text}
    answered = {"answer": Text, "detail": Text, "run": Text, "final": Boolean}
    _table("audit", ("id", Text), **asked, reason=Text, options=Text, **answered)
    _table("gaps", ("id", _SERIAL), **times, why=Text)
    for table, indexes in _INDEXES.items():
        for columns in map(str.split, indexes):
            op.create_index("_".join([table, *columns]), table, columns)


def _table(name: str, primary: tuple[str, Any], /, **columns: Any) -> None:
    others = (Column(column, kind, nullable=False) for column, kind in columns.items())
    op.create_table(name, Column(*primary, primary_key=True), *others)
