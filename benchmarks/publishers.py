"""What floods of publishers, and a Redis that hangs, cost everyone else."""

import json
import multiprocessing
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import psutil
import urllib3

from benchmarks import senders
from benchmarks.figures import Figure
from benchmarks.races import fault, post_events, time_cordon
from benchmarks.rig import Rig
from nodemend._intake.documents import BODY_BYTES
from nodemend._programs.child import free_port

_FILES = 1024
_NOISY_NODES = 10
_HANG_SECONDS, _EVENTS_A_SECOND = 10, 10
_METHOD = "/datamodels.PlatformConnector/HealthEventOccurredV1"


def cordons_during(rig: Rig, flood: Future[Any]) -> list[float]:
    """Milliseconds from a new node's fault until its cordon, again and again until the flood ends; at least once."""
    cordons = [time_cordon(rig, partial(_send_until_taken, rig))]
    while not flood.done():
        cordons.append(time_cordon(rig, partial(_send_until_taken, rig)))
    return cordons


def _send_until_taken(rig: Rig, name: str) -> float:
    """A refusal counts against the time."""
    began = time.time()
    while _status(partial(post_events, rig, [fault(name)])) != 202:
        time.sleep(0.1)
    return began


def _status(request: Callable[[], int]) -> int:
    try:
        return request()
    except urllib3.exceptions.HTTPError:
        return 0


def empty_lists(stack: ExitStack) -> Iterator[Figure]:
    body = b"[" + b"[]," * (BODY_BYTES // 3 - 2) + b"[]]"
    yield from _floods(Rig(stack), "4 MiB bodies of [[],[],...]", senders.post_at_once, body, 6)


def large_batches(stack: ExitStack) -> Iterator[Figure]:
    rig = Rig(stack)
    noisy = rig.add_nodes(_NOISY_NODES, 0, platform_acts_in=None)
    events = [fault(noisy[number % _NOISY_NODES]) | {"message": "x" * 540} for number in range(5000)]
    yield from _floods(rig, "valid 4 MiB bodies", senders.post_at_once, json.dumps(events).encode(), 250)


def idle_publishers(stack: ExitStack) -> Iterator[Figure]:
    yield from _floods(Rig(stack), f"idle publishers, with {_FILES:,} files", senders.stay_idle, b"[]", 1100, _FILES)


def _floods(
    rig: Rig, what: str, send: Callable[[int, bytes, int], Counter[str]], body: bytes, size: int, files: int = 0
) -> Iterator[Figure]:
    cordons, peaks = {}, {}
    answers: dict[str, list[float]] = {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(senders.post_at_once, 0, b"", 0).result()  # so that its start is not taken for the flood
        for number in (size, 10 * size):
            with rig.engine():
                if files:
                    psutil.Process(rig.processes["controller"].process.pid).rlimit(psutil.RLIMIT_NOFILE, (files, files))
                flood, name = process.submit(send, rig.port, body, number), f"{number:,} at once"
                cordons[name], peaks[name] = cordons_during(rig, flood), rig.megabytes()[:1]
                answers |= {f"{name}: {status}": [float(count)] for status, count in sorted(flood.result().items())}
    yield Figure(f"Under {what}, another node's fault until it is cordoned", "ms", cordons)
    yield Figure("Meanwhile, the controller's peak memory", "MB", peaks)
    yield Figure("What those publishers were answered", "answers", answers)


def redis_hangs(stack: ExitStack) -> Iterator[Figure]:
    rig, address = Rig(stack), f"127.0.0.1:{free_port()}"
    socket = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "relay.sock"
    stack.enter_context(rig.engine(grpc={"address": address}))
    url = f"http://127.0.0.1:{rig.port}"
    relay = stack.enter_context(rig.sandbox.nodemend("relay", "--node=a", f"--controller={url}", f"--socket={socket}"))
    relay.wait_until(socket.exists)
    options = [("grpc.enable_http_proxy", 0)]
    direct, relayed = (stack.enter_context(grpc.insecure_channel(to, options)) for to in (address, f"unix://{socket}"))
    requests: dict[str, Callable[[], bool]] = {
        "/healthz answers 200": lambda: urllib3.request("GET", f"{url}/healthz", retries=False).status == 200,
        "/readyz answers 503": lambda: urllib3.request("GET", f"{url}/readyz", retries=False).status == 503,
        "/metrics answers 503": lambda: urllib3.request("GET", f"{url}/metrics", retries=False).status == 503,
        "HTTP answers 503": lambda: post_events(rig, [fault("a")]) == 503,
        "gRPC answers UNAVAILABLE": partial(_is_unavailable, direct),
        "the relay answers UNAVAILABLE": partial(_is_unavailable, relayed),
    }
    timings: dict[str, list[Future[float]]] = {name: [] for name in requests}
    rig.sandbox.redis.process.send_signal(signal.SIGSTOP)
    stack.callback(rig.sandbox.redis.process.send_signal, signal.SIGCONT)
    with ThreadPoolExecutor(256) as pool:
        for _ in range(_HANG_SECONDS * _EVENTS_A_SECOND):
            for name, request in requests.items():
                timings[name].append(pool.submit(_timed, name, request))
            time.sleep(1 / _EVENTS_A_SECOND)
    samples = {name: [timing.result() for timing in taken] for name, taken in timings.items()}
    yield Figure(f"While Redis hangs, with {_EVENTS_A_SECOND} of each a second", "ms", samples)


def _is_unavailable(channel: grpc.Channel) -> bool:
    call: Any = channel.unary_unary(_METHOD)
    try:
        call(b"\x12\x03\x6a\x01a")  # one event, for the node "a"
    except grpc.RpcError as error:
        return error.code() == grpc.StatusCode.UNAVAILABLE
    return False


def _timed(expected: str, request: Callable[[], bool]) -> float:
    began = time.monotonic()
    if not request():
        raise RuntimeError(f"expected that {expected}")
    return (time.monotonic() - began) * 1000
