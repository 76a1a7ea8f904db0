"""`POST /v1/health-events` and `POST /v1/alertmanager`."""

import asyncio
from collections.abc import Callable, Sequence

from aiohttp import web
from aiohttp.typedefs import Handler

from nodemend._errors import InvalidInputError
from nodemend._intake import alerts, documents, events
from nodemend._records.health_events import HealthEvent
from nodemend._store import metrics
from nodemend.workers.intake.intake import Intake, RefusalError

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "1"}}


def routes(intake: Intake, node_labels: Sequence[str]) -> list[web.RouteDef]:
    def take_events(body: bytes) -> dict[str, int]:
        return {"accepted": intake.take(lambda: events.parse_batch(documents.items(_parsed(body))))}

    def take_alerts(body: bytes) -> dict[str, int]:
        skipped = 0

        def parse() -> list[HealthEvent]:
            nonlocal skipped
            document, *more = _parsed(body)
            if more:
                raise InvalidInputError("expected one JSON object")
            found, skipped = alerts.parse_alerts(document, node_labels)
            return found

        accepted = intake.take(parse)
        intake.count(metrics.NODELESS, amount=skipped)
        return {"accepted": accepted, "skipped": skipped}

    return [
        web.post("/v1/health-events", _handler(intake, take_events)),
        web.post("/v1/alertmanager", _handler(intake, take_alerts)),
    ]


def _parsed(body: bytes) -> list[object]:
    if not (found := documents.parse_json(body)):
        raise InvalidInputError("the body is empty")
    return found


def _handler(intake: Intake, take: Callable[[bytes], dict[str, int]]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            if "Origin" in request.headers:  # any page that an operator opens could otherwise post to loopback
                raise RefusalError(403, "requests from web pages are refused")
            intake.check(request.headers.get("Authorization", ""))
            return web.json_response(await asyncio.to_thread(take, await _body(request)), status=202)
        except RefusalError as refusal:
            await asyncio.to_thread(intake.count_refusal, refusal)
            headers = _HEADERS.get(refusal.status)
            return web.json_response({"error": str(refusal)}, status=refusal.status, headers=headers)

    return handle


async def _body(request: web.Request) -> bytes:
    too_large = RefusalError(413, documents.TOO_LARGE)
    if (request.content_length or 0) > documents.BODY_BYTES:
        raise too_large
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except (web.RequestPayloadError, ConnectionError):
        raise RefusalError(400, "the body could not be read") from None
