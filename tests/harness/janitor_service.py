"""A janitor-provider. Like NVSentinel's it does not deduplicate, and says INTERNAL to every failure but a bad token."""

import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, message_factory
from grpc_tools import protoc

EFFECTS = {"SendRebootSignal": "restart", "SendTerminateSignal": "terminate"}


@cache
def _compiled():
    with tempfile.NamedTemporaryFile() as out:
        assert protoc.main(["protoc", f"-I{Path(__file__).parent}", f"-o{out.name}", "janitor.proto"]) == 0
        [file] = descriptor_pb2.FileDescriptorSet.FromString(out.read()).file
    return file, message_factory.GetMessages([file])


class JanitorService:
    """`on_call(rpc, request, context)` comes after a call for a known node is logged; what it returns is the reply."""

    def __init__(self, *nodes, token=None, certificate=None, port=0):
        self.nodes, self.token, self.calls, self.refused = set(nodes), token, [], 0
        self.hangs, self.on_call = False, lambda rpc, request, context: None
        self._closed = threading.Event()
        file, self._types = _compiled()
        [service] = file.service
        handlers = {rpc.name: grpc.unary_unary_rpc_method_handler(partial(self._serve, rpc)) for rpc in service.method}
        named = grpc.method_handlers_generic_handler(f"{file.package}.{service.name}", handlers)
        self._server = grpc.server(ThreadPoolExecutor(4), [named])
        if certificate:
            pair = tuple(certificate.with_suffix(suffix).read_bytes() for suffix in (".key", ".crt"))
            self.port = self._server.add_secure_port(f"127.0.0.1:{port}", grpc.ssl_server_credentials([pair]))
        else:
            self.port = self._server.add_insecure_port(f"127.0.0.1:{port}")
        self.address = f"127.0.0.1:{self.port}"
        self._server.start()

    @property
    def effects(self):
        return [(request.node_name, EFFECTS[rpc]) for rpc, request in self.calls if rpc in EFFECTS]

    def close(self):
        self._closed.set()
        self._server.stop(None).wait()

    def _serve(self, rpc, data, context):
        if self.hangs:
            self._closed.wait()
        offered = dict(context.invocation_metadata()).get("authorization")
        if self.token and offered != f"Bearer {self.token}":
            self.refused += 1
            context.abort(grpc.StatusCode.UNAUTHENTICATED, f"token not authenticated: {offered}")
        request = self._types[rpc.input_type[1:]].FromString(data)
        if request.node_name not in self.nodes:
            context.abort(grpc.StatusCode.INTERNAL, "failed to get node")
        self.calls.append((rpc.name, request))
        reply = self._types[rpc.output_type[1:]]()
        if rpc.name in EFFECTS:
            reply.request_id = f"operation-{len(self.effects)}"
        return self.on_call(rpc.name, request, context) or reply.SerializeToString()


class Wire:
    """A relay in front of a service, whose connections can be cut while the service goes on."""

    def __init__(self, port):
        self._listener, self._open = socket.create_server(("127.0.0.1", 0)), []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def cut(self):
        while self._open:
            with self._open.pop() as end:
                _shut(end)

    def close(self):
        with self._listener:
            _shut(self._listener)
        self.cut()

    def _accept(self, port):
        with suppress(OSError):
            while True:
                ends = (self._listener.accept()[0], socket.create_connection(("127.0.0.1", port)))
                self._open += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=_copy, args=pair, daemon=True).start()


def _copy(source, target):
    with suppress(OSError):
        while data := source.recv(65_536):
            target.sendall(data)
    _shut(target)


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
