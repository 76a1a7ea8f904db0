"""Kills and freezes the engine at each write of a repair that ends in a ticket, and of the verify that follows it.

As in the sweep of ladders, the points come from healthy runs, and each has a node of its own.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from nodemend import UnavailableError
from tests.chaos.ladder_taps import LadderTap, Point
from tests.chaos.strikes import LEASE, Strike, faults_named
from tests.chaos.supervision import Supervised
from tests.harness.engine import xid
from tests.harness.jobs import created, fails, job, jobs_of
from tests.harness.waiting import until

WORKERS, AT_ONCE, TRIES, PATIENCE = 2, 10, 4, 120
POLICY = {
    "remediate": {"before": ["logs"], "steps": [{"provider": "label"}] * 2},
    "verify": {"jobs": ["burn-in"]},
    "on_failure": "park",
}
JOBS = {"logs": job(), "burn-in": job()}


class JobTap(LadderTap):
    """Names only what Jobs, verifies and notifications write."""

    def _name_request(self, method, path, body):
        if method == "POST" and path.endswith("/jobs"):
            made = json.loads(body)["metadata"]
            return made["annotations"]["nodemend.io/node"], Point(
                "write", f"create {made['labels']['nodemend.io/job']}"
            )
        if method == "DELETE" and "/jobs/" in path:
            return re.search(r"gpu-\w+", path)[0], Point("write", "delete a Job")
        if method == "POST" and path.endswith("/events") and (event := json.loads(body))["reason"] == "JobFailed":
            return event["regarding"]["name"], Point("event", "JobFailed")
        if method == "PATCH" and "/nodes/" in path:
            annotations = json.loads(body)["metadata"].get("annotations", {})
            if "nodemend.io/run" in annotations and (what := _describe(annotations["nodemend.io/run"])):
                return path.rpartition("/")[2], Point("write", what)
        return None

    def _name_command(self, command):
        if command[0] == b"EVAL" and b"".join(command[3:4]).endswith(b":outbox:tickets"):
            return json.loads(command[5])["status"]["node"], "queue a ticket"
        if command[0] == b"EVAL" and b"".join(command[3:4]).endswith(b":outbox-turn:tickets") and command[14:]:
            return self.last_ticket(), "take a ticket off the queue"
        return None


def _describe(text):
    if text is None:
        return "the end"
    run = json.loads(text)
    if not (run.get("jobs") or run.get("verification") or run.get("stage") == "before_jobs"):
        return None
    last = [f"{one['name']} {one['step']} {one['result']}" for one in run.get("jobs", [])[-1:]]
    return " ".join([*["verify:"] * ("verification" in run), run["state"], run["stage"], *last])


class Sweep:
    def __init__(self, engine, cluster, receivers, fault):
        self.engine, self.cluster, self.receivers, self.fault = engine, cluster, receivers, fault
        self.met, self.targets, self.taps, self._strike = {}, {}, [], Strike(engine, fault)
        engine.configure(
            {
                "lease": f"{LEASE}s",
                "jobs": JOBS,
                "rules": [{"name": "xid", "event": {"errorCode": "79"}, "action": "reboot", "policy": POLICY}],
                "budget": {"max_parked": 1000},
                "notify": [receivers.cloud_events("tickets", "failed", "held", "parked")],
            }
        )
        for arguments in (["controller"], *(["worker", "--name", f"worker-{n}"] for n in range(WORKERS))):
            self.taps.append(tap := JobTap(engine.sandbox, self._meet, {}))
            tap.last_ticket = lambda: receivers.posts["tickets"][-1].json["subject"]
            tap.process = Supervised([*arguments, "--config", engine.config], engine.env | tap.env, engine.log)
        until(lambda: engine.client.fleet() and engine.client.engine().workers, engine.log.read_text)

    def close(self):
        for tap in self.taps:
            tap.process.stop()
            tap.close()

    def _meet(self, _tap, node, point):
        if point.kind not in self.fault.kinds or node not in self.met:
            return None
        self.met[node].append(point)
        if self.targets.get(node) != point:
            return None
        del self.targets[node]
        return self._strike

    def run(self, scenario, target=None):
        node = self.cluster.node()
        self.met[node.name], self.targets[node.name] = [], target

        def story():
            log = [line for line in self.engine.log.read_text().splitlines() if node.name in line]
            return "\n".join([f"{self.fault.name}, {target}: {self.engine.client.status(node.name)}", *log])

        def reaches(**wanted):
            def found():
                run = self.engine.client.status(node.name)
                return run and all(getattr(run, key) == value for key, value in wanted.items())

            until(found, story, PATIENCE)

        scenario(self, node, reaches, story)
        return node

    def steer(self, verb, node):
        with suppress(UnavailableError):  # the command is stored, and the end tells whether it was applied
            getattr(self.engine.client, verb)(node.name)

    def strikes(self, scenario, point):
        return any(self.run(scenario, point).name not in self.targets for _ in range(TRIES))


def ticket_and_verify(sweep, node, reaches, story):
    fails(node)
    sweep.engine.client.publish(xid(node.name))
    reaches(state="parked")
    until(lambda: sweep.receivers.taken("tickets", node), story, PATIENCE)
    fails(node, output=None)
    sweep.steer("verify", node)
    reaches(action="verify", state="succeeded")
    until(lambda: len(node.events("JobFailed")) == 2, story)
    assert (len(node.signals()), node.cordoned, node.marks) == (2, False, []), story()
    assert sorted(one["metadata"]["labels"]["nodemend.io/job"] for one in jobs_of(node)) == ["burn-in"] * 3 + ["logs"]
    assert created(node) == ["logs", *["burn-in"] * 3], story()


def cancel(sweep, node, reaches, story):
    node.behave(jobs_end_in=None)
    sweep.engine.client.publish(xid(node.name))
    reaches(code="JobRunning")
    sweep.steer("cancel", node)
    reaches(state="cancelled")
    until(lambda: not jobs_of(node), story, PATIENCE)
    assert (node.signals(), node.cordoned) == ([], False), story()


@pytest.fixture
def sweep(stopped, cluster, receivers, fault):
    sweep = Sweep(stopped, cluster, receivers, fault)
    yield sweep
    sweep.close()


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "fault",
    faults_named(short=["killed after"], whole=["killed before", "killed after", "reply lost", "frozen before"]),
    ids=lambda fault: fault.name,
)
def test_each_job_runs_once_and_each_node_gets_one_ticket(sweep, cluster, receivers, fault, record_property):
    scenarios, cases = (ticket_and_verify, cancel), {}
    with ThreadPoolExecutor(AT_ONCE) as pool:
        healthy = list(pool.map(sweep.run, scenarios))
        until(lambda: not sweep.engine.redis.xlen("nodemend:v1:outbox:tickets"))
        for scenario, node in zip(scenarios, healthy, strict=True):
            cases = dict.fromkeys(sweep.met[node.name], scenario) | cases
        struck = list(pool.map(lambda point: sweep.strikes(cases[point], point), cases))

    missed = [point for point, hit in zip(cases, struck, strict=True) if not hit]
    record_property("figures", f"Jobs, {fault.name}: {sum(struck)} of {len(cases)} points struck")
    assert {"create burn-in", "delete a Job", "the end"} <= {point.what for point in cases}
    if "result" in fault.kinds:
        assert {"queue a ticket", "take a ticket off the queue"} <= {point.what for point in cases}
    assert len(missed) <= len(cases) / 4, missed
    assert not [point for point in missed if point.what.startswith(("create", "delete", "queue", "take"))]
    ids = {}
    for ticket in receivers.taken("tickets"):
        ids.setdefault(ticket["subject"], set()).add((ticket["type"], ticket["id"]))
    assert [found for found in ids.values() if len(found) > 1] == []
    sweep.engine.assert_promises(cluster)
    assert [tap.process.crashes for tap in sweep.taps] == [[]] * (WORKERS + 1)
