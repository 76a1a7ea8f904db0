"""NVSentinel's gRPC method, for the controller and for the relay."""

import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import grpc

from nodemend._errors import UnavailableError
from nodemend._intake.documents import BODY_BYTES
from nodemend.workers.intake.refusals import RefusalError
from nodemend.workers.intake.slots import Rank, Slots, Usage

# Anything else is UNAVAILABLE, overload included: NVSentinel's monitors do not retry RESOURCE_EXHAUSTED.
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    413: grpc.StatusCode.INVALID_ARGUMENT,
}
_OPTIONS = {
    "grpc.so_reuseport": 0,
    "grpc.max_receive_message_length": BODY_BYTES + (1 << 20),  # so that ours is the refusal that names the limit
    # A call whose message has not been asked for holds at most its flow-control window, which must not grow.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 16 << 10,
    "grpc.max_concurrent_streams": 16,  # gRPC hands us calls in their order, so a flood must queue at its sender
    "grpc.http.overload_protection": 0,  # it resets calls of a client that keeps to that limit
    # Past these gRPC would cancel calls itself, with a code that is not retried.
    "grpc.server.max_pending_requests": 100_000,
    "grpc.server.max_pending_requests_hard_limit": 100_000,
    "grpc.server_max_unrequested_time_in_server": 600,
    # Idle connections make room for others. A client reconnects by itself at its next call.
    "grpc.max_connection_idle_ms": 2000,
    "grpc.server_handshake_timeout_ms": 3000,
}
_CONNECTIONS = 2048

Context = grpc.aio.ServicerContext[bytes, bytes]
Handler = Callable[[Any, Context], Awaitable[bytes]]


class Receiver(Protocol):
    """Each method may raise RefusalError."""

    def check(self, authorization: str) -> None:
        """Called before the message is read."""

    async def accept(self, message: bytes, rank: Rank) -> None:
        """Returns once the events are stored."""

    def refused(self, refusal: RefusalError) -> None: ...


async def serve(
    address: str,
    handlers: Sequence[grpc.GenericRpcHandler],
    files: int,
    tls: tuple[Path, Path] | None = None,
) -> grpc.aio.Server:
    """`files` is how many its connections may take. `tls` is the certificate and its key."""
    options = _OPTIONS | {"grpc.max_allowed_incoming_connections": min(files, _CONNECTIONS)}
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # or it logs every failed TLS handshake
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_not_a_hang_up)
    server = grpc.aio.server(handlers=handlers, options=list(options.items()))
    try:
        if tls:
            server.add_secure_port(address, grpc.ssl_server_credentials([(tls[1].read_bytes(), tls[0].read_bytes())]))
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise UnavailableError(f"cannot listen on {address}: it is in use, or not ours to use") from None
    await server.start()
    return server


def _is_not_a_hang_up(record: logging.LogRecord) -> bool:
    """gRPC logs a traceback for each answer that finds its call already ended."""
    return not (record.exc_info and isinstance(record.exc_info[1], grpc.aio.InternalError))


def platform_connector(receiver: Receiver) -> grpc.GenericRpcHandler:
    """The method is unary. As a stream, which is the same on the wire, it can refuse a call before reading it."""
    method: dict[str, Any] = {"HealthEventOccurredV1": grpc.stream_unary_rpc_method_handler(_Method(receiver).call)}
    return grpc.method_handlers_generic_handler("datamodels.PlatformConnector", method)


class _Method:
    """A message's size is unknown until it has been read, so every call needs a slot for that."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver, self._usage = receiver, Usage()
        self._reading = Slots(8, capacity=1024, patience=2)

    async def call(self, _: object, context: Context) -> bytes:
        try:
            self._receiver.check(str(dict(context.invocation_metadata() or ()).get("authorization", "")))
            rank = self._usage.rank(context.peer())
            await self._receiver.accept(await self._read(context, rank), rank)
        except RefusalError as refusal:
            self._receiver.refused(refusal)
            context.set_code(_CODES.get(refusal.status, grpc.StatusCode.UNAVAILABLE))
            context.set_details(str(refusal))
        return b""  # google.protobuf.Empty

    async def _read(self, context: Context, rank: Rank) -> bytes:
        async with self._reading.hold(rank):
            message = await self._reading.receive(context.read(), grace=0.4)
        if not isinstance(message, bytes):
            raise RefusalError(400, "the call has no message, or it is far too large")
        return message
