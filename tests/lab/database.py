"""A StatefulSet whose one pod keeps appending to a file that all machines share, so that two writers would show."""

import time
from itertools import groupby
from typing import NamedTuple

from nodemend._kube.cluster import NODES
from tests.harness.waiting import until
from tests.lab.images import BUSYBOX
from tests.lab.machine import SHARED

_ALLOWED = "lab.invalid/database"
_WRITE = """
trap exit TERM
while read -r now _ </proc/uptime; do
  echo "$POD $UID $NODE $now" >>"$FILE"
  sleep 0.1
done
"""
_FIELDS = {"POD": "metadata.name", "UID": "metadata.uid", "NODE": "spec.nodeName"}


def now():
    """By the clock of the lines. All machines have the host's, to a hundredth of a second."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Line(NamedTuple):
    pod: str
    uid: str  # a StatefulSet's replacement has the same name
    node: str
    at: float


class Database:
    """It starts on `machine`, and any other may take it from there."""

    def __init__(self, lab, workloads, machine):
        self._lab, self._workloads = lab, workloads
        self._file = lab.shared / f"{workloads.namespace}.log"
        self._file.touch()
        env = [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in _FIELDS.items()]
        env.append({"name": "FILE", "value": f"/shared/{self._file.name}"})
        container = {"name": "main", "image": BUSYBOX, "command": ["sh", "-c", _WRITE], "env": env}
        container["volumeMounts"] = [{"name": "shared", "mountPath": "/shared"}]
        spec = {"containers": [container], "volumes": [{"name": "shared", "hostPath": {"path": SHARED}}]}
        self._allow([machine.name])
        lab.objects.add_workload("StatefulSet", workloads.namespace, "db", nodeSelector={_ALLOWED: "true"}, **spec)
        self._await_on(machine)

    @property
    def pod(self):
        [pod] = self._workloads.pods("db")
        return pod

    def lines(self):
        whole = self._file.read_text().split("\n")[:-1]
        return [Line(pod, uid, node, float(at)) for pod, uid, node, at in map(str.split, whole)]

    def move_to(self, machine):
        if self.pod["spec"]["nodeName"] != machine.name:
            self._allow([machine.name])
            self._lab.kubectl("delete", "pod", "--namespace", self._workloads.namespace, "db-0")
            self._await_on(machine)

    def await_replacement(self, old, describe=lambda: "", seconds=120):
        """Returns the first line of a pod that came after the one with the UID `old`."""
        return until(lambda: self.replacement(old), describe, seconds)

    def replacement(self, old):
        uids = [line.uid for line in self.lines()]
        earlier = set(uids[: uids.index(old) + 1])
        return next((line for line in self.lines() if line.uid not in earlier), None)

    def assert_one_writer_at_a_time(self):
        """Each pod's first line comes after the last line of the pod before it."""
        turns = [next(lines) for _, lines in groupby(self.lines(), lambda line: line.uid)]
        assert len(turns) == len({line.uid for line in turns}), f"two pods wrote at once: {turns[:6]}"

    def _await_on(self, machine):
        uid = self._workloads.await_ready("db")["metadata"]["uid"]
        until(lambda: (uid, machine.name) in {(line.uid, line.node) for line in self.lines()}, machine.logs)
        self._allow(self._lab.machines)

    def _allow(self, names):
        for name in self._lab.machines:
            labels = {_ALLOWED: "true" if name in names else None}
            self._lab.objects.patch(f"{NODES}/{name}", {"metadata": {"labels": labels}})
