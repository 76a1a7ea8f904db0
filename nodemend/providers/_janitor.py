"""An NVSentinel janitor-provider, by its gRPC service CSPProviderService.

gRPC gives one code, UNAVAILABLE, both for a connection that never opened and for one that broke after the request. So
each effect follows a probe on the same channel: if the probe fails nothing was sent, and after it all is in doubt.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError
from grpc import StatusCode
from pydantic import AfterValidator, Field

from nodemend._errors import UnavailableError
from nodemend._text import colon
from nodemend._values.actions import Method
from nodemend.config.fields import Text
from nodemend.config.sections import Check
from nodemend.providers import _files, _http
from nodemend.providers._addresses import host_address
from nodemend.providers._errors import CertificateError, LoginError, NotNowError, ProviderError, SetupError
from nodemend.providers._machine_provider import Call, MachineProvider, MachineStatus, NodeInfo, ProviderSettings, Sent

_SERVICE = "nvidia.nvsentinel.janitor.v1alpha1.CSPProviderService"
_OPTIONS = [
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel would inherit another's failure and backoff
    ("grpc.max_receive_message_length", 4096),
]
_TERMINATION = "terminate/"  # begins its receipt, which must never be given to IsNodeReady
_LOGINS = (StatusCode.UNAUTHENTICATED, StatusCode.PERMISSION_DENIED)
_REFUSALS = (StatusCode.INVALID_ARGUMENT, StatusCode.NOT_FOUND, StatusCode.FAILED_PRECONDITION)
_NO_ANSWERS = (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.CANCELLED)


def _message(name: str, *strings: str) -> Any:
    file = FileDescriptorProto(name=f"{name}.proto", syntax="proto3")
    fields = file.message_type.add(name=name).field
    for number, field in enumerate(strings, 1):
        fields.add(name=field, number=number, type=FieldDescriptorProto.TYPE_STRING)
    return message_factory.GetMessages([file])[name]


# The three requests differ only in what they call the second field: cr_name, request_id, or nothing.
_Request = _message("Request", "node_name", "reference")
_Reply = _message("Reply", "request_id")


def _address(text: str) -> str:
    with suppress(ValueError):
        if host_address(text := text.strip()).port:
            return text
    raise ValueError("must be a host and a port, such as janitor-provider.nvsentinel.svc:50051; ca_file turns TLS on")


class JanitorSettings(ProviderSettings):
    address: Annotated[Text, AfterValidator(_address)] = Field(description="The janitor-provider's host and port.")
    ca_file: Path | None = Field(None, description="The authorities to trust. Without it there is no TLS.")
    token_file: Path | None = Field(
        None, description="A file with a service account's token, for the audience that the server expects."
    )
    insecure: bool = Field(
        False, description="Allow the token to be sent without TLS. A certificate is always checked."
    )

    def checks(self) -> list[Check]:
        return [self._transport]

    def _transport(self) -> Iterator[str]:
        if self.ca_file and self.insecure:
            yield "ca_file turns TLS on, and insecure is for a server without TLS; remove one of them"
        if self.token_file and not (self.ca_file or self.insecure):
            yield "the token would be sent without TLS; give ca_file, or allow that with insecure: true"


class JanitorProvider(MachineProvider[JanitorSettings]):
    Settings = JanitorSettings
    follows_up = True

    @classmethod
    def methods(cls, settings: JanitorSettings) -> Collection[Method]:
        return ("restart", "terminate")

    def check_files(self) -> None:
        self._authorities()
        self._token()

    def status(self, node: NodeInfo) -> MachineStatus:
        with self._connection(self.settings.call_timeout) as connection:
            connection.probe()
        return MachineStatus()

    def restart(self, call: Call) -> str:
        return self._signal("SendRebootSignal", _Request(node_name=call.node.name, reference=call.id), call.timeout)

    def terminate(self, call: Call) -> str:
        return _TERMINATION + self._signal("SendTerminateSignal", _Request(node_name=call.node.name), call.timeout)

    def follow_up(self, sent: Sent) -> None:
        """Nebius's provider stops the machine on the signal, and starts it only when it is asked whether it is ready.

        No error means that the reboot has failed: the server says INTERNAL for a passing one too.
        """
        if not sent.receipt or sent.receipt.startswith(_TERMINATION):
            return
        try:
            with self._connection(self.settings.call_timeout) as connection:
                connection.call("IsNodeReady", _Request(node_name=sent.node.name, reference=sent.receipt))
        except ProviderError as error:
            raise UnavailableError(str(error)) from None

    def clean_up(self, sent: Sent) -> None:
        """The generic provider deletes its reboot Job when it is asked after the boot."""
        self.follow_up(sent)

    def _signal(self, rpc: str, request: Any, seconds: float) -> str:
        with self._connection(seconds) as connection:
            connection.probe()
            reply = connection.call(rpc, request)
        try:
            return str(_Reply.FromString(reply).request_id)
        except DecodeError:
            raise UnavailableError(f"its answer to {rpc} cannot be decoded") from None

    @contextmanager
    def _connection(self, seconds: float) -> Iterator["_Connection"]:
        authorities, token, target = self._authorities(), self._token(), f"dns:///{self.settings.address}"
        if authorities:
            channel = grpc.secure_channel(target, grpc.ssl_channel_credentials(authorities), _OPTIONS)
        else:
            channel = grpc.insecure_channel(target, _OPTIONS)
        with channel:
            yield _Connection(channel, token, seconds)

    def _authorities(self) -> bytes | None:
        if not self.settings.ca_file:
            return None
        _http.tls_context(self.settings.ca_file)  # gRPC would report a bad file as a failed connection
        return _files.read_bytes(self.settings.ca_file, "ca_file", _files.CA_BYTES)

    def _token(self) -> str:
        if not self.settings.token_file:
            return ""
        token = _files.read_secret(self.settings.token_file, "token_file").strip()
        if not token or not token.isascii():
            raise SetupError(f"token_file {self.settings.token_file} must hold a token in ASCII")
        return token


class _Connection:
    """Calls that share a channel, and `seconds` in all."""

    def __init__(self, channel: grpc.Channel, token: str, seconds: float) -> None:
        self._channel, self._token, self._until = channel, token, time.monotonic() + seconds

    def probe(self) -> None:
        """Ask about no node, since asking about a real one can start it. The server checks the token, then objects."""
        try:
            self._send("IsNodeReady", _Request())
        except grpc.RpcError as error:
            if error.code() not in _NO_ANSWERS:
                return
            if "CERTIFICATE_VERIFY_FAILED" in str(error.details()) or "Hostname Verification" in str(error.details()):
                raise CertificateError("its certificate is not from ca_file, or not for the host in address") from None
            raise NotNowError(f"cannot reach it: {self._words(error)}") from None

    def call(self, rpc: str, request: Any) -> bytes:
        try:
            return self._send(rpc, request)
        except grpc.RpcError as error:
            if error.code() in _REFUSALS:
                raise ProviderError(f"it refused {rpc}: {self._words(error)}") from None
            raise UnavailableError(f"{rpc} failed: {self._words(error)}") from None

    def _send(self, rpc: str, request: Any) -> bytes:
        metadata = (("authorization", f"Bearer {self._token}"),) if self._token else ()
        method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(f"/{_SERVICE}/{rpc}")
        try:
            return method(request.SerializeToString(), self._until - time.monotonic(), metadata)
        except grpc.RpcError as error:
            if error.code() in _LOGINS:
                raise LoginError(f"{self._words(error)}; check token_file, and the token's audience") from None
            if error.code() == StatusCode.UNIMPLEMENTED:
                raise ProviderError(f"it does not serve {rpc} of {_SERVICE}; check address") from None
            raise

    def _words(self, error: grpc.RpcError) -> str:
        return colon(error.code().name, _http.quoted(error.details() or "", [self._token]))
