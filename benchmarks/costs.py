"""What the engine asks of the API server, what it takes in, and how soon its commands start."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from benchmarks.contenders import by_engine
from benchmarks.figures import Figure
from benchmarks.races import fault, post_events, send_fault, time_cordon, warm
from benchmarks.rig import Rig
from nodemend._store import intake

_PODS = 10
_QUIET_SECONDS = 1  # for the requests that follow a run's end: its last Event, and the ledger
_WAIT_MINUTES = 5  # as long as the leader's resync takes to come round
_FLOOD_SECONDS, _FLOOD_NODES, _FLOOD_BATCH = 10, 10, 1000


def requests(stack: ExitStack) -> Iterator[Figure]:
    rig = Rig(stack)

    def count() -> float:
        names = rig.add_nodes(1, _PODS, pods_stop_spread=1)
        with rig.audit() as made:
            by_engine(rig, names)
            time.sleep(_QUIET_SECONDS)
        return len(made) - _PODS

    with rig.engine():
        yield Figure("API requests for a reboot", "requests", {"besides one a pod": warm(count, 9)})
        [name] = rig.add_nodes(1, _PODS, platform_acts_in=None)
        next(run for run in rig.client.submit(name, "reboot").watch(60) if run.code == "AwaitingPlatform")
        time.sleep(_QUIET_SECONDS)
        with rig.audit() as made:
            time.sleep(60 * _WAIT_MINUTES)
    yield Figure("API requests while a run waits for the platform", "a minute", {"all": [len(made) / _WAIT_MINUTES]})


def flood(stack: ExitStack) -> Iterator[Figure]:
    """An event counts once the controller has acted on it: the clock runs until the stream is empty."""
    rig, rates, cordons = Rig(stack), [], []
    noisy = rig.add_nodes(_FLOOD_NODES, 0, platform_acts_in=None)
    body = json.dumps([fault(noisy[number % _FLOOD_NODES]) for number in range(_FLOOD_BATCH)]).encode()

    def publish(over: threading.Event) -> int:
        taken = 0
        while not over.is_set():
            if post_events(rig, body) == 202:
                taken += _FLOOD_BATCH
            else:
                over.wait(0.1)
        return taken

    with rig.engine():
        for _ in range(3):
            over, began = threading.Event(), time.monotonic()
            publisher = rig.pool.submit(publish, over)
            while time.monotonic() - began < _FLOOD_SECONDS:
                cordons.append(time_cordon(rig, partial(send_fault, rig)))
            over.set()
            taken = publisher.result()
            rig.processes["controller"].wait_until(lambda: not rig.redis.xlen(intake.stream(1)))
            rates.append(taken / (time.monotonic() - began))
    yield Figure("Repeated health events, in batches of 1,000", "a second", {"taken in": rates})
    yield Figure("Meanwhile, another node's fault", "ms", {"until it is cordoned": cordons})


def start_up(stack: ExitStack) -> Iterator[Figure]:
    rig = Rig(stack)

    def run(*arguments: str) -> float:
        began = time.monotonic()
        subprocess.run([sys.executable, *arguments], env=rig.sandbox.environment(), check=True, capture_output=True)
        return time.monotonic() - began

    commands = {
        "from nodemend import Client": ["-c", "from nodemend import Client"],
        "nodemend status": ["-m", "nodemend", "status"],
        "import redis": ["-c", "import redis"],
    }
    with rig.engine():
        samples = {name: warm(partial(run, *command), 11) for name, command in commands.items()}
    yield Figure("Start-up, with the interpreter's own", "s", samples)
