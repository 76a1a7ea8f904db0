"""A sandbox with the engine's real processes, and the means to time them from outside."""

import json
import random
import secrets
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from nodemend import Client
from nodemend._kube.cluster import NODES, PODS
from nodemend._kube.watch import Watch, list_page
from nodemend._programs.child import Child, free_port
from nodemend._records.objects import Node, Pod
from nodemend._store import connection
from tests.harness.sandboxes import AuditedSandbox

NAMESPACE = "default"
BASELINE_LABEL = "example.com/reboot"
OPEN_BUDGET = {"max_concurrent": "100%", "max_unhealthy": "100%"}
_PATIENCE = 900
_SILENCE = 3  # seconds


@dataclass(frozen=True)
class Request:
    """One entry of the audit log."""

    verb: str
    resource: str
    name: str
    uri: str
    body: str
    began: float
    ended: float


class Rig:
    def __init__(self, stack: ExitStack, *, node_lifecycle: bool = True) -> None:
        self.sandbox = AuditedSandbox(stack, node_lifecycle=node_lifecycle)
        self.api, self.objects = self.sandbox.control_plane.api, self.sandbox.objects
        self.client, self.redis = Client(self.sandbox.redis_url), connection.connect(self.sandbox.redis_url)
        self.pool = stack.enter_context(ThreadPoolExecutor(8))
        self.nodes: dict[str, Node] = {}
        self.processes: dict[str, Child] = {}  # the controller, then the workers
        self.api_process: Child | None = None
        self.port, self.api_url = 0, ""
        self._changed, stop = threading.Condition(), threading.Event()
        stack.callback(stop.set)
        Watch(self.api, NODES, Node, lambda nodes, _: self._see_all(nodes), self._see).start(stop)

    @contextmanager
    def engine(self, workers: int = 1, **settings: Any) -> Iterator[None]:
        """It runs only for its own turn, so that its watches cost the baselines nothing."""
        self.redis.flushall()
        self.port, config = free_port(), self.sandbox.folder / "engine.yaml"
        self.api_url = f"http://127.0.0.1:{(api_port := free_port())}"
        history = f"sqlite:///{self.sandbox.folder}/history-{api_port}.db"
        settings = {"api": {"port": api_port}, "history": {"url": history}} | settings
        defaults = {"drain": {"settle": "0s"}, "budget": OPEN_BUDGET, "http": {"port": self.port}}
        config.write_text(json.dumps(defaults | settings))
        parts = {"controller": ["controller"]}
        parts |= {f"worker {n}": ["worker", "--name", f"worker-{n}"] for n in range(1, workers + 1)}
        with ExitStack() as stack:
            self.processes = {
                name: stack.enter_context(self.sandbox.nodemend(*part, "--config", str(config)))
                for name, part in parts.items()
            }
            # As a user whom the audit log leaves out, since it counts the engine's requests.
            env = self.sandbox.environment() | {"KUBECONFIG": str(self.sandbox.control_plane.kubeconfig("admin"))}
            command = [sys.executable, "-m", "nodemend", "api", "--config", str(config)]
            self.api_process = stack.enter_context(Child("api", command, env=env, log=self.sandbox.folder / "api.log"))
            controller = self.processes["controller"]
            controller.wait_until(lambda: self.client.fleet() and len(self.client.engine().workers) == workers)
            self.api_process.wait_until(lambda: self.client.gaps(since=datetime.now(UTC)) == [])
            yield

    def megabytes(self) -> list[float]:
        """The most that each of the engine's processes has had resident."""
        return list(map(_peak_megabytes, self.processes.values()))

    def api_megabytes(self) -> float:
        assert self.api_process is not None
        return _peak_megabytes(self.api_process)

    def cpu_seconds(self) -> dict[str, float]:
        """So far, by program. The simulated machines run in this process, and kubectl is its only child to end."""
        names, here = {child.process.pid: name for name, child in self.processes.items()}, psutil.Process()
        names |= {self.api_process.process.pid: "API"} if self.api_process else {}
        own = here.cpu_times()
        used = defaultdict(float, {"simulated machines": sum(own[:2]), "kubectl": sum(own[2:4])})
        for process in here.children():
            name = names.get(process.pid) or ("bare client" if "python" in process.name() else process.name())
            used[name] += sum(process.cpu_times()[:2])
        return used

    def add_nodes(self, number: int, pods: int, **behaviour: Any) -> list[str]:
        """Returns once the control plane has finished with the new nodes, and their pods run."""
        prefix = secrets.token_hex(3)
        names = [f"gpu-{prefix}-{index}" for index in range(number)]

        def add(name: str) -> None:
            self.objects.add_node(name)
            for index in range(pods):
                self.sandbox.add_pod(NAMESPACE, f"{name}-{index}", name, {"labels": {"app": name}})

        for name in names:
            self.sandbox.machines.set(name, loses_devices=False, **behaviour)  # the baselines wait for none
        list(self.pool.map(add, names))
        self.await_nodes(names, lambda node: not (node.spec.taints and self.sandbox.node_lifecycle))
        for name in random.sample(names, min(number, 20)) + names[-8:] if behaviour.get("pods_start", True) else ():
            self.sandbox.control_plane.api_server.wait_until(partial(self._running, name, pods))
        return names

    def remove_nodes(self, names: Sequence[str]) -> None:
        list(self.pool.map(lambda name: self.api.request("DELETE", f"{NODES}/{name}"), names))

    def await_nodes(self, names: Sequence[str], condition: Callable[[Node], object]) -> None:
        def holds(name: str) -> object:
            return name in self.nodes and condition(self.nodes[name])

        with self._changed:
            for name in names:
                if not self._changed.wait_for(partial(holds, name), _PATIENCE):
                    raise TimeoutError(f"{name} is stuck: {self.nodes.get(name)}")

    def time_until_quiet(self) -> float:
        """Until the engine's last request before a silence."""
        began = last = time.time()
        while True:
            with self.audit() as requests:
                time.sleep(_SILENCE)
            if not requests:
                return last - began
            last = max(request.ended for request in requests)

    @contextmanager
    def audit(self) -> Iterator[list[Request]]:
        """The requests that the engine or a baseline makes meanwhile, watches and Lease renewals aside."""
        found: list[Request] = []
        with self.sandbox.audit_log.open("rb") as log:
            log.seek(0, 2)
            yield found
            self.api.request("GET", "/readyz")  # the log trails the replies a little
            entries = [json.loads(line) for line in log if line.startswith(b'{"kind"') and line.endswith(b"\n")]
        requests = (_request(entry) for entry in entries if entry["user"].get("username") == "nodemend")
        found += (request for request in requests if request.verb != "watch" and request.resource != "leases")

    def _running(self, node: str, pods: int) -> bool:
        query = {"fieldSelector": f"spec.nodeName={node}", "resourceVersion": "0"}
        return sum(pod.status.phase == "Running" for pod in list_page(self.api, PODS, Pod, **query).items) == pods

    def _see_all(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._see(node, False)

    def _see(self, node: Node, gone: bool) -> None:
        """Also the baselines' platform: it reboots at their bare label, as the sandbox's does at a signal."""
        if BASELINE_LABEL in node.labels:
            self.sandbox.machines.reboot_once(node)
        with self._changed:
            self.nodes[node.name] = node
            if gone:
                del self.nodes[node.name]
            self._changed.notify_all()


def _peak_megabytes(child: Child) -> float:
    """Needs Linux."""
    return int(Path(f"/proc/{child.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def _request(entry: dict[str, Any]) -> Request:
    target = entry.get("objectRef", {})
    began, ended = (
        datetime.fromisoformat(entry[key]).timestamp() for key in ("requestReceivedTimestamp", "stageTimestamp")
    )
    body = json.dumps(entry.get("requestObject"))
    return Request(
        entry["verb"], target.get("resource", ""), target.get("name", ""), entry["requestURI"], body, began, ended
    )


def node_writes(requests: Sequence[Request], containing: str = "") -> list[float]:
    """When each PATCH of a Node with this text was answered."""
    return sorted(r.ended for r in requests if (r.verb, r.resource) == ("patch", "nodes") and containing in r.body)
