"""The controller's gRPC server."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import structlog

from nodemend._intake.events import parse_each
from nodemend.config.listeners import Http
from nodemend.workers.intake import messages, rpc
from nodemend.workers.intake.intake import Batch, Intake
from nodemend.workers.intake.refusals import RefusalError
from nodemend.workers.intake.slots import Rank
from nodemend.workers.intake.unix_socket import UnixServer
from nodemend.workers.sockets import files_for_each_server

log = structlog.get_logger()

_SOCKET_MODE = 0o660

Stop = Callable[[float], Awaitable[None]]  # it takes the seconds of grace


async def serve_tcp(address: str, settings: Http, intake: Intake) -> Stop:
    tls = (settings.tls_cert, settings.tls_key) if settings.tls_cert and settings.tls_key else None
    handlers = [rpc.platform_connector(_Receiver(intake, needs_token=True))]
    server = await rpc.serve(address, handlers, files_for_each_server(), tls)
    return server.stop


async def serve_unix(path: Path, intake: Intake) -> tuple[Stop, Callable[[], Awaitable[None]]]:
    """Also returns the watch on the socket. Its permissions stand in for the token, which the monitors do not send."""
    handlers = [rpc.platform_connector(_Receiver(intake, needs_token=False))]
    server = UnixServer(path, _SOCKET_MODE, handlers, files_for_each_server())
    await server.start()
    lost = partial(intake.reports.set_aside, "the socket of grpc.address")
    return server.stop, partial(server.watch, lost, partial(log.info, "serving the socket again", socket=str(path)))


class _Receiver:
    def __init__(self, intake: Intake, *, needs_token: bool) -> None:
        self._intake, self._needs_token = intake, needs_token

    def check(self, authorization: str) -> None:
        if self._needs_token:
            self._intake.check(authorization)

    async def accept(self, message: bytes, rank: Rank) -> None:
        batch = Batch(len(message), rank, lambda: parse_each(messages.events(message)), lenient=True)
        await self._intake.take(batch)

    def refused(self, refusal: RefusalError) -> None:
        self._intake.reports.refused(refusal, "gRPC")
        if refusal.status in (400, 413):  # the monitor drops it
            self._intake.reports.set_aside("a batch of health events", str(refusal))
