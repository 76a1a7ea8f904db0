"""A small cluster with workloads and an engine, for `nodemend demo` and `nodemend sandbox`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import urllib3
import yaml

from nodemend._client import Client
from nodemend._kube.cluster import ATTACHMENTS
from nodemend._programs.child import Child, free_port
from nodemend._sandbox.rack import Rack
from nodemend._sandbox.sandbox import Sandbox
from nodemend._sandbox.waiting import until

NODES = [f"gpu-{number}" for number in range(1, 7)]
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


def populate(sandbox: Sandbox, rack: Rack) -> None:
    """Six nodes with BMCs, a web pod on each, and on gpu-1 a database with a volume and a PodDisruptionBudget."""
    objects = sandbox.objects
    for number, name in enumerate(NODES):
        objects.add_node(name, {"pool": "h100", "topology.kubernetes.io/zone": "abc"[number % 3]})
        rack.wire(name)
        sandbox.machines.set(name, pods_stop_in=1, volumes_detach_in=2, platform_acts_in=3, acknowledges=True)
        sandbox.machines.set(name, jobs_end_in=1)
    until("nodes", lambda: not any(node["spec"].get("taints") for node in objects.items("/api/v1/nodes")))
    objects.add_namespace("nodemend-jobs")
    objects.add_namespace(NAMESPACE)
    objects.add_volume(NAMESPACE, "data")
    on_first = {"kubernetes.io/hostname": NODES[0]}
    objects.add_workload("StatefulSet", NAMESPACE, "postgres", claims=["data"], nodeSelector=on_first)
    objects.add_budget(NAMESPACE, "postgres", "postgres", 1)
    objects.add_workload("Deployment", NAMESPACE, "web", len(NODES))
    until("the database", lambda: "postgres-0" in running_pods(sandbox))
    until("the database's volume", lambda: objects.items(ATTACHMENTS))
    until("the web pods", lambda: len(running_pods(sandbox)) == len(NODES) + 1)


class Engine(NamedTuple):
    process: Child
    flower: str
    intake: str
    api: str


def write_bmc_settings(sandbox: Sandbox, rack: Rack) -> Path:
    """For someone who starts the engine themselves."""
    file = sandbox.folder / "bmc.yaml"
    settings = {"providers": {"bmc": rack.provider}, "remediate": {"provider": "bmc"}, "jobs": _JOBS}
    file.write_text(yaml.safe_dump(settings))
    return file


@contextmanager
def engine(sandbox: Sandbox, rack: Rack, tickets_url: str) -> Iterator[Engine]:
    """Runs `nodemend up` as a user would, but away from the port to which this machine's monitors publish."""
    flower, http, api = free_port(5555), free_port(), free_port(8480)
    file = sandbox.folder / "nodemend.yaml"
    ours: dict[str, object] = {"flower": {"port": flower}, "http": {"port": http}, "providers": {"bmc": rack.provider}}
    ours["api"] = {"port": api}
    tickets = {"name": "tickets", "url": tickets_url, "events": ["parked"]}
    file.write_text(json.dumps(_SETTINGS | ours | {"notify": [tickets]}))
    with sandbox.nodemend("up", "--config", str(file)) as up:
        here = "http://127.0.0.1"
        yield Engine(up, f"{here}:{flower}/tasks", f"{here}:{http}/v1/health-events", f"{here}:{api}")


def await_engine(up: Engine, client: Client) -> None:
    up.process.wait_until(lambda: urllib3.request("GET", up.flower, retries=False).status == 200)
    up.process.wait_until(lambda: urllib3.request("GET", f"{up.api}/healthz", retries=False).status == 200)
    up.process.wait_until(lambda: (alive := client.engine()).controller and alive.workers)
