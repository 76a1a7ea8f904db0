"""A device plugin that offers a machine's kubelet 8 GPUs, until that machine's next boot."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

RESOURCE = "nvidia.com/gpu"


def register(machine, stack):
    folder = f"unix:{machine.root}/var/lib/kubelet/device-plugins"
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: _field(1, b"")),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(_list_and_watch),
    }
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"{folder}/gpus.sock")
    server.start()
    stack.callback(lambda: server.stop(0).wait())
    request = _field(1, b"v1beta1") + _field(2, b"gpus.sock") + _field(3, RESOURCE.encode())
    with grpc.insecure_channel(f"{folder}/kubelet.sock", [("grpc.default_authority", "localhost")]) as kubelet:
        kubelet.unary_unary("/v1beta1.Registration/Register")(request, timeout=30, wait_for_ready=True)


def _list_and_watch(_, context):
    ended = threading.Event()
    context.add_callback(ended.set)
    yield b"".join(_field(1, _field(1, f"gpu-{number}".encode()) + _field(2, b"Healthy")) for number in range(8))
    ended.wait()


def _field(number, content):
    """Protobuf's encoding of a string or a message that is shorter than 128 bytes."""
    return bytes([number * 8 + 2, len(content)]) + content
