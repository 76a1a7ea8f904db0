"""One caller's stream of changes, as server-sent events.

A storm must not cost more for each stream that watches it. So the first stream to send a change of a node or of the
fleet keeps the event's text with that change, where the others find it; and the more streams there are, the longer
each lets changes gather. They all end that pause at the same moments. Otherwise one of them would be awake for every
change, and write a text that is outdated before the next stream needs it.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator

import msgspec
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from starlette.concurrency import run_in_threadpool

from nodemend._client.wire import Problem
from nodemend._errors import NodemendError, UnavailableError
from nodemend.workers.api.directory import Listed
from nodemend.workers.api.live import Rendered
from nodemend.workers.api.models import ChangesQuery
from nodemend.workers.api.nodes import shown_nodes
from nodemend.workers.api.problems import kind_of
from nodemend.workers.api.reader import Reader, pool_of_node
from nodemend.workers.api.subscribers import Changes, Subscriber, Texts

_CHECK_SECONDS = 1  # between two checks of the caller's rights, and two lines at most
_GATHER_SECONDS, _GATHER_SECONDS_A_STREAM = 0.05, 0.015


class Stream:
    def __init__(self, reader: Reader, query: ChangesQuery, subscriber: Subscriber[Rendered]) -> None:
        self._reader, self._query, self._subscriber = reader, query, subscriber
        self._services, self._checked_at = reader.services, time.monotonic()
        self._labels, self._shown = frozenset(query.label), self._visible_nodes()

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
                    period = self._gather_seconds() if text else _GATHER_SECONDS
                    await asyncio.sleep(period - wrote_at % period)
        except NodemendError as error:
            yield _event("error", Problem(str(error), kind_of(error).code))

    def _gather_seconds(self) -> float:
        if self._query.brief:
            return _GATHER_SECONDS
        return min(max(self._services.subscribers.count * _GATHER_SECONDS_A_STREAM, _GATHER_SECONDS), _CHECK_SECONDS)

    def _check(self) -> bool:
        """Returns whether the caller's pools have changed."""
        before, reader = self._reader.pools, Reader.of(self._reader.call)
        reader.require_some()
        if (node := self._query.node) and reader.pools is not None:
            reader.require(pool_of_node(reader.call, node, self._services.directory.get(node)), node)
        if problem := self._services.live.problem:
            raise UnavailableError(problem)
        if not self._query.brief:
            self._services.directory.require_fresh()
        self._reader = reader
        return reader.pools != before

    async def _text(self, found: Changes[Rendered]) -> bytes:
        if found.everything:
            self._shown = self._visible_nodes()
            return _event("reset", {})
        only = self._query.node
        runs = [one for one in found.runs.values() if only in (None, one.status.node)] if self._query.runs else []
        runs = [one for one in runs if self._reader.sees(one.status)]
        if self._query.brief:
            return _event("changed", {}) if runs or found.fleet is not None else b""
        nodes = {name: texts for name, texts in found.nodes.items() if only in (None, name)}
        if not (runs or nodes or found.fleet is not None):
            return b""
        of_runs = (_event("run", self._reader.run(one)) for one in runs)
        text = await run_in_threadpool(b"".join, of_runs) if runs else b""
        known = map(self._services.directory.get, sorted(nodes))
        listed = [one for one in known if one and self._reader.may_get(one.pool)]
        async with self._services.subscribers.writing:
            unwritten = [one for one in listed if self._key(one.pool) not in nodes[one.name]]
            fleet = None if found.fleet is None or self._reader.pools in found.fleet else found.fleet
            if unwritten or fleet is not None:
                await run_in_threadpool(self._write, unwritten, nodes, fleet)
        return text + b"".join(self._written(listed, nodes, found.fleet))

    def _key(self, pool: str) -> tuple[str, frozenset[str]]:
        """Of a node's text. Another stream may have found the node in a pool that this caller must not see."""
        return pool, self._labels

    def _write(self, listed: list[Listed], nodes: dict[str, Texts], fleet: Texts | None) -> None:
        for node in shown_nodes(self._services, listed, self._labels):
            nodes[node.node][self._key(node.pool)] = _event("node", node)
        if fleet is not None:
            fleet[self._reader.pools] = _event("fleet", self._reader.fleet())

    def _written(self, listed: list[Listed], nodes: dict[str, Texts], fleet: Texts | None) -> Iterator[bytes]:
        yield from (nodes[one.name][self._key(one.pool)] for one in listed)
        present = {one.name for one in listed}
        for name in sorted(nodes.keys() - present):
            if self._shown is None or name in self._shown:
                yield _event("gone", {"node": name})
        if self._shown is not None:
            self._shown.difference_update(nodes)
            self._shown |= present
        if fleet is not None:
            yield fleet[self._reader.pools]

    def _visible_nodes(self) -> set[str] | None:
        """Those whose going the caller may learn of. None stands for all."""
        if self._reader.pools is None or self._query.brief:
            return None
        directory = self._services.directory
        return {name for name in directory.names() if self._reader.may_get(directory.pool(name))}


def _event(name: str, data: object) -> bytes:
    return format_sse_event(event=name, data_str=msgspec.json.encode(data).decode())
