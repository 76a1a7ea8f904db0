"""The guided run. Every line about a run is the engine's own, read back through the public client."""

from collections.abc import Callable
from dataclasses import dataclass

from nodemend._client import Client, Run
from nodemend._errors import NodemendError
from nodemend._sandbox import playground
from nodemend._sandbox.playground import NAMESPACE
from nodemend._sandbox.sandbox import Sandbox

_PATIENCE = 60


@dataclass
class Demo:
    sandbox: Sandbox
    client: Client
    heading: Callable[[str], None]
    aside: Callable[[str], None]
    show: Callable[[Run], None]

    def play(self) -> None:
        self._reboot()
        self._terminate()
        self._time_out()

    def _reboot(self) -> None:
        self.heading("Reboot gpu-1, which runs a database with a volume and a PodDisruptionBudget")
        self.aside('$ nodemend reboot gpu-1 --reason "XID 79" --wait')
        run = self._follow(self.client.submit("gpu-1", "reboot", reason="XID 79"), until="DrainBlocked")
        self.aside("The database's owner relaxes the budget. nodemend sees it on its watch.")
        budget = f"/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets/postgres"
        self.sandbox.objects.patch(budget, {"spec": {"minAvailable": 0}})
        self._expect(self._follow(run), "succeeded")
        playground.until("the database", lambda: "postgres-0" in playground.running_pods(self.sandbox))
        self.aside(f"{NAMESPACE}/postgres-0 runs again on {playground.running_pods(self.sandbox)['postgres-0']}.")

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
        self._show_event("gpu-3", "RemediationTimeout")

    def _show_event(self, node: str, reason: str) -> None:
        objects = self.sandbox.objects
        uid = (objects.get(f"/api/v1/nodes/{node}") or {})["metadata"]["uid"]
        playground.until("the Event", lambda: any(event["reason"] == reason for event in objects.events(uid)))
        event = next(event for event in objects.events(uid) if event["reason"] == reason)
        self.aside(f"The Event on the Node: {event['type']} {reason}: {event['note']}")

    def _follow(self, run: Run, until: str | None = None) -> Run:
        for latest in run.watch(_PATIENCE):
            self.show(latest)
            if latest.code == until:
                break
        return latest

    def _expect(self, run: Run, state: str) -> None:
        if run.state != state:
            raise NodemendError(f"the demo expected {run.node} to end {state}, but it is {run.state}: {run.message}")
