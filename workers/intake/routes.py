"""`POST /v1/health-events` and `POST /v1/alertmanager`."""

from collections.abc import Callable, Iterator, Sequence

from aiohttp import web

from nodemend._errors import InvalidInputError
from nodemend._intake import alerts, documents, events
from nodemend._records.health_events import HealthEvent
from nodemend.workers.intake.bodies import Bodies
from nodemend.workers.intake.intake import Batch, Intake, Taken
from nodemend.workers.intake.refusals import RefusalError
from nodemend.workers.intake.slots import Usage

Parsed = Iterator[HealthEvent | events.Skipped]

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "1"}}


def routes(intake: Intake, node_labels: Sequence[str]) -> list[web.RouteDef]:
    handlers = _Handlers(intake, node_labels)
    return [web.post("/v1/health-events", handlers.events), web.post("/v1/alertmanager", handlers.alerts)]


class _Handlers:
    def __init__(self, intake: Intake, node_labels: Sequence[str]) -> None:
        self._intake, self._node_labels = intake, node_labels
        self._bodies, self._usage = Bodies(), Usage()

    async def events(self, request: web.Request) -> web.Response:
        lenient = "handling=lenient" in request.headers.get("Prefer", "")  # the relay asks for that
        try:
            node = await self._intake.check_relay(_authorization(request))
            taken = await self._take(request, _parse_events, lenient=lenient, node=node)
        except RefusalError as refusal:
            self._intake.reports.refused(refusal, request.path)
            if lenient and refusal.status in (400, 413):
                self._intake.reports.set_aside("a batch of health events", str(refusal))
            return _refuse(refusal.status, refusal)
        return web.json_response({"accepted": taken.accepted}, status=202)

    async def alerts(self, request: web.Request) -> web.Response:
        try:
            self._intake.check(_authorization(request))
            taken = await self._take(request, self._parse_alerts, lenient=True)
        except RefusalError as refusal:
            self._intake.reports.refused(refusal, request.path)
            if refusal.status in (400, 413):
                self._intake.reports.set_aside("a webhook from Alertmanager", str(refusal))
            return _refuse(503 if refusal.status == 429 else refusal.status, refusal)  # it retries only 5xx
        causes = [one.cause for one in taken.skipped if one.cause != "truncated"]
        if "invalid" in causes:
            self._intake.reports.refused_in_part()
        return web.json_response({"accepted": taken.accepted, "skipped": len(causes)}, status=202)

    async def _take(
        self, request: web.Request, parse: Callable[[bytes], Parsed], *, lenient: bool, node: str | None = None
    ) -> Taken:
        host, port, *_ = request.get_extra_info("peername") or ("", 0)
        rank = self._usage.rank(f"{host}:{port}")
        body = await self._bodies.read(request, rank)
        try:
            size = body.size()
        except InvalidInputError as error:
            raise RefusalError(400, str(error)) from None
        return await self._intake.take(Batch(size, rank, lambda: parse(body.content()), lenient, node))

    def _parse_alerts(self, body: bytes) -> Parsed:
        document, *more = _documents(body)
        if more:
            raise InvalidInputError("expected one JSON object")
        return alerts.parse_alerts(document, self._node_labels)


def _authorization(request: web.Request) -> str:
    if "Origin" in request.headers:  # any page that an operator opens could otherwise post to loopback
        raise RefusalError(403, "requests from web pages are refused")
    return request.headers.get("Authorization", "")


def _parse_events(body: bytes) -> Parsed:
    items = documents.items(_documents(body))
    events.require_batch_size(len(items))
    return events.parse_each(items)


def _documents(body: bytes) -> list[object]:
    if not (found := documents.parse_json(body)):
        raise InvalidInputError("the body is empty")
    return found


def _refuse(status: int, refusal: RefusalError) -> web.Response:
    return web.json_response({"error": str(refusal)}, status=status, headers=_HEADERS.get(status))
