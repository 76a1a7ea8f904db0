"""The route of the stream of changes."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.sse import EventSourceResponse
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from nodemend import _arguments as arguments
from nodemend.workers.api import rules
from nodemend.workers.api.document import answers
from nodemend.workers.api.live import Rendered
from nodemend.workers.api.models import ChangesQuery
from nodemend.workers.api.stream import Stream
from nodemend.workers.api.subscribers import Subscriber

router = APIRouter()


async def _subscription(reader: rules.Lists) -> AsyncIterator[Subscriber[Rendered]]:
    with reader.services.subscribers.subscription(reader.call.name) as subscriber:
        yield subscriber


@router.get("/changes", **answers(None, also=[EventSourceResponse.media_type]))
async def changes(
    reader: rules.Lists,
    query: Annotated[ChangesQuery, Query()],
    subscriber: Annotated[Subscriber[Rendered], Depends(_subscription)],
) -> Response:
    """`reset` comes first, and again whenever the lists must be read anew. Then come `run`, `node`, `gone` and `fleet`.

    `error` ends the stream, as when the caller loses a right.
    """
    if query.node is not None:
        await run_in_threadpool(reader.require_nodes, [arguments.node(query.node)])
    return EventSourceResponse(Stream(reader, query, subscriber).lines(), headers={"X-Accel-Buffering": "no"})
