"""Kills, freezes and cancels ladder runs and fences at each call and write, with the BMCs' own log as the witness.

The points come from healthy runs. Each has a node of its own, and several nodes are under way at once, so a fault that
is aimed at one also meets the others wherever they happen to be.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from nodemend import UnavailableError
from nodemend._decisions.stages.power import SHOWS_WITHIN
from tests.chaos.ladder_taps import LadderTap, Point
from tests.chaos.strikes import CALL_TIMEOUT, LEASE, Strike, faults_named
from tests.chaos.supervision import Supervised
from tests.harness.engine import xid
from tests.harness.rack import OFF_AND_ON, POWER_CYCLE, RESTART, TERMINATE
from tests.harness.waiting import until

WORKERS, AT_ONCE = 3, 8
TRIES = 4  # a fault that is aimed at another node can make a run pass its point by
PATIENCE = SHOWS_WITHIN + 90
SHORT = ("killed after", "frozen before", "cancelled in doubt")
SHORT_RESTART = RESTART | {"timeout": "3s"}


def restart(engine, node):
    engine.submit(node, remediate={"steps": [SHORT_RESTART, POWER_CYCLE]})


def hung_restart(engine, node):
    node.system.ignores_restart = True
    restart(engine, node)


def termination(engine, node):
    node.system.ignores_restart = True
    engine.client.publish(xid(node.name))


def fence(engine, node):
    node.database = node.pod_with_volume(node.name, name=node.name)
    node.die()
    engine.submit(node, remediate={"provider": "bmc"})


HEALTHY_CALLS = {
    hung_restart: ["GracefulRestart", *OFF_AND_ON],
    restart: ["GracefulRestart"],
    termination: ["GracefulRestart", "ForceOff"],
    fence: OFF_AND_ON,
}


class Sweep:
    def __init__(self, engine, cluster, rack, fault):
        self.engine, self.cluster, self.rack, self.fault = engine, cluster, rack, fault
        self.met, self.targets, self.callers, self.taps = {}, {}, {}, []
        self._strike, self._at_bmc = Strike(engine, fault), set()
        rack.before, rack.after = self._before_reset, self._after_reset
        policy = {"remediate": {"steps": [SHORT_RESTART, TERMINATE]}}
        engine.configure(
            {
                "lease": f"{LEASE}s",
                "providers": {"bmc": rack.provider | {"call_timeout": f"{CALL_TIMEOUT}s"}},
                "rules": [{"name": "xid", "event": {"errorCode": "79"}, "action": "reboot", "policy": policy}],
            }
        )
        for arguments in (["controller"], *(["worker", "--name", f"worker-{n}"] for n in range(WORKERS))):
            self.taps.append(tap := LadderTap(engine.sandbox, self._meet, self.callers))
            tap.process = Supervised([*arguments, "--config", engine.config], engine.env | tap.env, engine.log)
        until(lambda: engine.client.fleet() and engine.client.engine().workers, engine.log.read_text)

    def close(self):
        self.rack.before = self.rack.after = lambda call: None
        for tap in self.taps:
            tap.process.stop()
            tap.close()

    def _meet(self, tap, node, point):
        if point.kind not in self.fault.kinds or (self.fault.cancels and tap is self.taps[0]):
            return None  # a controller that is held up at a node's write cannot cancel its run
        self.met[node].append(point)
        if self.targets.get(node) != point:
            return None
        del self.targets[node]
        return self._strike

    def _before_reset(self, call):
        tap, what = self.callers[call.machine]
        tap.has_sent(call.machine)
        if self._meet(tap, call.machine, Point("call", what)):
            self._at_bmc.add(call.at)
            self._strike.before(tap, call.machine)

    def _after_reset(self, call):
        if call.at in self._at_bmc:
            self._strike.after(self.callers[call.machine][0], call.machine)

    def run(self, scenario, target=None):
        """Returns the node, once its run is over."""
        node = self.rack.node(self.cluster)
        self.met[node.name], self.targets[node.name] = [], target
        scenario(self.engine, node)

        def over(after=None):
            run = self.engine.client.status(node.name)
            if run is None or (after and run.timeline == after.timeline):
                return None
            return run if run.state not in ("queued", "running") else None

        def story():
            log = [line for line in self.engine.log.read_text().splitlines() if node.name in line]
            calls = [call for call in self.rack.log if call.machine == node.name]
            heading = f"{scenario.__name__}, {self.fault.name}, {target}: {self.engine.client.status(node.name)}"
            return "\n".join(map(str, [heading, *calls, *log]))

        run = until(over, story, PATIENCE)
        # A freeze outlasts the first step's timeout, which is the check's too, and may fall into its read of the BMC.
        while self.fault.freezes and run.code == "CheckTimeout":
            assert (self.rack.calls(node), node.cordoned) == ([], False), story()
            with suppress(UnavailableError):  # the command is stored
                self.engine.client.retry(node.name)
            run = until(partial(over, after=run), story, PATIENCE)
        until(lambda: self._ended_well(scenario, node, run), story, 10)
        return node

    def _ended_well(self, scenario, node, run):
        boots, power = self.rack.boots(node), node.system.power
        if node.get() is None:
            return scenario is termination and (boots, power) == (0, "Off")
        if scenario is fence and run.state == "succeeded" and (node.database.get() or node.out_of_service):
            return False
        if run.state in ("held", "cancelled"):
            return self.fault.cancels and boots <= 1 and power == "On" and node.cordoned == (run.state == "held")
        if scenario is termination:  # a restart that is not known to have landed does not justify one
            unproved = "no earlier step has really run" in run.message
            return unproved and run.state == "failed" and "ForceOff" not in self.rack.calls(node)
        return (run.state, boots, power, node.cordoned, node.marks) == ("succeeded", 1, "On", False, [])

    def strikes(self, scenario, point):
        return any(self.run(scenario, point).name not in self.targets for _ in range(TRIES))


@pytest.fixture
def sweep(stopped, cluster, rack, fault):
    sweep = Sweep(stopped, cluster, rack, fault)
    yield sweep
    sweep.close()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("fault", faults_named(short=SHORT), ids=lambda fault: fault.name)
def test_no_machine_boots_twice_or_is_left_off_whatever_strikes_a_ladder(sweep, cluster, rack, fault, record_property):
    bystander, cases = rack.node(cluster), []
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for scenario, node in zip(HEALTHY_CALLS, pool.map(sweep.run, HEALTHY_CALLS), strict=True):
            assert rack.calls(node) == HEALTHY_CALLS[scenario]
            for point in dict.fromkeys(sweep.met[node.name]):
                # A restart that works is another case than one that hangs. Otherwise a point counts once.
                if (scenario is restart and "restart" in point.what) or all(point != known for _, known in cases):
                    cases.append((scenario, point))
        struck = list(pool.map(lambda case: sweep.strikes(*case), cases))

    missed = [point for (_, point), hit in zip(cases, struck, strict=True) if not hit]
    record_property("figures", f"ladders, {fault.name}: {sum(struck)} of {len(cases)} points struck")
    effects = {point.what.split()[0] for _, point in cases if point.kind in ("call", "last read")}
    assert any(point.what == "power_off of a fence" for _, point in cases)
    assert effects == {"restart", "power_off", "power_on", "delete_node"}
    assert not [point for point in missed if point.kind in ("call", "last read")], "a call was not tried"
    assert len(missed) <= len(cases) / 4, missed
    assert [request for request in rack.bmcs.requests if bystander.name in request.path] == []
    sweep.engine.assert_promises(cluster)
    assert [tap.process.crashes for tap in sweep.taps] == [[]] * (WORKERS + 1)
