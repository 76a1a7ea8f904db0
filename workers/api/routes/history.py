"""The routes that show the past."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Annotated, Any, TypeVar

import msgspec
from anyio import from_thread
from fastapi import APIRouter, Query
from msgspec.structs import replace
from starlette.responses import Response, StreamingResponse

from nodemend import _arguments as arguments
from nodemend import _csv
from nodemend._client.wire import WireRun
from nodemend._errors import ForbiddenError, InvalidInputError
from nodemend._records.history import AuditEntry, Gap, Report
from nodemend._records.questions import Page, Question
from nodemend._records.status import Status
from nodemend._text import printable
from nodemend._values.uuids import is_uuid
from nodemend.workers.api import rules
from nodemend.workers.api.document import answers, json
from nodemend.workers.api.models import AuditQuery, HistoryQuery, Period, ReportQuery
from nodemend.workers.api.reader import Reader

T = TypeVar("T")

router = APIRouter()

_CSV = "text/csv"
_EXPORTED_AT_ONCE = 500


@router.get("/history", **answers(Page[WireRun], also=[_CSV]))
def history(reader: rules.Lists, query: Annotated[HistoryQuery, Query()]) -> Response:
    """The runs that have ended or come to rest, newest first."""
    outcomes = tuple(arguments.outcomes(query.outcome))
    if query.system_uuid is not None and not is_uuid(query.system_uuid):
        raise InvalidInputError("system_uuid: it is no UUID, or one that identifies no machine")
    wanted = {"outcomes": outcomes, "system_uuid": query.system_uuid}
    question, ask = query.paged("history", reader.among(query.pools), **wanted), reader.services.answers.history

    def row(status: Status) -> Any:
        return msgspec.json.decode(reader.run(replace(status, timeline=[])))

    if query.format == "csv":
        return _export(reader, question, ask, _csv.RUN_COLUMNS, row)
    page = ask(question)
    return json(Page([reader.run(status, full=query.full) for status in page.items], page.next))


@router.get("/audit", **answers(Page[AuditEntry], also=[_CSV]))
def audit(reader: rules.Lists, query: Annotated[AuditQuery, Query()]) -> Response:
    """Who asked for what, newest first. An entry with no pool shows only to a caller who may `get` all."""
    wanted = {"outcomes": tuple(arguments.answers(query.answer)), "user": query.user and printable(query.user)}
    question, ask = query.paged("audit", reader.among(query.pools), **wanted), reader.services.answers.audit
    if query.format == "csv":
        return _export(reader, question, ask, _csv.AUDIT_COLUMNS, lambda entry: reader.entry(entry).to_dict())
    page = ask(question)
    return json(Page(list(map(reader.entry, page.items)), page.next))


@router.get("/report", **answers(Report, also=[_CSV]))
def report(reader: rules.Lists, query: Annotated[ReportQuery, Query()]) -> Response:
    """What was lost in a period, and to what. By default that is the last 30 days."""
    question = query.question("report", pools=reader.among(query.pools))
    arguments.period(question.since, question.until)
    found = reader.services.answers.report(question)
    if query.format == "csv":
        return Response(_csv.of_a_report(found, query.table), headers=_download(query.table), media_type=_CSV)
    return json(found)


@router.get("/gaps", **answers(Page[Gap]))
def gaps(reader: rules.Lists, query: Annotated[Period, Query()]) -> Response:
    """The latest 100 times of which the history may lack something."""
    return json(reader.services.answers.gaps(query.question("gaps")))


def _export(
    reader: Reader, question: Question, ask: Callable[[Question], Page[T]], columns: Any, row: Callable[[T], Any]
) -> Response:
    """A page at a time, for as long as the caller's rights stay as they were."""
    first = ask(question := replace(question, limit=_EXPORTED_AT_ONCE))

    def others() -> Iterator[Page[T]]:
        page = first
        while page.next:
            from_thread.run(reader.call.authenticate)
            if Reader.of(reader.call).pools != reader.pools:
                raise ForbiddenError(f"the rights of {reader.call.name} have changed during an export")
            yield (page := ask(replace(question, cursor=page.next)))

    pieces = _csv.encode(columns, (map(row, page.items) for page in chain([first], others())))
    return StreamingResponse(pieces, headers=_download(question.about), media_type=_CSV)


def _download(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="nodemend-{name}.csv"'}
