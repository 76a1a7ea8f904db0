"""The routes that ask the engine for something."""

from typing import Annotated

from fastapi import APIRouter, Query
from msgspec import Struct
from msgspec.structs import replace
from starlette.responses import Response

from nodemend import _arguments as arguments
from nodemend._client import asking
from nodemend._client.wire import Batch, Steered, WireRun
from nodemend._errors import InvalidInputError, RefusedError
from nodemend._intake import documents
from nodemend._intake.events import parse_batch
from nodemend._records.health_events import HealthEvent
from nodemend._records.questions import Page
from nodemend._records.reports import Preview
from nodemend.workers.api import rules
from nodemend.workers.api.document import answers, json, schema
from nodemend.workers.api.models import (
    BatchBody,
    CommandBody,
    CommandName,
    CommandsBody,
    Detail,
    NodeInPath,
    ReasonBody,
    RequestId,
    RunBody,
)

router = APIRouter()

_Detail = Annotated[Detail, Query()]


class Paused(Struct):
    paused: bool


class Published(Struct):
    accepted: int


@router.post("/runs", **answers(WireRun, 202))
def submit(actor: rules.Acts, body: RunBody, key: RequestId, query: _Detail) -> Response:
    """Ask for a cordon, a drain, a reboot or a termination."""
    _, [status] = actor.submit(body.request(), [arguments.node(body.node)], key, batch=False)
    return json(actor.run(status, full=query.full), 202)


@router.post("/batches", **answers(Batch, 202))
def submit_batch(actor: rules.Acts, body: BatchBody, key: RequestId, query: _Detail) -> Response:
    """The same for many nodes, all or none."""
    nodes = arguments.nodes(body.nodes)
    batch, statuses = actor.submit(replace(body.request(), **body.options(len(nodes))), nodes, key, batch=True)
    return json(Batch(batch, [actor.run(status, full=query.full) for status in statuses]), 202)


@router.post("/previews", **answers(Page[Preview]))
def preview(reader: rules.Nodes, body: BatchBody) -> Response:
    """What that would do now. It changes nothing."""
    nodes = arguments.nodes(body.nodes)
    request = replace(asking.to_preview(body.request(), len(nodes), body.options(len(nodes))), by=reader.call.name)
    reader.require_nodes(nodes)
    return json(Page([reader.preview(one) for one in reader.services.session.preview(nodes, request)]))


@router.post("/nodes/{node}/commands/{command}", **answers(WireRun))
def steer_one(
    actor: rules.Acts,
    node: NodeInPath,
    command: CommandName,
    key: RequestId,
    query: _Detail,
    body: CommandBody | None = None,
) -> Response:
    """Steer one node's run, or fence the node. It answers once the controller has."""
    [result] = actor.steer((body or CommandBody()).commands(command, [node]), key)
    if isinstance(result, RefusedError):
        raise result
    return json(actor.run(result, full=query.full))


@router.post("/commands", **answers(Page[Steered]))
def steer(actor: rules.Acts, body: CommandsBody, key: RequestId, query: _Detail) -> Response:
    """The same for many nodes. It is allowed for all or for none, and the controller then answers for each."""
    nodes = arguments.nodes(body.nodes)
    steered = [
        Steered(node, None, str(result))
        if isinstance(result, RefusedError)
        else Steered(node, actor.run(result, full=query.full), None)
        for node, result in zip(nodes, actor.steer(body.commands(body.command, nodes), key), strict=True)
    ]
    return json(Page(steered))


@router.post("/pause", **answers(Paused))
def pause(actor: rules.Acts, key: RequestId, body: ReasonBody | None = None) -> Response:
    """Cordon and drain nothing new until `resume`."""
    return json(Paused(actor.order_the_fleet("pause", body.reason if body else "", key)))


@router.post("/resume", **answers(Paused))
def resume(actor: rules.Acts, key: RequestId, body: ReasonBody | None = None) -> Response:
    """Let queued runs start again."""
    return json(Paused(actor.order_the_fleet("resume", body.reason if body else "", key)))


class Events(Struct):
    events: list[HealthEvent]


_EVENTS = {"required": True, "content": {"application/json": {"schema": schema(Events)}}}


@router.post("/health-events", **answers(Published, 202), openapi_extra={"requestBody": _EVENTS})
def publish(actor: rules.Acts) -> Response:
    """Send health events, in any form that the controller's intake takes. If one is invalid, none is stored."""
    actor.require_publish()
    if not actor.call.documents:
        raise InvalidInputError("body: it is empty")
    actor.publish(events := parse_batch(documents.items(actor.call.documents)))
    return json(Published(len(events)), 202)
