"""Fails the engine at every write of a healthy run, and compares the end with that run's.

The points come from the run itself, so a new write is covered without a new test. A scenario therefore leaves no write
to a Node to chance: one that the healthy run made by luck would never come again.
"""

import os
import time
from contextlib import suppress
from itertools import cycle, product

import pytest

from nodemend import RefusedError, UnavailableError
from nodemend._store import metrics
from tests.chaos.supervision import Supervised
from tests.chaos.taps import AFTER, BEFORE, LOST, Tap
from tests.harness.cluster import FINALIZERS, MARKED, Cluster
from tests.harness.waiting import until

SETTINGS = {
    "lease": "1s",
    "protect_selector": "protected",
    "gates": [{"name": "gpu", "nodes": "gated", "conditions": {"type": "Driver"}, "taint": {"key": "example.com/gpu"}}],
}
LASTING_EVENTS = {"RemediationSucceeded", "RemediationCancelled", "RemediationFailed", "RemediationTimeout"}
SHARED_STAGES = ("before", "running drain", "running detach_volumes")  # their writes count once, in the reboot
TRIES = 6  # which writes fall into which stage varies a little from run to run
PATIENCE = 60  # seconds: a crash beside a call leaves it in doubt for 30
ROUNDS = 3  # of those tries, while too many points are missed


def submit(engine, node, action, **policy):
    node.pod()
    engine.submit(node, action, **policy)
    return node


def reboot(engine, cluster):
    """Its verify has to wait. Its first write after the boot conflicts, so each later stage makes its own."""
    node = cluster.node(devices_return_in=None)
    cluster.just_before["worker", "PATCH node", "running remediate"] = lambda: node.label({"someone": "else"})
    submit(engine, node, "reboot")
    engine.reaches(node, code="NodeUnhealthy")
    node.behave(devices_return_in=0)
    return node


def terminate(engine, cluster):
    return submit(engine, cluster.node(), "terminate")


def terminate_by_deleting(engine, cluster):
    return submit(engine, cluster.node(), "terminate", remediate={"provider": "delete"})


def reboot_by_calling(engine, cluster):
    """Its verify passes at once, and so shares the run's last write."""
    engine.far_end.answer = cluster.machines.reboot
    return submit(engine, cluster.node(loses_devices=False), "reboot", remediate=engine.far_end.policy)


def protected_deletion(engine, cluster):
    node = cluster.node({"protected": ""})
    node.pod()
    until(lambda: node.finalizers == FINALIZERS)
    node.delete()
    return node


def timeout(engine, cluster):
    node = cluster.node(platform_acts_in=None)
    engine.submit(node, remediate={"timeout": "300ms"})
    return node


def cancel(engine, cluster):
    node = cluster.node()
    node.pod(metadata=MARKED)
    engine.submit(node)
    engine.reaches(node, code="DrainBlocked")
    with suppress(UnavailableError, RefusedError):  # the end state tells whether it was applied
        engine.client.cancel(node.name)
    return node


def gate(engine, cluster):
    node = cluster.node({"gated": ""})
    until(lambda: node.taints)
    node.condition("Driver", "True")
    return node


EXPECTED = {
    reboot: "succeeded",
    reboot_by_calling: "succeeded",
    terminate: "succeeded",
    terminate_by_deleting: "succeeded",
    protected_deletion: "succeeded",
    timeout: "failed",
    cancel: "cancelled",
}


def holds(engine):
    return sum(value for name, part, _, value in metrics.values(engine.redis) if "nrc" in name and part != "sum")


def end_state(engine, cluster, node):
    run, found = engine.client.status(node.name), node.get()
    return {
        "run": run and (run.state, run.code),
        "runs": len(engine.client.history(node.name)),
        "signals": len(node.signals()),
        "calls": len(engine.far_end.calls) + len(cluster.writes("nodes", node.name, verb="delete")),
        "place": node.name in cluster.places(),
        "events": {event["reason"] for event in node.events()} & LASTING_EVENTS,
        "node": found and (node.cordoned, sorted(node.marks), node.taints),
        "pods": sorted(str(pod["metadata"].get("annotations")) for pod in cluster.pods()),
        "holds observed": holds(engine) - cluster.holds_before,
        "unanswered": engine.redis.xlen("nodemend:v1:intake"),
    }


class Trial:
    """Runs scenarios, each with at most one fault, on a controller and a worker that are restarted when killed."""

    def __init__(self, engine):
        self.engine, self.points, self.stage, self.armed, self.target, self.struck = engine, [], "", False, None, False
        self.taps, self.processes, self.just_before = [], [], {}
        engine.configure(SETTINGS)
        for part in ("controller", "worker"):
            self.taps.append(tap := Tap(engine.sandbox, self._meeter(part), self._wrote_node))
            self.processes.append(Supervised([part, "--config", engine.config], engine.env | tap.env, engine.log))
            tap.kill = self.processes[-1].kill
        until(lambda: engine.client.fleet() and engine.client.engine().workers, engine.log.read_text)

    def close(self):
        for process, tap in zip(self.processes, self.taps, strict=True):
            process.stop()
            tap.close()

    def _wrote_node(self, node):
        labels = node["metadata"].get("labels", {})
        self.stage = " ".join(labels.get(f"nodemend.io/{key}", "-") for key in ("state", "stage"))

    def _meeter(self, part):
        def meet(kind):
            point = (part, kind, self.stage)
            if interfere := self.just_before.pop(point, None):
                interfere()
                return None
            if self.armed and point not in self.points:
                self.points.append(point)
            if self.armed and self.target and self.target[0] == point and not self.struck:
                self.struck = True
                return self.target[1]
            return None

        return meet

    def run(self, scenario, target=None, expected=None):
        engine = self.engine
        self.points, self.stage, self.armed, self.target, self.struck = [], "before", False, target, False
        engine.log.write_text("")
        engine.far_end.reset()
        cluster = Cluster(engine.sandbox)
        cluster.just_before = self.just_before = {}
        cluster.holds_before, self.armed = holds(engine), True
        try:
            node = scenario(engine, cluster)
            state = self._settled(scenario, cluster, node, expected)
            self.armed = False
            engine.assert_promises(cluster)
            assert [process.crashes for process in self.processes] == [[], []], engine.log.read_text()
        finally:
            engine.client.accepted.clear()
            cluster.clear()
        if state["place"]:  # its Node is gone by now, and none will replace it
            until(lambda: not engine.client.runs())
            with suppress(UnavailableError):  # the fault may have killed the controller at the run's last write
                engine.client.release(node.name)
        until(lambda: not engine.client.runs() and not cluster.places())
        engine.catch_up(cluster)  # a controller that was killed is back
        cluster.clear()
        until(lambda: not engine.client.fleet().managed)  # or this clean-up's writes would be the next trial's points
        return state

    def _settled(self, scenario, cluster, node, expected):
        engine = self.engine

        def differs():
            return f"{self.target}: {end_state(engine, cluster, node)} != {expected}\n{engine.log.read_text()}"

        if expected:
            if scenario in EXPECTED:
                until(
                    lambda: getattr(engine.client.status(node.name), "state", None) == EXPECTED[scenario],
                    differs,
                    PATIENCE,
                )
            until(lambda: end_state(engine, cluster, node) == expected, differs, PATIENCE)
            return expected
        engine.reaches(node, state=EXPECTED[scenario]) if scenario in EXPECTED else until(lambda: not node.taints)
        last, since = None, 0

        def steady():
            """The healthy run has no expected end to wait for, only two leases in which nothing changes."""
            nonlocal last, since
            if (state := end_state(engine, cluster, node)) != last:
                last, since = state, time.monotonic()
            return time.monotonic() - since > 2

        until(steady)
        return last


@pytest.fixture
def trial(stopped):
    trial = Trial(stopped)
    yield trial
    trial.close()


def pairs():
    """A short sweep gives each scenario one of the faults, in turn."""
    scenarios, faults = [*EXPECTED, gate], [AFTER, BEFORE, LOST]
    if os.environ.get("SWEEP_SHORT"):
        return list(zip(scenarios, cycle(faults)))
    return list(product(scenarios, faults))


@pytest.mark.timeout(1800)
@pytest.mark.breaks_promises  # each trial asks the checker itself
@pytest.mark.parametrize(("scenario", "fault"), pairs(), ids=lambda given: getattr(given, "__name__", given))
def test_a_fault_at_any_write_changes_nothing_in_the_end(trial, scenario, fault, record_property):
    trial.run(reboot)
    shared = {point for point in trial.points if point[2] in SHARED_STAGES and "PATCH node" not in point[1]}
    healthy = trial.run(scenario)
    points = missed = [point for point in trial.points if scenario is reboot or point not in shared]
    assert healthy["signals"] == (scenario not in (cancel, gate))
    assert healthy["calls"] == (scenario in (reboot_by_calling, terminate_by_deleting))
    assert any(kind.startswith("PATCH node") for _, kind, _ in points)
    assert scenario is not reboot or ("worker", "PATCH node", "running restore") in points

    def strikes(point):
        return any(trial.run(scenario, (point, fault), healthy) and trial.struck for _ in range(TRIES))

    for _ in range(ROUNDS):
        missed = [point for point in missed if not strikes(point)]
        if len(missed) <= len(points) / 4:
            break

    record_property(
        "figures", f"{scenario.__name__}, {fault}: {len(points) - len(missed)} of {len(points)} points struck"
    )
    assert not [point for point in missed if point[1].startswith("PATCH node")], "a transition was not tried"
    assert len(missed) <= len(points) / 4, missed
