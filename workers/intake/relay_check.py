"""How a probe tells a relay from any other server on the same socket. It imports little, to start quickly."""

from pathlib import Path
from typing import Any

import grpc

from nodemend._errors import UnavailableError

_SERVICE, _METHOD, _ANSWER = "nodemend.Relay", "Check", b"nodemend relay"
_SECONDS = 3


def handler() -> grpc.GenericRpcHandler:
    async def answer(*_: object) -> bytes:
        return _ANSWER

    method: dict[str, Any] = {_METHOD: grpc.stream_unary_rpc_method_handler(answer)}
    return grpc.method_handlers_generic_handler(_SERVICE, method)


def require_relay(socket: Path) -> None:
    with grpc.insecure_channel(f"unix://{socket.absolute()}") as channel:
        check: Any = channel.unary_unary(f"/{_SERVICE}/{_METHOD}")
        try:
            if check(b"", timeout=_SECONDS) == _ANSWER:
                return
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                raise UnavailableError(f"no relay answers on {socket}") from None
    raise UnavailableError(f"another server, not a nodemend relay, is listening on {socket}")
