"""The world around the engine: a server with its Node, workload, monitor, platform and burn-in pods."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import msgspec

from benchmarks.year import assumptions
from benchmarks.year.assumptions import Cure
from benchmarks.year.clock import START, Clock
from benchmarks.year.trace import Fault
from nodemend._records import keys
from nodemend._records.health_events import HealthEvent
from nodemend._records.intake import Command, HealthEvents, Input
from nodemend._records.job_objects import Job, JobPod
from nodemend._records.objects import Node, Pod
from nodemend._text import rfc3339


class Server:
    """`wake` is called with its name whenever the engine's watches or its intake would show something new."""

    def __init__(self, name: str, clock: Clock, cure: Cure, reboot_label: str, wake: Callable[[str], None]) -> None:
        self.name = name
        self.in_trace: list[Fault] = []  # open by the trace
        self.faults: list[Fault] = []  # those of them that no reboot has cured
        self.inputs: list[Input] = []  # for the controller
        self.jobs: dict[str, tuple[Job, JobPod]] = {}
        self._clock, self._cure, self._reboot_label, self._wake = clock, cure, reboot_label, partial(wake, name)
        self._serial = count(1)
        self._rebooting = False
        self._pod_stops_at: float | None = None  # once the workload has been evicted
        metadata = {"name": name, "uid": f"uid-{name}", "creationTimestamp": rfc3339(START - 1)}
        self._fields: dict[str, Any] = {"metadata": {**metadata, "labels": {"nvidia.com/gpu.count": "8"}}}
        self._boot()

    @property
    def up(self) -> bool:
        return self.node.ready == "True"

    # Faults, and what the monitor and the technician say

    def fault_starts(self, fault: Fault) -> None:
        self.in_trace.append(fault)
        self.faults.append(fault)
        if self.up and assumptions.stops_the_machine(fault):
            self._set_ready("Unknown")
        self._report(fault, healthy=False)

    def fault_ends(self, fault: Fault) -> None:
        self.in_trace.remove(fault)
        self._clear(fault)
        self._boot_if_it_can()
        self._wake()

    def ask_to_verify(self) -> None:
        self._send(Command(id=self._new_id(), node=self.name, at=self._clock.now, by="technician", verb="verify"))

    def _clear(self, fault: Fault) -> None:
        if fault in self.faults:
            self.faults.remove(fault)
            self._report(fault, healthy=True)

    def _report(self, fault: Fault, *, healthy: bool) -> None:
        event = HealthEvent(
            node_name=self.name,
            agent=fault.kind.level,
            component_class=fault.kind.component,
            check_name=fault.kind.description,
            is_healthy=healthy,
            is_fatal=not healthy,
            recommended_action="NONE" if healthy else "RESTART_BM",
        )
        self._send(HealthEvents(id=self._new_id(), node=self.name, at=self._clock.now, events=[event]))

    def _send(self, given: Input) -> None:
        self.inputs.append(given)
        self._wake()

    def _new_id(self) -> str:
        return f"{self.name}-{next(self._serial)}"

    # The Node, and the platform that reboots it

    def patch(self, body: dict[str, Any]) -> None:
        version = {"metadata": {"resourceVersion": str(next(self._serial))}}
        self._fields = _merged(_merged(self._fields, body), version)
        self.node: Node = msgspec.convert(self._fields, Node)
        if not self.node.cordoned:
            self._pod_stops_at = None
        self._wake()
        if body.get("metadata", {}).get("labels", {}).get(self._reboot_label):
            self._reboot()

    def _reboot(self) -> None:
        cured = [fault for fault in self.faults if self._cure.covers(fault)]

        def finish() -> None:
            self._rebooting = False
            self.patch({"metadata": {"labels": {self._reboot_label: None}}})
            for fault in cured:
                self._clear(fault)
            self._boot_if_it_can()

        self._rebooting = True
        if self.up:
            self._set_ready("Unknown")
        self._clock.after(assumptions.REBOOT_SECONDS, finish)

    def _boot_if_it_can(self) -> None:
        if not (self._rebooting or any(map(assumptions.stops_the_machine, self.faults)) or self.up):
            self._boot()

    def _boot(self) -> None:
        self._set_ready("True", nodeInfo={"bootID": self._new_id()})

    def _set_ready(self, status: str, **more: object) -> None:
        now = rfc3339(self._clock.now)
        ready = {"type": "Ready", "status": status, "lastTransitionTime": now, "lastHeartbeatTime": now}
        self.patch({"status": {"conditions": [ready], **more}})

    # Pods

    def pods(self) -> list[Pod]:
        """One workload, which takes its whole grace period to stop. Only a live kubelet removes it."""
        metadata: dict[str, object] = {"name": "training", "namespace": "default", "uid": f"pod-{self.name}"}
        if self._pod_stops_at is not None:
            if self.up and self._clock.now >= self._pod_stops_at:
                return []
            metadata["deletionTimestamp"] = rfc3339(self._pod_stops_at)
            metadata["deletionGracePeriodSeconds"] = assumptions.DRAIN_SECONDS
        return [msgspec.convert({"metadata": metadata, "status": {"phase": "Running"}}, Pod)]

    def evict(self) -> None:
        self._pod_stops_at = self._clock.now + assumptions.DRAIN_SECONDS
        self._clock.at(self._pod_stops_at, self._wake)

    def start_burn_in(self, name: str) -> None:
        """It fails if the machine has a fault as it ends."""
        metadata = {
            "name": name,
            "uid": self._new_id(),
            "creationTimestamp": rfc3339(self._clock.now),
            "annotations": {keys.JOB_BOOT_ID: self.node.boot_id},
        }
        job = msgspec.convert({"metadata": metadata}, Job)

        def enter(phase: str) -> None:
            self.jobs[name] = job, msgspec.convert({"metadata": metadata, "status": {"phase": phase}}, JobPod)
            self._wake()

        enter("Running")
        self._clock.after(assumptions.BURN_IN_SECONDS, lambda: enter("Failed" if self.faults else "Succeeded"))


def _merged(target: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    """A JSON merge patch."""
    result = dict(target)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = _merged(result.get(key, {}), value)
        else:
            result[key] = value
    return result
