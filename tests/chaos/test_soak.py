"""Many runs of mixed actions and triggers under random faults, with two controllers and two workers.

The seed fixes the work and the sequence of faults. Where each fault lands among the runs is up to the machine.
"""

import json
import os
import random
import signal
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from nodemend import NodemendError
from nodemend._kube.api import NotFoundError
from nodemend._programs.child import free_port
from tests.chaos.supervision import Supervised
from tests.chaos.taps import AFTER, BEFORE, LOST, Tap
from tests.harness.cluster import FINALIZERS, LEDGER, MARKED
from tests.harness.engine import xid
from tests.harness.rack import POWER_CYCLE, RESTART
from tests.harness.waiting import until

RUNS = int(os.environ.get("SOAK_RUNS", "1000"))
SEED = int(os.environ.get("SOAK_SEED") or random.randrange(10**6))
RUNS_A_FAULT, AT_ONCE, PATIENCE = 5, 16, 120
SETTINGS = {
    "lease": "1s",
    "budget": {"max_concurrent": 10, "max_quarantined": 3, "replacement_timeout": "0s"},
    "protect_selector": "protected",
    "rules": [
        {"name": "maintenance", "condition": {"type": "Maintenance"}, "action": "terminate", "planned": True},
        {
            "name": "dead",
            "condition": {"type": "Ready", "status": "Unknown"},
            "action": "reboot",
            "policy": {"remediate": {"provider": "bmc"}},
        },
    ],
}
JOBS = {"reboot": 8, "terminate": 2, "drain": 2, "cordon": 1, "cancel": 2, "event": 4, "condition": 2, "deletion": 1}
JOBS |= {"power cycle": 3, "hung restart": 2, "dead": 3}
LADDERS = {"power cycle": [POWER_CYCLE], "hung restart": [RESTART | {"timeout": "3s"}, POWER_CYCLE]}
BY_POWER = (*LADDERS, "dead")


class Work:
    """Follows each run on its Node, since the faults keep emptying Redis."""

    def __init__(self, engine, cluster, rack):
        self.engine, self.cluster, self.rack, self.finished = engine, cluster, rack, []
        self.losses = 0  # odd while Redis is being emptied

    def do(self, job):
        node = self.rack.node(self.cluster, {"protected": ""} if job == "deletion" else {}, hung=True)
        pod = (
            node.pod_with_volume(node.name) if job == "dead" else node.pod(metadata=MARKED if job == "cancel" else None)
        )
        if job == "deletion":
            self._await(node, lambda: node.finalizers == FINALIZERS)
        began = time.monotonic()
        match job:
            case "deletion":
                node.delete()
            case "dead":
                node.die()
            case "condition":
                node.condition("Maintenance", "True")
            case "event":
                self._send(node, lambda: self.engine.client.publish(xid(node.name)))
            case "cancel":
                self._send(node, lambda: self.engine.submit(node))
                self._await(node, lambda: pod.get()["metadata"]["annotations"] != MARKED["annotations"])
                self._await(node, lambda: self._cancel(node))
                self._await(node, lambda: pod.get()["metadata"]["annotations"] == MARKED["annotations"])
            case "power cycle" | "hung restart":
                self._send(node, lambda: self.engine.submit(node, remediate={"steps": LADDERS[job]}))
            case _:
                self._send(node, lambda: self.engine.submit(node, job))
        if job in ("drain", "cordon"):
            self._await(node, lambda: node.labels.get("nodemend.io/state") == "held")
            node.uncordon()
        self._await(node, lambda: self._over(node, job))
        assert job != "dead" or (pod.get(), node.attachments(), node.out_of_service) == (None, [], [])
        self.finished.append((began, time.monotonic()))
        if node.get():  # a leader that missed its return, and then found it gone, would rightly keep its place
            self._await(node, lambda: node.name not in self.cluster.places())
        node.remove()
        return node, job

    def _over(self, node, job):
        if job in ("terminate", "condition", "deletion"):
            return node.get() is None
        memory = json.loads(node.annotations.get("nodemend.io/memory", "{}"))
        outcomes = [outcome["state"] for outcome in memory.get("outcomes", [])]
        return outcomes == ["cancelled" if job == "cancel" else "succeeded"] and not node.marks and not node.cordoned

    def _cancel(self, node):
        """Returns whether it has taken effect. A fault may lose the command, or its answer."""
        with suppress(NodemendError):
            self.engine.client.cancel(node.name)
        return not node.marks

    def _send(self, node, send):
        """Until it is on its Node, a request is only as durable as Redis: one that Redis lost is sent again."""

        def arrived():
            found = node.get()
            return found is None or any(key.startswith("nodemend.io/") for key in found["metadata"]["annotations"])

        while not arrived():
            until(lambda: self.losses % 2 == 0)
            losses, sent = self.losses, None
            with suppress(NodemendError):
                sent = send()
            self._await(node, lambda: arrived() or self.losses != losses)  # noqa: B023
            if self.losses != losses:
                self.engine.client.lost.add(getattr(sent, "id", None))
                with suppress(AssertionError):  # a controller may have read it in time
                    until(arrived, seconds=5)

    def _await(self, node, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"seed {SEED}: stuck: {node.get()}"
            time.sleep(0.15)


class Faults:
    def __init__(self, engine, work):
        self.engine, self.work, self.random, self.injected = engine, work, random.Random(SEED), []
        self.parts, self._armed = {}, {}
        work.rack.before, work.rack.after = partial(self._lose, "power call"), partial(self._lose, "power reply")
        for name in ("controller-1", "controller-2", "worker-1", "worker-2"):
            tap, part = Tap(engine.sandbox, partial(self._meet, name)), name.partition("-")[0]
            own = ["--name", name] if part == "worker" else [f"--set=http.port={free_port()}"]
            process = Supervised([part, "--config", engine.config, *own], engine.env | tap.env, engine.log)
            tap.kill, self.parts[name] = process.kill, (tap, process)

    def inject(self):
        kinds = [self._kill, self._terminate, self._freeze, self._at_next_write, self._at_next_write]
        kinds += [self._api_errors, self._break_watches, self._flush, self._drop_messages, self._delete_ledger]
        kinds += [self._at_next_power_call]
        kind, name = self.random.choice(kinds), self.random.choice(list(self.parts))
        self.injected.append((kind.__name__.lstrip("_"), time.monotonic()))
        kind(name, *self.parts[name])

    def stop(self):
        self._armed.clear()
        for tap, process in self.parts.values():
            process.stop()
            tap.close()

    def _meet(self, name, _kind):
        return self._armed.pop(name, None)

    def _lose(self, what, _call):
        if self._armed.pop(what, None):
            raise ConnectionError

    def _at_next_power_call(self, *_):
        self._armed[self.random.choice(["power call", "power reply"])] = LOST

    def _kill(self, name, tap, process):
        process.kill()

    def _terminate(self, name, tap, process):
        process.signal(signal.SIGTERM)

    def _freeze(self, name, tap, process):
        process.signal(signal.SIGSTOP)
        threading.Timer(2, process.signal, [signal.SIGCONT]).start()

    def _at_next_write(self, name, tap, process):
        self._armed[name] = self.random.choice([BEFORE, AFTER, LOST])

    def _api_errors(self, name, tap, process):
        status, over = self.random.choice([429, 500, 503]), time.monotonic() + 0.5
        tap.refuse = lambda _: status if time.monotonic() < over else None

    def _break_watches(self, name, tap, process):
        tap.stall_watches()

    def _flush(self, *_):
        self.work.losses += 1
        self.engine.redis.flushall()
        self.work.losses += 1

    def _drop_messages(self, *_):
        self.engine.redis.delete("nodemend")

    def _delete_ledger(self, *_):
        with suppress(NotFoundError):
            self.work.cluster.api.request("DELETE", LEDGER)


@pytest.mark.timeout(3600)
def test_no_promise_breaks_under_random_faults(stopped, cluster, rack, record_property):
    print(f"seed {SEED}")
    stopped.configure(SETTINGS | {"providers": {"bmc": rack.provider | {"call_timeout": "2s"}}})
    work = Work(stopped, cluster, rack)
    faults, jobs = Faults(stopped, work), random.Random(SEED).choices(list(JOBS), list(JOBS.values()), k=RUNS)
    pool = ThreadPoolExecutor(AT_ONCE)

    def has_finished(runs):
        return len([future.result() for future in futures if future.done()]) >= runs

    try:
        futures = [pool.submit(work.do, job) for job in jobs]
        for number in range(RUNS // RUNS_A_FAULT):
            until(partial(has_finished, number * RUNS_A_FAULT), seconds=2 * PATIENCE)
            faults.inject()
        done = [future.result() for future in futures]
        until(
            lambda: not cluster.places() and not stopped.client.runs(),
            lambda: (cluster.places(), stopped.client.runs()),
        )
        stopped.assert_promises(cluster)
        assert [process.crashes for _, process in faults.parts.values()] == [[]] * 4
    finally:
        pool.shutdown(cancel_futures=True)
        faults.stop()

    patches = (entry for entry in cluster.writes("nodes", verb="patch"))
    signals = Counter(
        p["objectRef"]["name"]
        for p in patches
        if p["requestObject"]["metadata"].get("annotations", {}).get("nodemend.io/signal")
    )
    by_label = [(node, job) for node, job in done if job not in BY_POWER]
    assert {node.name: signals[node.name] for node, _ in by_label} == {
        node.name: int(job not in ("drain", "cordon", "cancel")) for node, job in by_label
    }
    assert {node.name: (rack.boots(node), node.system.power) for node, _ in done} == {
        node.name: (int(job in BY_POWER), "On") for node, job in done
    }
    assert [node.name for node, _ in by_label if rack.calls(node)] == []
    # Recovery: from a fault until the last run that was under way at that moment has ended.
    took = [
        max((end - at for began, end in work.finished if began <= at < end), default=0) for _, at in faults.injected
    ]
    figures = f"seed {SEED}: {len(done)} runs, {len(took)} faults"
    record_property(
        "figures", f"{figures}; recovery {statistics.median(took):.1f}s at the median, {max(took):.1f}s at worst"
    )
