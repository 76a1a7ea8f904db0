"""What counts as a gang, what it costs, and where it would fit."""

import msgspec
import pytest

from nodemend._decisions.rolls import room as room_module
from nodemend._decisions.rolls.gangs import GangId
from nodemend._decisions.rolls.pods import load_of, sized, summary_of
from nodemend._decisions.rolls.room import Room
from nodemend._decisions.rolls.room import fits as fits_on
from nodemend._records.objects import Node
from nodemend._records.sized_pods import SizedPod
from nodemend._records.snapshots import Drain
from nodemend._text import rfc3339
from nodemend.workers.controller.pod_index import PodIndex
from tests.decisions.test_decisions import NOON
from tests.harness.gangs import JOBSET

GPU = "nvidia.com/gpu"
INDEX = {"batch.kubernetes.io/job-completion-index": "0"}
MARK = "nodemend.io/do-not-disrupt"


def owned(kind, name="x"):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True}]}


def pod(name="p", node="a", gang=None, gpus=0, *, keys=(), spec=None, status=None, **metadata):
    if gang:
        metadata["labels"] = {JOBSET: gang} | metadata.get("labels", {})
    containers = [{"resources": {"limits": {GPU: str(gpus)}}}]
    whole = {
        "metadata": {"name": name, "namespace": "ml", **metadata},
        "spec": {"nodeName": node, "containers": containers, **(spec or {})},
        "status": status or {},
    }
    return summary_of(msgspec.json.decode(msgspec.json.encode(whole), type=SizedPod), keys)


def node(name, gpus=8, ready="True", labels=None, **spec):
    status = {
        "allocatable": {GPU: str(gpus), "cpu": "4", "pods": "9"},
        "conditions": [{"type": "Ready", "status": ready}],
    }
    metadata = {"name": name, "uid": name, "labels": labels or {}}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, Node)


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"labels": {JOBSET: "x"}}, "JobSet"),
        ({"labels": {"training.kubeflow.org/job-name": "x"}}, "Kubeflow job"),
        ({"labels": {"leaderworkerset.sigs.k8s.io/group-key": "x"}}, "LeaderWorkerSet group"),
        ({"annotations": {"scheduling.k8s.io/group-name": "x"}}, "PodGroup"),
        ({"annotations": {"pod-group-name": "x"}}, "PodGroup"),
        ({"labels": {"kueue.x-k8s.io/pod-group-name": "x"}}, "Kueue pod group"),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "x"}}, "PodGroup"),
        ({"spec": {"schedulingGroup": {"podGroupName": "x"}}}, "PodGroup"),
        ({"annotations": INDEX, **owned("Job")}, "Indexed Job"),
        ({"labels": {JOBSET: "x", **INDEX}, **owned("Job", "x-workers-0")}, "JobSet"),
        ({"labels": {"example.com/run": "x", JOBSET: "y"}, "keys": ["example.com/run"]}, "example.com/run"),
        ({"annotations": {"example.com/run": "x"}, "keys": ["example.com/run"]}, "example.com/run"),
        ({"labels": {JOBSET: ""}, "annotations": {"pod-group-name": "x"}}, "PodGroup"),
    ],
)
def test_each_mark_names_a_gang_within_its_namespace(fields, kind):
    assert pod(**fields).gang == GangId("ml/x", kind)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"labels": {JOBSET: ""}},
        *({"annotations": {"pod-group-name": odd}} for odd in (" ", "a b", "x\n", "\x1b[31m", "x" * 254, "../y", "名")),
        {"spec": {"schedulingGroup": {}}},
        {"labels": {"example.com/run": "x"}},
        owned("Job"),
        {"annotations": INDEX},
        {"annotations": INDEX, **owned("StatefulSet")},
        {"labels": {JOBSET: "x", "nodemend.io/job": "burn-in"}},
    ],
)
def test_a_pod_with_no_mark_or_an_odd_one_is_a_lone_pod(fields):
    load = load_of([pod(**fields)], Drain(), NOON)

    assert (load.gangs, load.lone, load.idle) == (set(), 1, True)


STARTED = {"startTime": rfc3339(NOON - 60)}
WAIT_FOR = {"wait_for": [{"selector": "slow"}]}


@pytest.mark.parametrize(
    ("fields", "policy", "expected"),
    [
        ({"gang": "x"}, {}, (1, 1, 0, 0)),
        ({"gang": "x", "annotations": {MARK: "true"}}, {}, (1, 0, 0, 1)),
        ({"gang": "x", "annotations": {MARK: "true"}}, {"respect_do_not_disrupt": False}, (1, 1, 0, 0)),
        ({"annotations": {MARK: "2m"}, "status": STARTED}, {}, (0, 0, 0, 1)),
        ({"annotations": {MARK: "30s"}, "status": STARTED}, {}, (0, 0, 1, 0)),
        ({"labels": {"slow": ""}}, WAIT_FOR, (0, 0, 0, 1)),
        ({"labels": {"quick": ""}}, WAIT_FOR, (0, 0, 1, 0)),
        ({"gang": "x", "status": {"phase": "Succeeded"}}, {}, (0, 0, 0, 0)),
        ({"gang": "x", "deletionTimestamp": rfc3339(NOON)}, {}, (0, 0, 0, 0)),
        ({"gang": "x", **owned("DaemonSet")}, {}, (0, 0, 0, 0)),
        ({"gang": "x", "labels": {"agent": ""}}, {"skip": [{"selector": "agent"}]}, (0, 0, 0, 0)),
    ],
)
def test_a_nodes_load_is_what_its_drain_would_evict_or_wait_for(fields, policy, expected):
    load = load_of([pod(**fields)], Drain(**policy), NOON)

    assert (len(load.gangs), len(load.evicted), load.lone, load.waited_for) == expected


@pytest.mark.parametrize(
    ("resources", "gpus"),
    [
        ([{"limits": {GPU: "8"}}], 8),
        ([{"requests": {"amd.com/gpu": "2"}}, {"limits": {"amd.com/gpu": "1"}}], 3),
        ([{"limits": {"nvidia.com/mig-1g.10gb": "2"}}], 2),
        ([{"limits": {"volcano.sh/vgpu-memory": "8000", "rdma/hca": "4", "cpu": "64"}}], 0),
        ([{}], 0),
    ],
)
def test_a_gangs_gpus_are_those_of_all_its_containers(resources, gpus):
    spec = {"containers": [{"resources": one} for one in resources]}
    pods = [pod(f"p{number}", name, "x", spec=spec) for number, name in enumerate("aab")]

    size = sized(pods[0].gang, pods)

    assert (size.gpus, size.nodes) == (3 * gpus, 2)


def affinity(*expressions):
    terms = [{"matchExpressions": [{"key": "zone", "operator": op, "values": values}]} for op, values in expressions]
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


TAINT = {"key": "gpu", "effect": "NoSchedule"}


@pytest.mark.parametrize(
    ("other", "spec", "fits"),
    [
        ({}, {}, True),
        ({"gpus": 7}, {}, False),
        ({"ready": "Unknown"}, {}, False),
        ({"unschedulable": True}, {}, False),
        ({"taints": [TAINT]}, {}, False),
        ({"taints": [TAINT]}, {"tolerations": [{"key": "gpu", "operator": "Exists"}]}, True),
        ({"taints": [TAINT | {"effect": "PreferNoSchedule"}]}, {}, True),
        ({"labels": {"pool": "a100"}}, {"nodeSelector": {"pool": "h100"}}, False),
        ({"labels": {"zone": "b"}}, affinity(("In", ["a"])), False),
        ({"labels": {"zone": "b"}}, affinity(("In", ["a"]), ("In", ["b"])), True),
        ({"labels": {"zone": "1"}}, affinity(("Gt", ["many"])), False),
    ],
)
def test_a_gang_has_room_where_the_scheduler_could_put_it(other, spec, fits):
    gang = [pod(f"p{number}", "a", "x", 4, spec=spec) for number in range(2)]
    room = Room({"a": node("a"), "b": node("b", **other)}, {"a": gang})
    room.open("b")

    assert room.move(gang) == fits


def test_room_is_used_once_a_gang_that_does_not_fit_takes_none_and_one_that_moves_leaves_its_own():
    nodes = {name: node(name) for name in "abcdex"}
    pods = {name: [pod(name, name, gang, 8)] for name, gang in zip("abcd", ("big", "big", "one", "two"), strict=True)}
    room = Room(nodes, pods)
    room.open("x")

    assert not room.move(pods["a"] + pods["b"])
    assert room.move(pods["c"])
    assert not room.move(pods["d"])
    room.open("c")
    assert room.move(pods["d"])


def test_the_index_follows_a_gang_from_pending_to_gone_and_notes_only_a_drains_eviction():
    index, gang = PodIndex(), GangId("ml/x", "JobSet")

    def disrupted(name, where, reason):
        condition = {"type": "DisruptionTarget", "status": "True", "reason": reason}
        return pod(name, where, "x", 8, status={"conditions": [condition]})

    index.replace_all([pod("p", "", "x", 8), pod("q", "b", "x", 8), pod("lone", "")])
    assert ([one.name for one in index.unscheduled()], index.size(gang).nodes) == (["ml/p"], 1)
    index.update(pod("p", "a", "x", 8))
    index.update(disrupted("q", "b", "PreemptionByScheduler"))
    assert (len(index.unscheduled()), index.nodes_of(gang), list(index.take_evictions())) == (0, {"a", "b"}, [])

    index.update(disrupted("p", "a", "EvictionByEvictionAPI"))
    for name, where in ("pa", "qb"):
        index.update(pod(name, where, "x", 8), gone=True)

    assert [(one.node, one.size.gpus, one.nodes) for one in index.take_evictions()] == [("a", 16, {"a", "b"})]
    assert (index.snapshot(), index.size(gang).gpus) == ({}, 0)


def test_jobs_that_each_have_a_shape_of_their_own_are_placed_without_a_look_at_every_node(monkeypatch):
    looks, names = [], [f"n{number}" for number in range(200)]
    monkeypatch.setattr(room_module, "fits", lambda *given: looks.append(given) or fits_on(*given))
    own = [{"containers": [{"resources": {"limits": {GPU: "8", "cpu": f"{number + 1}m"}}}]} for number in range(200)]
    pods = {name: [pod(name, name, name, spec=spec)] for name, spec in zip(names, own, strict=True)}
    room = Room({name: node(name) for name in ("spare", *names)}, pods)
    room.open("spare")

    for name in names:
        assert room.move(pods[name])
        room.open(name)

    assert len(looks) == len(names)
