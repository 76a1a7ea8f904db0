"""The three ways to reboot nodes. Each returns the time at which it was asked to."""

import json
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor

from benchmarks import floor
from benchmarks.rig import BASELINE_LABEL, Rig

_RESTORE = json.dumps({"metadata": {"labels": {BASELINE_LABEL: None}}, "spec": {"unschedulable": None}})


def by_engine(rig: Rig, names: Sequence[str]) -> float:
    began = time.time()
    batch = rig.client.submit_batch(names, "reboot")
    rig.await_nodes(
        names, lambda node: "nodemend.io/memory" in node.annotations and "nodemend.io/state" not in node.labels
    )
    if failed := [run for run in batch.wait(60).runs if run.state != "succeeded"]:
        raise RuntimeError(failed[0].message)
    return began


def by_floor(rig: Rig, process: Executor, names: Sequence[str]) -> float:
    return process.submit(floor.reboot, rig.sandbox.control_plane.kubeconfig("nodemend"), names).result()


def by_kubectl(rig: Rig, names: Sequence[str], at_once: int = 1) -> float:
    """It learns of the reboot from the rig's watch, at no cost."""

    def reboot(name: str) -> None:
        boot_id = rig.nodes[name].boot_id
        kubectl(rig, "drain", name, "--force", "--ignore-daemonsets")
        kubectl(rig, "label", "node", name, f"{BASELINE_LABEL}=requested")
        rig.await_nodes([name], lambda node: node.boot_id != boot_id)
        kubectl(rig, "patch", "node", name, "--type=merge", f"--patch={_RESTORE}")

    began = time.time()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(reboot, names))
    return began


def kubectl(rig: Rig, *arguments: str) -> float:
    sandbox, began = rig.sandbox, time.time()
    command = [str(sandbox.programs / "kubectl"), f"--cache-dir={sandbox.folder / 'kubectl'}", *arguments]
    subprocess.run(command, env=sandbox.environment(), check=True, capture_output=True)
    return began
