"""Serves gRPC on a Unix socket that another server may want too.

NVSentinel's platform connector deletes the socket and binds its own, and gRPC deletes its path when it starts and when
it stops, whoever has it by then. So the server binds a private name, which is then moved into place, and watched.
"""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence
from pathlib import Path

import grpc

from nodemend._errors import UnavailableError
from nodemend.workers.intake import rpc

_WATCH_SECONDS = 0.5
_ADVICE = "if that is NVSentinel's platform connector, give it another socketPath"


class UnixServer:
    def __init__(self, path: Path, mode: int, handlers: Sequence[grpc.GenericRpcHandler], files: int) -> None:
        self._path, self._mode, self._handlers, self._files = path, mode, handlers, files
        self._server: grpc.aio.Server | None = None
        self._ours: os.stat_result | None = None

    async def start(self) -> None:
        try:
            await self._start()
        except OSError as error:
            raise UnavailableError(f"cannot listen on {self._path}: {error.strerror or error}") from None

    async def watch(self, lost: Callable[[str], None], regained: Callable[[], None]) -> None:
        """Calls `lost` for as long as publishers cannot reach us, and takes the path back once it is free."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if self._is_ours():
                continue
            await self.stop(grace=2)  # or publishers that are still connected would split their events between two
            try:
                await self.start()
            except UnavailableError as error:
                lost(str(error))
            else:
                regained()

    async def stop(self, grace: float) -> None:
        if self._is_ours():
            self._path.unlink()
        server, self._server, self._ours = self._server, None, None
        if server:
            await server.stop(grace)

    async def _start(self) -> None:
        if self._path.exists() and not self._path.is_socket():
            raise UnavailableError(f"cannot listen on {self._path}: it exists, and is not a socket")
        if _is_served(self._path):
            raise UnavailableError(f"another server is listening on {self._path}, and gets its events; {_ADVICE}")
        private = self._path.with_name(f".{os.urandom(2).hex()}")
        try:
            self._server = await rpc.serve(f"unix://{private}", self._handlers, self._files)
        except UnavailableError:
            raise UnavailableError(
                f"cannot listen on {self._path}: its folder is missing, or not ours to use"
            ) from None
        private.chmod(self._mode)
        self._ours = private.stat()
        private.replace(self._path)

    def _is_ours(self) -> bool:
        try:
            return self._ours is not None and os.path.samestat(self._ours, self._path.stat())
        except OSError:
            return False


def _is_served(path: Path) -> bool:
    """Raises if there is no telling, as when the socket is another user's."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        except BlockingIOError:  # its backlog is full
            pass
    return True
