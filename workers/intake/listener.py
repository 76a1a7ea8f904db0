"""Accepts HTTP connections, and keeps them within the process's files and memory.

No connection is turned away for being one too many, since it may be the kubelet's probe or a node's only fault. The
one that has been silent longest is closed in its place.
"""

import asyncio
import socket
import ssl
import sys
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from nodemend.workers.intake.refusals import BusyError
from nodemend.workers.intake.slots import Slots
from nodemend.workers.intake.throttled_log import ThrottledLog
from nodemend.workers.sockets import files_for_each_server

_CONNECTIONS = 4096
_TLS_CONNECTIONS = 128  # asyncio buffers up to 0.7 MB for each
_BUFFERED_BYTES = 32 << 20  # of headers and small bodies, over all connections
_READ_BYTES, _STREAMING_READ_BYTES = 8 << 10, 256 << 10
_KERNEL_BUFFER_BYTES = 128 << 10  # it counts toward a container's memory too
_FIRST_SECONDS = 0.1  # in which a new connection is not closed to make room
_HANDSHAKE_SECONDS = 10


class Connection(asyncio.BufferedProtocol):
    """Stands between a transport and aiohttp's protocol, to choose the size of each read and to count it."""

    def __init__(self, listener: "Listener", http: asyncio.Protocol) -> None:
        self.accepted, self.buffered = time.monotonic(), 0
        self.request: web.Request | None = None
        self.handshake: asyncio.Task[None] | None = None
        self._listener, self._http, self._streaming = listener, http, False
        self._transport: asyncio.Transport | None = None

    @property
    def awaits_answer(self) -> bool:
        return self.request is not None and self.request.content.is_eof()

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """For a body that is bounded by other means: it is read in large pieces, and not counted."""
        self._streaming = True
        self._listener.count(self, -self.buffered)
        try:
            yield
        finally:
            self._streaming = False

    def abort(self) -> None:
        self._listener.forget(self)
        if self._transport:
            self._transport.abort()
        elif self.handshake:
            self.handshake.cancel()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        self._http.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._listener.forget(self)
        if self._transport:
            self._http.connection_lost(exc)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._listener.buffer[: _STREAMING_READ_BYTES if self._streaming else _READ_BYTES]

    def buffer_updated(self, nbytes: int) -> None:
        self._http.data_received(bytes(self._listener.buffer[:nbytes]))
        self._listener.count(self, 0 if self._streaming else nbytes)

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


CONNECTION = web.RequestKey("connection", Connection)


class Listener:
    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self.buffer = memoryview(bytearray(_STREAMING_READ_BYTES))  # shared: each read is copied out at once
        self._tls = tls
        self._open: OrderedDict[Connection, None] = OrderedDict()  # the longest silent first
        self._buffered, self._log = 0, ThrottledLog()
        self._discarding = Slots(8, capacity=_CONNECTIONS, patience=60)

    async def accept(self, listening: socket.socket, http: Callable[[], asyncio.Protocol]) -> None:
        listening.setblocking(False)
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _KERNEL_BUFFER_BYTES)
        if sys.platform == "linux":  # a connection then takes no file until it has something to say
            listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, _HANDSHAKE_SECONDS)
        while True:
            # `sock_accept` does not yield while connections wait, and a closed one keeps its file until we do.
            for _ in range(32):
                await self._accept_one(listening, http)
            await asyncio.sleep(0)

    @web.middleware
    async def track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        connection = request.transport.get_protocol() if request.transport else None
        if not isinstance(connection, Connection):
            raise web.HTTPServiceUnavailable  # it has been closed already
        request[CONNECTION], connection.request = connection, request
        try:
            response = await handler(request)
            if not request.content.is_eof():
                await self._answer_early(request, response)
            return response
        finally:
            connection.request = None
            self.count(connection, -connection.buffered)

    def count(self, connection: Connection, size: int) -> None:
        """Record activity, and a change in what is buffered."""
        if connection not in self._open:
            return
        self._open.move_to_end(connection)
        connection.buffered += size
        self._buffered += size
        if self._buffered > _BUFFERED_BYTES:
            self._log.warning("unfinished requests take too much memory; closing the largest")
            max(self._open, key=lambda one: one.buffered).abort()

    def forget(self, connection: Connection) -> None:
        self._open.pop(connection, None)
        self._buffered -= connection.buffered
        connection.buffered = 0

    async def _accept_one(self, listening: socket.socket, http: Callable[[], asyncio.Protocol]) -> None:
        try:
            accepted, _ = await asyncio.get_running_loop().sock_accept(listening)
        except ConnectionAbortedError:
            return
        except OSError as error:
            self._log.warning("cannot accept a connection", error=error.strerror)
            await self._close_down_to(max(len(self._open) - 8, 0))
            await asyncio.sleep(0.01)
            return
        limit = min(files_for_each_server(), _TLS_CONNECTIONS if self._tls else _CONNECTIONS)
        if len(self._open) >= limit:
            self._log.warning("too many connections; closing the longest silent", limit=limit)
            await self._close_down_to(limit - 1)
        connection = Connection(self, http())
        self._open[connection] = None
        connection.handshake = asyncio.create_task(self._start(accepted, connection))

    async def _close_down_to(self, number: int) -> None:
        while len(self._open) > number:
            connection = next((one for one in self._open if not one.awaits_answer), next(iter(self._open)))
            if (early := connection.accepted + _FIRST_SECONDS - time.monotonic()) > 0:
                await asyncio.sleep(early)
            else:
                connection.abort()

    async def _start(self, accepted: socket.socket, connection: Connection) -> None:
        loop, seconds = asyncio.get_running_loop(), _HANDSHAKE_SECONDS if self._tls else None
        try:
            await loop.connect_accepted_socket(
                lambda: connection, accepted, ssl=self._tls, ssl_handshake_timeout=seconds, ssl_shutdown_timeout=seconds
            )
        except OSError as error:
            self.forget(connection)
            if isinstance(error, ssl.SSLError):
                self._log.warning("a TLS handshake failed", error=error.reason)
        finally:
            connection.handshake = None

    async def _answer_early(self, request: web.Request, response: web.StreamResponse) -> None:
        """Many clients read no answer until they have sent their body. So it is read and dropped, a few at a time."""
        connection, transport = request[CONNECTION], request.transport
        with suppress(BusyError, ConnectionError, web.RequestPayloadError):
            await response.prepare(request)
            await response.write_eof()
            request.content.read_nowait()
            self.count(connection, -connection.buffered)
            if transport and not request.content.is_eof():
                transport.pause_reading()
                async with self._discarding.hold():
                    with connection.streaming():
                        transport.resume_reading()
                        await self._discarding.receive(_discard(request), grace=2)
            return
        connection.abort()


async def _discard(request: web.Request) -> None:
    while await request.content.readany():
        pass
