"""Puts some of the sandbox's nodes into each state. The causes are staged; what the engine makes of them is real."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from nodemend._client import Client
from nodemend._kube.cluster import NODES
from nodemend._sandbox.fleet import Member
from nodemend._sandbox.machines import FAILS
from nodemend._sandbox.objects import Json
from nodemend._sandbox.sandbox import Sandbox
from nodemend._sandbox.waiting import until
from nodemend._values.codes import Code

_ROLLED_AT_MOST = 64
_NAMESPACE = "default"


def rounds(size: int) -> int:
    """How often each trouble occurs in a fleet."""
    return max(size // 1000, 1)


def xid(node: str, code: int, action: str = "RESTART_BM", message: str = "", gpu: int | None = None) -> Json:
    """A fatal health event."""
    event = {"nodeName": node, "agent": "gpu-monitor", "checkName": "XID", "errorCode": [str(code)], "isFatal": True}
    event["recommendedAction"] = action
    if message:
        event["message"] = message
    if gpu is not None:
        event["entitiesImpacted"] = [{"entityType": "GPU", "entityValue": str(gpu)}]
    return event


def bad_memory(sandbox: Sandbox, node: str) -> Json:
    """From now on the node fails its burn-in. Returns the event that reports it."""
    fail_burn_in(sandbox, node, "GPU 3: memory test: Fail, 14 uncorrectable ECC errors")
    return xid(node, 48, message="double-bit ECC error", gpu=3)


def fail_burn_in(sandbox: Sandbox, node: str, output: str | None) -> None:
    sandbox.objects.patch(f"{NODES}/{node}", {"metadata": {"annotations": {f"{FAILS}burn-in": output}}})


@dataclass
class Troubles:
    """Each method starts one, and returns what waits until it shows."""

    sandbox: Sandbox
    client: Client

    def stage(self, members: Sequence[Member]) -> None:
        """In the pool a100, spread over its racks, and a roll of l40s."""
        kinds = [self._parked, self._blocked, self._failed, self._held, self._burning_in, self._dismissed]
        kinds = [*kinds, self._dead, self._cordoned, self._ignored] * rounds(len(members))
        names = [member.name for member in members if member.pool == "a100"]
        for name in (chosen := names[1 :: max(len(names) // len(kinds), 1)][: len(kinds)]):
            self.sandbox.machines.set(name, pods_stop_in=0, platform_acts_in=0, jobs_end_in=0)
        waits = [kind(name) for kind, name in zip(kinds, chosen, strict=False)]
        if rolled := [member.name for member in members if member.pool == "l40s"][:_ROLLED_AT_MOST]:
            waits.append(self._roll(rolled))
        for wait in filter(None, waits):
            wait()

    def _parked(self, node: str) -> Callable[[], None] | None:
        self.client.publish(bad_memory(self.sandbox, node))
        return partial(self._await, node, "parked")

    def _blocked(self, node: str) -> Callable[[], None] | None:
        app, objects = f"registry-{node}", self.sandbox.objects
        objects.add_workload("StatefulSet", _NAMESPACE, app, nodeSelector={"kubernetes.io/hostname": node})
        objects.add_budget(_NAMESPACE, app, app, 1)

        def reboot() -> None:
            path = f"/api/v1/namespaces/{_NAMESPACE}/pods/{app}-0"
            until(f"the pod {app}-0", lambda: (objects.get(path) or {}).get("status", {}).get("phase") == "Running")
            self.client.submit(node, "reboot", reason="new NIC firmware", policy={"drain": {"timeout": "24h"}})
            self._await(node, Code.DRAIN_BLOCKED)

        return reboot

    def _failed(self, node: str) -> Callable[[], None] | None:
        self.sandbox.machines.set(node, platform_acts_in=None, acknowledges=False)
        policy = {"remediate": {"provider": "label", "timeout": "2s"}}
        self.client.submit(node, "reboot", reason="it hangs under load", policy=policy)
        return partial(self._await, node, "failed")

    def _held(self, node: str) -> Callable[[], None] | None:
        self.client.submit(node, "drain", reason="a fan is to be replaced")
        return partial(self._await, node, "held")

    def _burning_in(self, node: str) -> Callable[[], None] | None:
        self.sandbox.machines.set(node, jobs_end_in=1200)
        policy = {"verify": {"jobs": ["burn-in"]}}
        self.client.submit(node, "reboot", reason="its GPUs were reseated", policy=policy)
        return partial(self._await, node, "running")

    def _dismissed(self, node: str) -> Callable[[], None] | None:
        self.client.publish(xid(node, 92, "CONTACT_SUPPORT", "high single-bit ECC error rate", gpu=5))

        def dismiss() -> None:
            self._await(node, "held")
            self.client.release(node, reason="its error rate is being watched", force=True)

        return dismiss

    def _dead(self, node: str) -> Callable[[], None] | None:
        self.sandbox.machines.report(node, "Unknown")
        return None

    def _cordoned(self, node: str) -> Callable[[], None] | None:
        self.sandbox.objects.patch(f"{NODES}/{node}", {"spec": {"unschedulable": True}})
        return None

    def _ignored(self, node: str) -> Callable[[], None] | None:
        self.sandbox.objects.patch(f"{NODES}/{node}", {"metadata": {"labels": {"role": "nfs"}}})
        return None

    def _roll(self, nodes: list[str]) -> Callable[[], None] | None:
        """The first few boot at once, and each of the others takes five minutes."""
        for number, node in enumerate(nodes):
            self.sandbox.machines.set(node, platform_acts_in=0 if number < 3 else 300)
        batch = self.client.submit_batch(nodes, "reboot", reason="new kernel", max_concurrent=2, canary=1)
        return partial(until, "the roll", lambda: (roll := self.client.roll(batch.id)) and roll.done)

    def _await(self, node: str, state_or_code: str) -> None:
        def shows() -> bool:
            run = self.client.status(node)
            return run is not None and state_or_code in (run.state, run.code)

        until(f"{node} to be {state_or_code}", shows)
