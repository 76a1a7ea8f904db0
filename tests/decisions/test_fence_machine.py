"""Hypothesis drives the fence of a node with one pod and its volume.

The BMC's power state is stale, its calls land late, the network comes and goes, and someone presses the power button.
"""

from unittest import mock

import msgspec
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule, run_state_machine_as_test

from nodemend._decisions.stages import fence
from nodemend._decisions.stages.verdicts import FenceOver, Proved
from nodemend._records.fencing import fenced
from nodemend._records.objects import NodeLease, TolerantPod
from nodemend._text import rfc3339
from tests.decisions.test_power_machine import BOOTS_IN, LADDERS, Bmc, Ladder

GRACE = 45  # seconds of silence after which Kubernetes marks a node Unknown
POD = {"metadata": {"name": "db-0", "uid": "db"}, "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "c"}}]}}


class Machine(Bmc):
    """With its kubelet, its pod and the pod's volume."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.connected, self.boot_id, self.pressed = False, "first", False
        self.pod, self.attached, self.detaches = POD, True, True
        self.writing = True  # a pod can be, only under a boot that has reached the API server
        self.renew(ago=GRACE)
        self.cluster.condition("Ready", "Unknown")

    def renew(self, ago=0):
        self.renewed = self.cluster.now - ago
        self.cluster.lease = msgspec.convert({"metadata": {}, "spec": {"renewTime": rfc3339(self.renewed)}}, NodeLease)

    def catch_up(self):
        super().catch_up()
        cluster, reports = self.cluster, self.connected and self.boot_id
        if reports:
            self.writing = True
            self.renew()
            if (cluster.node.ready, cluster.node.boot_id) != ("True", self.boot_id):
                cluster.condition("Ready", "True", nodeInfo={"bootID": self.boot_id})
            if self.pod and "deletionTimestamp" in self.pod["metadata"]:
                self.pod = None
        elif cluster.now >= self.renewed + GRACE and cluster.node.ready != "Unknown":
            cluster.condition("Ready", "Unknown")
        self.attached &= not (self.pod is None and self.detaches and (reports or cluster.node.out_of_service))

    def press(self):
        self.pressed = True
        self.boots.clear()  # an "on" that is undone so is owed again
        self._carry_out(self.cluster.now, "power_on" if self.power == "off" else "power_off", object())
        self.catch_up()

    def evict(self, _):
        if self.pod:
            self.pod = POD | {"metadata": POD["metadata"] | {"deletionTimestamp": rfc3339(self.cluster.now)}}

    def force_delete(self, _):
        assert self.cluster.node.out_of_service, "a pod was deleted without grace, and without the taint"
        self.pod = None

    def pods(self, *_, **__):
        return [msgspec.convert(self.pod, TolerantPod)] if self.pod else []

    def power_on(self, call):
        if self.cluster.node.out_of_service and not (self.connected and self.boot_id) and not self.pressed:
            with self.checking():
                assert (self.pod, self.attached) == (None, False), (
                    "it was powered on before its pod and volume were free"
                )
        super().power_on(call)

    def _carry_out(self, at, effect, step):
        if effect == "boot":
            self.boot_id, self.writing = f"boot-{next(self.cluster.serial)}", False
            return
        super()._carry_out(at, effect, step)
        if self.power == "off" or (at + BOOTS_IN, "boot", step) in self.due:
            self.boot_id, self.writing = None, False


class Fencing(Ladder):
    breaker, tainted = "", False

    @initialize(
        methods=st.sampled_from(LADDERS),
        asker=st.sampled_from(["a fault", "reboot", "reboot", "terminate"]),
        delay=st.sampled_from([0, 8, 45]),
        stale=st.sampled_from([0, 30]),
        detaches=st.booleans(),
        looks=st.integers(0, 6),
    )
    def begin(self, methods, asker, delay, stale, detaches, looks):
        drain = {"settle": "0s", "stuck_after": "20s", "timeout": "100s"}
        self.start(methods, asker, delay, stale, bmc=Machine, drain=drain, fence={"timeout": "120s"})
        self.runtime.census = mock.Mock(breaker=lambda _: self.breaker)
        self.bmc.detaches = detaches
        self.works(looks)

    def api(self):
        cluster, machine = self.cluster, self.bmc
        return mock.Mock(
            node=lambda _: cluster.node,
            node_lease=lambda _: cluster.lease,
            clock=lambda: cluster.now,
            pods=machine.pods,
            pods_with_tolerations=machine.pods,
            evict=machine.evict,
            force_delete_pod=machine.force_delete,
            volumes=lambda _: ["volume"],
            attached=lambda _: self.attached(),
        )

    def attached(self):
        return ["volume"] * self.bmc.attached

    def look(self):
        offs = len(self.bmc.sent)
        held = self.breaker and not self.cluster.gone and self.cluster.run and self.cluster.run.signal is None
        by_hand = held and self.cluster.run.fence and self.cluster.run.fence.asked_by
        super().look()
        if held and not by_hand and (run := self.cluster.run) and run.stage == "fence":
            assert (run.signal.calls if run.signal else [], len(self.bmc.sent)) == ([], offs), "the breaker was open"
        self.no_taint_without_proof()
        self.bmc.catch_up()

    @rule(what=st.sampled_from(["network", "network", "button", "attacher", "breaker"]))
    def something_changes(self, what):
        if what == "network":
            self.bmc.connected = not self.bmc.connected
        elif what == "attacher":
            self.bmc.detaches = not self.bmc.detaches
        elif what == "breaker":
            self.breaker = "" if self.breaker else "open"
        else:
            self.bmc.press()
        self.bmc.catch_up()

    @precondition(Ladder.alive)
    @rule()
    def person_fences(self):
        self.cluster.command("fence")

    @precondition(Ladder.alive)
    @rule(what=st.sampled_from(["deletion", "uncordon"]))
    def someone_else_acts(self, what):
        if what == "deletion":
            self.cluster.delete()
        else:
            self.cluster.patch(spec={"unschedulable": None})

    @invariant()
    def no_taint_without_proof(self):
        was, self.tainted = self.tainted, self.cluster.node.out_of_service
        if self.tainted and not was:
            assert not self.bmc.writing, "it was tainted while its pod could write"
            sent = any(one.effect == "power_off" for one in self.bmc.sent)
            in_doubt = self.bmc.pressed and self.cluster.run.signal.landed("power_off")  # its worker died first
            assert sent or in_doubt, "it was tainted with no off of ours"

    def settle(self):
        self.breaker, self.bmc.connected = "", True
        super().settle()

    def check_the_end(self, last):
        machine, node = self.bmc, self.cluster.node
        if machine.boot_id and not self.cluster.gone:
            self.cluster.reconcile()
            assert (self.cluster.node.out_of_service, fenced(self.cluster.node)) == (False, None), (
                "its taint was stranded"
            )
        not_free = node.out_of_service and "FenceTimeout" in self.cluster.warnings()
        if not (machine.pressed or not_free):
            super().check_the_end(last)


SETTINGS = settings(
    max_examples=300, stateful_step_count=25, suppress_health_check=list(HealthCheck), report_multiple_bugs=False
)
TestFencing = Fencing.TestCase
TestFencing.settings = SETTINGS


@pytest.mark.hypothesis
@pytest.mark.parametrize(
    ("name", "wrong", "complaint"),
    [
        ("_after_off", lambda *_: Proved(), "tainted"),
        ("_free", lambda *_: FenceOver("", ending="freed"), "before its pod and volume were free"),
    ],
)
def test_the_model_finds_a_fence_that_is_broken_on_purpose(monkeypatch, name, wrong, complaint):
    monkeypatch.setattr(fence, name, wrong)

    with pytest.raises(AssertionError, match=complaint):
        run_state_machine_as_test(Fencing, settings=settings(SETTINGS, phases=["generate"]))
