"""The guided run. Every line about a run is the engine's own, read back through the public client."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from nodemend._client import Client, Run
from nodemend._errors import NodemendError
from nodemend._sandbox import demo_cluster, troubles
from nodemend._sandbox.demo_cluster import NAMESPACE
from nodemend._sandbox.objects import Json, ready_condition
from nodemend._sandbox.rack import Rack
from nodemend._sandbox.sandbox import Sandbox
from nodemend._sandbox.tickets import as_printed
from nodemend._sandbox.waiting import until
from nodemend._values.codes import Code

_PATIENCE = 60


@dataclass
class Demo:
    sandbox: Sandbox
    rack: Rack
    client: Client
    heading: Callable[[str], None]
    aside: Callable[[str], None]
    show: Callable[[Run], None]
    tickets: list[Json]  # as they arrive

    def play(self) -> None:
        self._reboot()
        self._power_cycle()
        self._burn_in()
        self._terminate()
        self._time_out()
        self._ignore()
        self._gate()

    def _reboot(self) -> None:
        self.heading("A GPU fails on gpu-1, which runs a database with a volume and a PodDisruptionBudget")
        self._publish(troubles.xid("gpu-1", 79))
        run = self._follow(self._first_run("gpu-1"), to=Code.DRAIN_BLOCKED)
        self.aside("The database's owner relaxes the PodDisruptionBudget. nodemend sees it on its watch.")
        budget = f"/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets/postgres"
        self.sandbox.objects.patch(budget, {"spec": {"minAvailable": 0}})
        self._expect(self._follow(run), "succeeded")
        until("the database", lambda: "postgres-0" in demo_cluster.running_pods(self.sandbox))
        self.aside(f"{NAMESPACE}/postgres-0 runs again on {demo_cluster.running_pods(self.sandbox)['postgres-0']}.")

    def _power_cycle(self) -> None:
        self.heading("gpu-4 hangs, and ignores a restart. The next step power-cycles it through its simulated BMC")
        self.rack.bmcs.systems["gpu-4"].ignores_restart = True
        steps = [
            {"provider": "bmc", "method": "restart", "timeout": "3s"},
            {"provider": "bmc", "method": "power_cycle"},
        ]
        self.aside(f"$ nodemend reboot gpu-4 --policy 'remediate.steps={json.dumps(steps)}' --wait")
        run = self.client.submit("gpu-4", "reboot", policy={"remediate": {"steps": steps}})
        self._expect(self._follow(run), "succeeded")
        self.aside(f"The BMC's own log: {', '.join(reset.what for reset in self.rack.bmcs.resets)}.")

    def _burn_in(self) -> None:
        self.heading("gpu-5 has bad memory. Its logs are captured, it is rebooted, and it fails its burn-in")
        self._publish(troubles.bad_memory(self.sandbox, "gpu-5"))
        run = self._follow(self._first_run("gpu-5"))
        until("the ticket", lambda: self.tickets)
        self._expect(self._follow(run), "parked")
        self.aside(as_printed(self.tickets[0]))
        self.aside("A technician replaces the GPU.\n$ nodemend verify gpu-5 --wait")
        troubles.fail_burn_in(self.sandbox, "gpu-5", None)
        self._expect(self._follow(self.client.verify("gpu-5")), "succeeded")

    def _publish(self, event: Json) -> None:
        self.aside(f"$ echo '{json.dumps(event)}' | nodemend publish -")
        self.client.publish(event)

    def _terminate(self) -> None:
        self.heading("Terminate gpu-2")
        self.aside("$ nodemend terminate gpu-2 --wait")
        self._expect(self._follow(self.client.submit("gpu-2", "terminate")), "succeeded")
        nodes = [node["metadata"]["name"] for node in self.sandbox.objects.items("/api/v1/nodes")]
        self.aside(f"The nodes are now {', '.join(nodes)}.")

    def _time_out(self) -> None:
        self.heading("Reboot gpu-3, whose platform never answers")
        self.sandbox.machines.set("gpu-3", platform_acts_in=None, acknowledges=False)
        self.aside("$ nodemend reboot gpu-3 --policy remediate.timeout=3s --wait")
        run = self.client.submit("gpu-3", "reboot", policy={"remediate": {"timeout": "3s"}})
        self._expect(self._follow(run), "failed")
        self._show_event("gpu-3", Code.REMEDIATION_TIMEOUT)

    def _ignore(self) -> None:
        self.heading("Maintenance is announced for nfs-1, which ignore_labels keeps out of nodemend's hands")
        self.sandbox.objects.add_node("nfs-1", {"role": "nfs"})
        self._set_conditions("nfs-1", "MaintenanceScheduled")
        self._expect(self._follow(self._first_run("nfs-1")), "skipped")

    def _gate(self) -> None:
        self.heading("gpu-7 joins, and a gate keeps pods off it until its driver is ready")
        self.sandbox.objects.add_node("gpu-7", {"pool": "h100", "driver": "pending"})
        until("the taint", lambda: demo_cluster.GATE_TAINT in self._taints("gpu-7"))
        self.aside(f"gpu-7 has the taint {demo_cluster.GATE_TAINT}.")
        self._set_conditions("gpu-7", "GPUDriverReady")
        until("the gate", lambda: demo_cluster.GATE_TAINT not in self._taints("gpu-7"))
        self.aside("The taint is gone.")

    def _set_conditions(self, node: str, kind: str) -> None:
        self.aside(f"{node} reports {kind}=True.")
        conditions = [ready_condition("True"), {"type": kind, "status": "True"}]
        self.sandbox.objects.patch(f"/api/v1/nodes/{node}/status", {"status": {"conditions": conditions}})

    def _taints(self, node: str) -> list[str]:
        found = self.sandbox.objects.get(f"/api/v1/nodes/{node}") or {}
        return [taint["key"] for taint in found["spec"].get("taints", [])]

    def _first_run(self, node: str) -> Run:
        until("a run", lambda: self.client.status(node))
        run = self.client.status(node)
        assert run is not None
        return run

    def _show_event(self, node: str, reason: str) -> None:
        objects = self.sandbox.objects
        uid = (objects.get(f"/api/v1/nodes/{node}") or {})["metadata"]["uid"]
        until("the Event", lambda: any(event["reason"] == reason for event in objects.events(uid)))
        event = next(event for event in objects.events(uid) if event["reason"] == reason)
        self.aside(f"The Event on the Node: {event['type']} {reason}: {event['note']}")

    def _follow(self, run: Run, to: str | None = None) -> Run:
        for latest in run.watch(_PATIENCE):
            self.show(latest)
            if latest.code == to:
                break
        return latest

    def _expect(self, run: Run, state: str) -> None:
        if run.state != state:
            raise NodemendError(f"the demo expected {run.node} to end {state}, but it is {run.state}: {run.message}")
