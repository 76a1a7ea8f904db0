"""The stream of changes, as server-sent events."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, Query
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from nodemend import _arguments as arguments
from nodemend._errors import NodemendError, UnavailableError
from nodemend.workers.api import rules
from nodemend.workers.api.document import answers
from nodemend.workers.api.live import Rendered
from nodemend.workers.api.models import ChangesQuery
from nodemend.workers.api.problems import Problem, kind_of
from nodemend.workers.api.reader import Reader, pool_of_node
from nodemend.workers.api.routes.status import shown_nodes
from nodemend.workers.api.subscribers import Changes, Subscriber

router = APIRouter()

_CHECK_SECONDS = 1  # between two checks of the caller's rights, and two lines at most
_GATHER_SECONDS = 0.05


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
    return EventSourceResponse(_Stream(reader, query, subscriber).lines(), headers={"X-Accel-Buffering": "no"})


class _Stream:
    def __init__(self, reader: Reader, query: ChangesQuery, subscriber: Subscriber[Rendered]) -> None:
        self._reader, self._query, self._subscriber = reader, query, subscriber
        self._services, self._checked_at = reader.services, time.monotonic()
        self._shown = self._visible_nodes()

    async def lines(self) -> AsyncIterator[bytes]:
        ends = time.monotonic() + (math.inf if self._query.seconds is None else self._query.seconds)
        yield _event("reset", {})
        wrote_at = time.monotonic()
        try:
            while not self._services.stop.is_set() and (now := time.monotonic()) < ends:
                found = await self._subscriber.take(min(wrote_at + _CHECK_SECONDS, ends) - now)
                if time.monotonic() - self._checked_at >= _CHECK_SECONDS:
                    self._checked_at = time.monotonic()
                    await self._reader.call.authenticate()
                    found.everything |= await run_in_threadpool(self._check)
                text = await self._text(found)
                if text or time.monotonic() - wrote_at >= _CHECK_SECONDS:
                    yield text or KEEPALIVE_COMMENT
                    wrote_at = time.monotonic()
                    await asyncio.sleep(_GATHER_SECONDS)
        except NodemendError as error:
            yield _event("error", Problem(str(error), kind_of(error).code))

    def _check(self) -> bool:
        """Returns whether the caller's pools have changed."""
        before, reader = self._reader.pools, Reader.of(self._reader.call)
        reader.require_some()
        if (node := self._query.node) and reader.pools is not None:
            reader.require(pool_of_node(reader.call, node, self._services.directory.get(node)), node)
        if problem := self._services.live.problem:
            raise UnavailableError(problem)
        self._reader = reader
        return reader.pools != before

    async def _text(self, found: Changes[Rendered]) -> bytes:
        if found.everything:
            self._shown = self._visible_nodes()
            return _event("reset", {})
        only = self._query.node
        runs = [one for one in found.runs.values() if only in (None, one.status.node) and self._reader.sees(one.status)]
        if self._query.brief:
            return _event("changed", {}) if runs or found.fleet else b""
        nodes = {name for name in found.nodes if only in (None, name)}
        if not (runs or nodes or found.fleet):
            return b""
        return await run_in_threadpool(b"".join, self._events(runs, nodes, fleet=found.fleet))

    def _events(self, runs: list[Rendered], nodes: set[str], *, fleet: bool) -> Iterator[bytes]:
        reader = self._reader
        yield from (_event("run", reader.run(one)) for one in runs)
        listed = [one for one in map(self._services.directory.get, sorted(nodes)) if one and reader.may_get(one.pool)]
        yield from (_event("node", node) for node in shown_nodes(reader, listed, ()))
        present = {one.name for one in listed}
        for name in sorted(nodes - present):
            if self._shown is None or name in self._shown:
                yield _event("gone", {"node": name})
        if self._shown is not None:
            self._shown -= nodes
            self._shown |= present
        if fleet:
            yield _event("fleet", reader.fleet())

    def _visible_nodes(self) -> set[str] | None:
        """Those whose going the caller may learn of. None stands for all."""
        if self._reader.pools is None or self._query.brief:
            return None
        directory = self._services.directory
        return {name for name in directory.names() if self._reader.may_get(directory.pool(name))}


def _event(name: str, data: object) -> bytes:
    return format_sse_event(event=name, data_str=msgspec.json.encode(data).decode())
