"""Serves the socket that NVSentinel's monitors dial on their own node, and forwards to the controller.

It holds a token for the intake and nothing else: no credentials for Kubernetes or Redis.
"""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import structlog
import urllib3

from nodemend._errors import InvalidInputError
from nodemend._intake.documents import BODY_BYTES, require_size
from nodemend._text import printable
from nodemend.workers.intake import messages, relay_check, rpc
from nodemend.workers.intake.refusals import RefusalError
from nodemend.workers.intake.slots import Rank, Slots
from nodemend.workers.intake.throttled_log import ThrottledLog
from nodemend.workers.intake.unix_socket import UnixServer

log = structlog.get_logger()

_TIMEOUT = urllib3.Timeout(connect=2, read=10)
_SMALL_BYTES = 64 << 10
_SMALL_AT_ONCE = 16
_CONNECTIONS = 512


class Relay:
    def __init__(
        self, node: str, controller: str, token: str | Path | None, ca_file: Path | None, *, any_node: bool
    ) -> None:
        """A token in a file is read at each use, since the kubelet replaces it before it expires."""
        self._node, self._any_node, self._url = node, any_node, f"{controller.rstrip('/')}/v1/health-events"
        self._token = token
        trusted, at_once = str(ca_file) if ca_file else None, _SMALL_AT_ONCE + 1
        self._pool = urllib3.PoolManager(retries=False, timeout=_TIMEOUT, maxsize=at_once, ca_certs=trusted)
        self._threads, self._log = ThreadPoolExecutor(at_once), ThrottledLog()
        self._small = Slots(_SMALL_AT_ONCE, capacity=BODY_BYTES, patience=2)
        self._large = Slots(1, capacity=BODY_BYTES, patience=2)

    def run(self, socket: Path, mode: int, stop: threading.Event) -> None:
        asyncio.run(self._serve(socket.absolute(), mode, stop))

    def check(self, authorization: str) -> None:
        """The socket's permissions stand in for a token."""

    async def accept(self, message: bytes, rank: Rank) -> None:
        slots = self._small if len(message) <= _SMALL_BYTES else self._large
        async with slots.hold(weight=max(len(message), 4096)):
            # A caller that hangs up frees its slot only once the thread is done with its message.
            forwarding = asyncio.get_running_loop().run_in_executor(self._threads, self._forward, message)
            try:
                refusal = await asyncio.shield(forwarding)
            finally:
                await asyncio.wait([forwarding])
        if refusal:
            raise RefusalError(*refusal)

    def refused(self, refusal: RefusalError) -> None:
        self._log.warning("refused a batch", status=refusal.status, why=str(refusal))

    async def _serve(self, socket: Path, mode: int, stop: threading.Event) -> None:
        server = UnixServer(socket, mode, [rpc.platform_connector(self), relay_check.handler()], _CONNECTIONS)

        def relaying() -> None:
            log.info("relaying", node=self._node, any_node=self._any_node, socket=str(socket))

        await server.start()
        relaying()
        watching = asyncio.create_task(
            server.watch(lambda why: self._log.warning("lost the socket", why=why), relaying)
        )
        watching.add_done_callback(lambda _: stop.set())
        await asyncio.to_thread(stop.wait)
        if not watching.cancel():
            watching.result()
        await server.stop(grace=5)

    def _forward(self, message: bytes) -> tuple[int, str] | None:
        """Returns a refusal. Raised across threads it would form a cycle, which keeps the batch until a collection."""
        try:
            reply = self._pool.request("POST", self._url, body=self._body(message), headers=self._headers())
        except RefusalError as refusal:
            return refusal.status, str(refusal)
        except InvalidInputError as error:
            return 400, str(error)
        except urllib3.exceptions.HTTPError as error:
            return 503, f"the relay cannot reach the controller ({_cause(error)}); try again"
        if reply.status == 202:
            return None
        # A wrong token or address is the relay's fault. The monitor should keep its events until that is mended.
        status = reply.status if reply.status in (400, 413) else 503
        return status, f"the controller says: {printable(_error(reply))[:600]}"

    def _headers(self) -> dict[str, str]:
        headers, token = {"Content-Type": "application/json", "Prefer": "handling=lenient"}, self._token
        if isinstance(token, Path):
            try:
                token = token.read_text(encoding="utf-8-sig", errors="replace").strip()
            except OSError as error:
                raise RefusalError(503, f"the relay cannot read {self._token}: {error.strerror}") from None
            if not (token and token.isascii() and token.isprintable()):
                raise RefusalError(503, f"{self._token} holds no token")
        if token:
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def _body(self, message: bytes) -> bytes:
        encoded, size = [], 0
        for index, event in enumerate(messages.events(message)):
            event["nodeName"] = name = event.get("nodeName", "").strip() or self._node
            if name != self._node and not self._any_node:
                why = f"this relay serves {self._node}, not {name[:80]!r}; with --any-node it speaks for the cluster"
                raise RefusalError(403, f"event {index}: nodeName: {why}")
            encoded.append(json.dumps(event, ensure_ascii=False, separators=(",", ":")).encode())
            require_size(size := size + len(encoded[-1]))
        return b"[" + b",".join(encoded) + b"]"


def _cause(error: urllib3.exceptions.HTTPError) -> str:
    """Without the connection's address in memory, with which urllib3 makes each message distinct."""
    return str(error.__cause__ or error)[:300]


def _error(reply: urllib3.BaseHTTPResponse) -> str:
    """A proxy on the way answers in its own format."""
    try:
        return str(reply.json()["error"])
    except (ValueError, LookupError, TypeError):
        return f"HTTP status {reply.status}"
