"""Serves the socket that NVSentinel's monitors dial on their own node, and forwards to the controller.

It holds the intake token and nothing else: no credentials for Kubernetes or Redis.
"""

import json
import threading
from pathlib import Path
from typing import Any

import structlog
import urllib3

from nodemend._text import printable
from nodemend.workers.intake import rpc
from nodemend.workers.intake.intake import RefusalError

log = structlog.get_logger()

_TIMEOUT = urllib3.Timeout(connect=3, read=10)


class Relay:
    def __init__(self, node: str, controller: str, token: str | None, ca_file: Path | None) -> None:
        self._node, self._url = node, f"{controller.rstrip('/')}/v1/health-events"
        headers = {"Content-Type": "application/json"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        trusted = str(ca_file) if ca_file else None
        self._pool = urllib3.PoolManager(headers=headers, retries=False, timeout=_TIMEOUT, maxsize=8, ca_certs=trusted)

    def run(self, socket: Path, mode: int, stop: threading.Event) -> None:
        server = rpc.serve(f"unix://{socket.absolute()}", self._accept, mode=mode)
        log.info("relaying", node=self._node, socket=str(socket))
        stop.wait()
        server.stop(grace=5).wait()

    def _accept(self, events: list[dict[str, Any]], _: str) -> None:
        for index, event in enumerate(events):
            if (name := event.get("nodeName", "")) != self._node:
                raise RefusalError(403, f"event {index}: nodeName: this relay serves {self._node}, not {name[:80]!r}")
        try:
            reply = self._pool.request("POST", self._url, body=json.dumps(events, ensure_ascii=False).encode())
        except urllib3.exceptions.HTTPError as error:
            log.warning("cannot reach the controller", error=str(error))
            raise RefusalError(503, "the relay cannot reach the controller; try again") from None
        if reply.status == 202:
            return
        said = printable(_error(reply))[:600]
        log.warning("the controller refused events", status=reply.status, answer=said)
        # A wrong token or address is the relay's fault. The monitor should keep its events until that is mended.
        raise RefusalError(reply.status if reply.status in (400, 413, 429) else 503, f"the controller says: {said}")


def _error(reply: urllib3.BaseHTTPResponse) -> str:
    """A proxy on the way answers in its own format."""
    try:
        return str(reply.json()["error"])
    except (ValueError, LookupError, TypeError):
        return f"HTTP status {reply.status}"
