"""Newest first, a page at a time. A cursor names the last row, so a deep page costs no more than the first."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, Select, literal, tuple_

from nodemend._errors import InvalidInputError
from nodemend._records.questions import Question


def cursor_for(at: float, row_id: str) -> str:
    return urlsafe_b64encode(msgspec.json.encode([at, row_id])).decode()


def position_of(cursor: str) -> tuple[float, str]:
    try:
        return msgspec.json.decode(urlsafe_b64decode(cursor), type=tuple[float, str])
    except ValueError:
        raise InvalidInputError("cursor: it is not the `next` of an earlier page") from None


def page(
    connection: Connection, query: Select[Any], at: ColumnElement[float], question: Question
) -> tuple[Sequence[Row[Any]], str | None]:
    """`query` selects a whole table that has the columns `id`, `node` and `pool`."""
    columns = query.selected_columns
    if question.since is not None:
        query = query.where(at >= question.since)
    if question.until is not None:
        query = query.where(at <= question.until)
    if question.node:
        query = query.where(columns.node == question.node)
    if question.pools is not None:
        query = query.where(columns.pool.in_(question.pools))
    if question.cursor:
        last_at, last_id = position_of(question.cursor)
        query = query.where(tuple_(at, columns.id) < tuple_(literal(last_at), literal(last_id, columns.id.type)))
    rows = connection.execute(query.order_by(at.desc(), columns.id.desc()).limit(question.limit + 1)).all()
    if len(rows) <= question.limit:
        return rows, None
    last = rows[question.limit - 1]
    return rows[: question.limit], cursor_for(getattr(last, str(at.key)), last.id)
