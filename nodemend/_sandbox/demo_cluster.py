"""A cluster with workloads and an engine, for `nodemend demo` and `nodemend sandbox`."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import urllib3
import yaml

from nodemend._client import Client
from nodemend._kube.cluster import ATTACHMENTS, Cluster
from nodemend._programs.child import Child, free_port
from nodemend._records.objects import Node
from nodemend._sandbox import fleet, past, roles, tickets, troubles
from nodemend._sandbox.objects import Json
from nodemend._sandbox.rack import Rack
from nodemend._sandbox.sandbox import Sandbox
from nodemend._sandbox.waiting import until
from nodemend.workers.api.sign_in import LINK_FILE

NODES = [f"gpu-{number}" for number in range(1, fleet.SMALLEST + 1)]
NAMESPACE = "shop"
GATE_TAINT = "readiness.k8s.io/gpu"
_TESTED = {
    "remediate": {"provider": "bmc", "before": ["logs"]},
    "verify": {"jobs": ["burn-in"]},
    "on_failure": "park",
}
_JOBS = {name: {"pod": {"containers": [{"name": "main", "image": "none"}]}} for name in ("logs", "burn-in")}
_SETTINGS = {
    "jobs": _JOBS,
    "budget": {"max_concurrent": 3},
    "drain": {"settle": "1s"},
    "ignore_labels": ["role=nfs"],
    "rules": [
        {"name": "maintenance", "condition": {"type": "MaintenanceScheduled"}, "action": "terminate", "planned": True},
        {"name": "gpu-memory", "event": {"errorCode": "48"}, "action": "reboot", "policy": _TESTED},
    ],
    "gates": [
        {"name": "gpu", "nodes": "driver", "conditions": [{"type": "GPUDriverReady"}], "taint": {"key": GATE_TAINT}}
    ],
}


def running_pods(sandbox: Sandbox) -> dict[str, str]:
    """The node of each running pod."""
    pods = sandbox.objects.items(f"/api/v1/namespaces/{NAMESPACE}/pods", fieldSelector="status.phase=Running")
    return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods}


def _add_shop(sandbox: Sandbox) -> None:
    """A web pod on each of the first six nodes, and on gpu-1 a database with a volume and a PodDisruptionBudget."""
    objects, key = sandbox.objects, "kubernetes.io/hostname"
    until("nodes", lambda: not any(objects.api.get(f"/api/v1/nodes/{name}", Node).spec.taints for name in NODES))
    objects.add_namespace("nodemend-jobs")
    objects.add_namespace(NAMESPACE)
    objects.add_volume(NAMESPACE, "data")
    objects.add_workload("StatefulSet", NAMESPACE, "postgres", claims=["data"], nodeSelector={key: NODES[0]})
    objects.add_budget(NAMESPACE, "postgres", "postgres", 1)
    affinity = fleet.only_on({"key": key, "operator": "In", "values": NODES})
    objects.add_workload("Deployment", NAMESPACE, "web", len(NODES), affinity=affinity)
    until("the database", lambda: "postgres-0" in running_pods(sandbox))
    until("the database's volume", lambda: objects.items(ATTACHMENTS))
    until("the web pods", lambda: len(running_pods(sandbox)) == len(NODES) + 1)


class Engine(NamedTuple):
    process: Child
    flower: str
    intake: str
    api: str
    state: Path

    @property
    def console(self) -> str:
        """The link that signs in. Once it is used, there is another."""
        return next(self.state.glob(f"*/*/{LINK_FILE}")).read_text()


def write_bmc_settings(sandbox: Sandbox, rack: Rack) -> Path:
    """For someone who starts the engine themselves."""
    file = sandbox.folder / "bmc.yaml"
    settings = {"providers": {"bmc": rack.provider}, "remediate": {"provider": "bmc"}, "jobs": _JOBS}
    file.write_text(yaml.safe_dump(settings))
    return file


@contextmanager
def running(size: int, on_ticket: Callable[[Json], None] | None) -> Iterator[tuple[Sandbox, Rack, Engine | None]]:
    """Without `on_ticket` there is no engine. A fleet of more than six has gangs, troubles and a past."""
    with ExitStack() as stack:
        sandbox, up = Sandbox(stack), None
        rack = Rack(sandbox, powers_off_in=1, powers_on_in=2, restarts_in=3)
        stack.enter_context(rack.bmcs)
        members = fleet.add_nodes(sandbox, rack, size)
        if on_ticket:
            up = stack.enter_context(_engine(sandbox, rack, members, stack.enter_context(tickets.serving(on_ticket))))
        roles.add(sandbox.objects)
        _add_shop(sandbox)
        if size > fleet.SMALLEST:
            fleet.add_gangs(sandbox, members)
        if up:
            _await_engine(up, Client(sandbox.redis_url))
            admin = Client(server=up.api, token=roles.token(sandbox.objects, "admin"))
            troubles.Troubles(sandbox, admin).stage(members)
        yield sandbox, rack, up


@contextmanager
def _engine(sandbox: Sandbox, rack: Rack, members: list[fleet.Member], tickets_url: str) -> Iterator[Engine]:
    """Runs `nodemend up` as a user would, but away from the port to which this machine's monitors publish."""
    flower, http, api = free_port(5555), free_port(), free_port(8480)
    history, banner = f"sqlite:///{quote(str(sandbox.folder / 'history.db'))}", "Sandbox: the machines are simulated"
    ours: Json = {"flower": {"port": flower}, "http": {"port": http}, "providers": {"bmc": rack.provider}}
    if len(members) > fleet.SMALLEST:
        past.write(history, Cluster(sandbox.objects.api).identity(), members)
        banner += f", and so is all history before {datetime.now(UTC):%d %b %H:%M} UTC"
        ours |= _for_a_fleet(troubles.rounds(len(members)))
    ours |= {"api": {"port": api, "banner": banner}, "history": {"url": history}}
    ours["notify"] = [{"name": "tickets", "url": tickets_url, "events": ["parked"]}]
    (file := sandbox.folder / "nodemend.yaml").write_text(json.dumps(_SETTINGS | ours))
    with sandbox.nodemend("up", "--config", str(file), user="admin") as up:
        here, state = "http://127.0.0.1", Path(sandbox.environment()["XDG_STATE_HOME"])
        yield Engine(up, f"{here}:{flower}/tasks", f"{here}:{http}/v1/health-events", f"{here}:{api}", state)


def _for_a_fleet(scale: int) -> Json:
    pools = [
        {"name": "h100", "nodes": "pool=h100", "budget": {"max_concurrent": 4 * scale}},
        {"name": "a100", "nodes": "pool=a100", "policy": {"remediate": {"provider": "bmc"}}},
        {"name": "l40s", "nodes": "pool=l40s", "windows": [{"days": "mon-fri", "start": "10pm", "end": "6am"}]},
    ]
    return {"pools": pools, "budget": {"max_concurrent": 14 * scale}}


def _await_engine(up: Engine, client: Client) -> None:
    up.process.wait_until(lambda: urllib3.request("GET", up.flower, retries=False).status == 200)
    up.process.wait_until(lambda: up.console)
    up.process.wait_until(lambda: (alive := client.engine()).controller and alive.workers)
