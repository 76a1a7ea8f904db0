"""What `make lab-bench` runs: how long a dead node's database is away. These print figures, and assert no time.

A machine dies as in a kernel panic: its BMC still says On, so each fence pays for a whole power-off.
"""

import os
import ssl
import time

import pytest
import urllib3

from benchmarks.figures import ENGINE, FLOOR, Figure
from nodemend._kube.cluster import NODES
from tests.harness.cluster import OUT_OF_SERVICE
from tests.harness.engine import Engine
from tests.harness.waiting import until
from tests.lab.database import Database, now
from tests.lab.default_chart import FILES, PATIENCE, DefaultChart, example
from tests.lab.fixed_bmc import FixedBmc
from tests.lab.lab import KUBERNETES_DEFAULTS, Lab, ready_condition
from tests.lab.workloads import Workloads

pytestmark = pytest.mark.timeout(3600)

_BMC_DELAY = 2
_POLL = 0.02
_STOCK_SECONDS = 420  # past the 300 for which a pod tolerates an unreachable node


class Trials:
    def __init__(self, lab, database):
        self._lab, self._database = lab, database
        self._detected, self._failed_over, self._loads = [], {}, []

    def run(self, contender, machine, act=lambda: None, describe=lambda: ""):
        """`act` is called as soon as the node is Unknown."""
        self._database.move_to(machine)
        old = self._database.pod["metadata"]["uid"]
        detected, unknown = kill(self._lab, machine)
        act()
        first = self._database.await_replacement(old, describe, PATIENCE)
        self._detected.append(detected)
        self._failed_over.setdefault(contender, []).append(first.at - unknown)
        self._loads.append(os.getloadavg()[0])

    def report(self, case):
        self._database.assert_one_writer_at_a_time()
        print(f"\n{Figure(f'{case}: from Ready=Unknown until the pod writes elsewhere', 's', self._failed_over)}")
        print(Figure("Before that", "s", {"from the death until Ready=Unknown": self._detected}))
        print(f"  (the load average was {min(self._loads):.1f} to {max(self._loads):.1f})")


def kill(lab, machine):
    """Returns how long it took for its node to be Unknown, and when that was."""
    died = now()
    machine.power_off()
    while ready_condition(lab.node(machine))["status"] != "Unknown":
        time.sleep(_POLL)
    return now() - died, now()


def settings(provider):
    rules = [rule | {"condition": rule["condition"] | {"for": "0s"}} for rule in example()["rules"]]
    return example() | {"providers": {"bmc": provider}, "rules": rules, "verify": {"stable_for": "0s"}}


class BareScript:
    """The floor: off, poll, taint, delete. It knows the System's path and the pod's name, and checks nothing.

    It lets Kubernetes evict the pod first, as nodemend does. That eviction would otherwise kill the replacement, which
    makes the floor slower.
    """

    def __init__(self, lab, bmc, machine, pod):
        self._lab, self._machine, self._pod = lab, machine, pod
        self._system = f"{bmc.address.format(name=machine.name)}/redfish/v1/Systems/1"
        login = urllib3.make_headers(basic_auth=f"{bmc.username}:{bmc.password}")
        self._http = urllib3.PoolManager(headers=login, ssl_context=ssl.create_default_context(cafile=bmc.ca_file))

    def fence(self):
        self._power("ForceOff", "Off")
        self._set_taints([*self._taints(), {"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"}])
        while "deletionTimestamp" not in self._lab.objects.get(self._pod)["metadata"]:
            time.sleep(_POLL)
        self._lab.objects.api.request("DELETE", self._pod, {"gracePeriodSeconds": 0})

    def undo(self):
        self._power("On", "On")
        self._lab.await_ready(self._machine)
        self._set_taints([taint for taint in self._taints() if taint["key"] != OUT_OF_SERVICE])

    def _power(self, reset_type, state):
        self._http.request("POST", f"{self._system}/Actions/ComputerSystem.Reset", json={"ResetType": reset_type})
        while self._http.request("GET", self._system).json()["PowerState"] != state:
            time.sleep(_POLL)

    def _taints(self):
        return self._lab.node(self._machine)["spec"].get("taints", [])

    def _set_taints(self, taints):
        self._lab.objects.patch(f"{NODES}/{self._machine.name}", {"spec": {"taints": taints}})


def three_machines(stack):
    lab = Lab(stack, **KUBERNETES_DEFAULTS)
    machines, workloads = lab.add_machines("n1", "n2", "n3"), Workloads(lab.objects)
    return lab, Database(lab, workloads, machines[0]), f"{workloads.path}/pods/db-0"


def test_one_dead_node(stack):
    """The contenders take turns, and each kills the machine that has the database."""
    lab, database, pod = three_machines(stack)
    bmc = stack.enter_context(FixedBmc(lab, lab.machines.values(), _BMC_DELAY))
    engine, trials = Engine(lab), Trials(lab, database)
    stack.callback(engine.far_end.close)
    stack.callback(engine.stop)
    for _ in range(5):
        machine = lab.machines[database.pod["spec"]["nodeName"]]
        script = BareScript(lab, bmc, machine, pod)
        trials.run(FLOOR, machine, script.fence)
        script.undo()

        machine = lab.machines[database.pod["spec"]["nodeName"]]
        engine.start(settings(bmc.provider) | {"lease": "15s"})
        trials.run(ENGINE, machine, describe=engine.log.read_text)
        assert engine.client.status(machine.name).wait(PATIENCE).state == "succeeded"
        engine.stop()
    trials.report("One dead node")


def test_the_dead_node_held_the_leader_a_worker_and_redis(stack):
    chart = DefaultChart(stack)
    bmc = stack.enter_context(FixedBmc(chart.lab, chart.machines, _BMC_DELAY))
    provider = bmc.provider | {"password_file": f"{FILES}/password", "ca_file": f"{FILES}/ca.pem"}
    chart.install(settings(provider), {"password": bmc.password, "ca.pem": bmc.ca_file.read_text()})
    trials = Trials(chart.lab, chart.database)
    for _ in range(3):
        machine = chart.gather_around_redis()
        trials.run(ENGINE, machine, describe=chart.logs)
        until(lambda machine=machine: machine.is_on and chart.lab.in_service(machine), chart.logs, PATIENCE)
        chart.await_whole()
    trials.report("The dead node held the leader, a worker and Redis")


def test_stock_kubernetes(stack):
    lab, database, _ = three_machines(stack)
    old = database.pod["metadata"]["uid"]
    detected, unknown = kill(lab, lab.machines["n1"])
    while now() < unknown + _STOCK_SECONDS and not database.replacement(old):
        time.sleep(1)
    if first := database.replacement(old):
        outcome = f"the pod wrote elsewhere after {first.at - unknown:.0f} s"
    else:
        state = "terminating" if "deletionTimestamp" in database.pod["metadata"] else "not even terminating"
        outcome = f"no replacement in {_STOCK_SECONDS} s; the pod is {state}"
    print(f"\nStock Kubernetes, from Ready=Unknown: {outcome}. Before that, {detected:.1f} s to detect")
