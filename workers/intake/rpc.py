"""NVSentinel's gRPC method, for the controller and for the relay."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, json_format, message_factory
from google.protobuf.message import DecodeError

from nodemend._errors import UnavailableError
from nodemend._intake.documents import BODY_BYTES, TOO_LARGE
from nodemend._store.discovery import listening
from nodemend.workers.intake.intake import RefusalError

_SOCKET_MODE = 0o660
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    413: grpc.StatusCode.INVALID_ARGUMENT,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
}

Accept = Callable[[list[dict[str, Any]], str], object]  # the events as JSON values, and the authorization


def serve(address: str, accept: Accept, tls: tuple[Path, Path] | None = None, mode: int = _SOCKET_MODE) -> grpc.Server:
    """`accept` returns once the events are stored, or raises RefusalError. `tls` is the certificate and its key."""
    options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 4 * BODY_BYTES)]
    server = grpc.server(ThreadPoolExecutor(8), [_handlers(accept)], options=options, maximum_concurrent_rpcs=256)
    path = Path(address.removeprefix("unix://")) if address.startswith("unix://") else None
    if path and listening(path):  # gRPC would replace the socket, and take its publishers from their server
        raise UnavailableError(f"another server is listening on {path}")
    try:
        if tls:
            server.add_secure_port(address, grpc.ssl_server_credentials([(tls[1].read_bytes(), tls[0].read_bytes())]))
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise UnavailableError(f"cannot listen on {address}: it is in use, or not ours to use") from None
    if path:
        path.chmod(mode)
    server.start()
    return server


def _handlers(accept: Accept) -> grpc.GenericRpcHandler:
    compiled = descriptor_pb2.FileDescriptorSet.FromString(
        files(__package__).joinpath("health_events.binpb").read_bytes()
    )
    batch = message_factory.GetMessages(compiled.file)["datamodels.HealthEvents"]

    def occurred(data: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            if len(data) > BODY_BYTES:  # gRPC's own refusal has the code that tells a publisher to try again
                raise RefusalError(413, TOO_LARGE)
            try:
                events = json_format.MessageToDict(batch.FromString(data)).get("events", [])
            except (DecodeError, json_format.Error, ValueError) as error:
                raise RefusalError(400, f"not a valid HealthEvents message: {error}") from None
            accept(events, str(dict(context.invocation_metadata()).get("authorization", "")))
        except RefusalError as refusal:
            context.abort(_CODES.get(refusal.status, grpc.StatusCode.UNAVAILABLE), str(refusal))
        return b""  # google.protobuf.Empty

    method: dict[str, Any] = {"HealthEventOccurredV1": grpc.unary_unary_rpc_method_handler(occurred)}
    return grpc.method_handlers_generic_handler("datamodels.PlatformConnector", method)
