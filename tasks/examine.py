"""The task by which `nodemend doctor` asks every provider about every node. Only workers hold the credentials."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack

from nodemend._decisions import examination, scope
from nodemend._decisions.stages.machines import Reading
from nodemend._kube.api import ApiError
from nodemend._kube.cluster import NODES
from nodemend._kube.watch import list_all
from nodemend._records.examinations import Examined, Progress
from nodemend._records.objects import Node
from nodemend._store import examinations
from nodemend.providers._installed import catalog
from nodemend.tasks import runtime
from nodemend.tasks.app import app
from nodemend.tasks.runtime import Runtime

_REPORT_SECONDS = 0.25
_MOST_REFUSALS = 2  # not one, since a fence agent fails alike for a plug that does not exist
_one_at_a_time = threading.Lock()


@app.task(name="nodemend.examine", send_events=False)
def examine(reply_to: str) -> None:
    worker = runtime.current()
    if not _one_at_a_time.acquire(blocking=False):
        examinations.post(worker.redis, reply_to, Progress(error="it is still asking them for another `doctor`"))
        return
    try:
        _ask_all(worker, reply_to)
        last = Progress(finished=True)
    except ApiError as error:
        last = Progress(error=str(error))
    finally:
        _one_at_a_time.release()
    examinations.post(worker.redis, reply_to, last)


class _Account:
    """A login that several nodes share, as a chassis's. It is tried for one at a time until it has not been refused."""

    def __init__(self) -> None:
        self._trying = threading.Lock()
        self._refusals: list[Reading] = []
        self._passed = False

    def read(self, look: Callable[[], Reading]) -> Reading:
        with self._trying:
            if len(self._refusals) == _MOST_REFUSALS:
                return self._refusals[-1]
            if not self._passed:
                reading = look()
                if reading.problem and reading.problem.kind == "login":
                    self._refusals.append(reading)
                else:
                    self._passed = True
                return reading
        return look()


def _ask_all(worker: Runtime, reply_to: str) -> None:
    settings, machines, began = worker.settings, worker.machines, time.monotonic()
    nodes = [node for node in list_all(worker.cluster.api, NODES, Node).items if not scope.exclusion(node, settings)]
    ladders = examination.Ladders(settings, catalog(settings.providers))
    accounts: dict[tuple[str, str], _Account] = {}

    def ask(provider: str, node: Node) -> Examined:
        account = accounts.setdefault((provider, machines.account(provider, node) or node.name), _Account())
        reading = account.read(lambda: machines.look(provider, node, rivals_as_of=began).reading)
        return examination.examine(node, provider, reading, ladders.of(node, provider))

    with ExitStack() as stack:
        asked: set[Future[Examined]] = set()
        for name, provider in machines.providers.items():
            threads = ThreadPoolExecutor(provider.reads_at_once)
            stack.callback(threads.shutdown, cancel_futures=True)
            asked |= {threads.submit(ask, name, node) for node in nodes}
        total = len(asked)
        while asked:
            done, asked = wait(asked, _REPORT_SECONDS)
            examinations.post(worker.redis, reply_to, Progress(total, tuple(one.result() for one in done)))
