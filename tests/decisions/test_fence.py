"""The tables behind a fence: Leases, the breaker, and which pods go."""

import msgspec
import pytest

from nodemend._decisions.admission import breaker
from nodemend._decisions.admission.limits import open_breaker
from nodemend._decisions.leases import heartbeat
from nodemend._decisions.stages.fence import TAINT, awaits_eviction, sort_pods
from nodemend._records import keys
from nodemend._records.fencing import Fenced
from nodemend._records.objects import Node, NodeLease, TolerantPod
from nodemend._text import rfc3339
from nodemend.config.settings import Settings
from tests.decisions.test_decisions import NOON


@pytest.mark.parametrize(
    ("renewed_ago", "written_ago", "duration", "overdue", "silent"),
    [
        (10, 10, 40, False, False),
        (20, 20, 40, False, False),
        (21, 21, 40, True, False),
        (30, 30, 40, True, True),
        (6, 6, 8, True, True),
        (50, None, 40, True, True),
        pytest.param(-3600, 50, 40, True, True, id="a fast clock"),
        pytest.param(-3600, 5, 40, False, False, id="a fast clock, alive"),
    ],
)
def test_a_lease_is_overdue_before_it_is_silent(renewed_ago, written_ago, duration, overdue, silent):
    written = [] if written_ago is None else [{"time": rfc3339(NOON - ago)} for ago in (9000, written_ago)]
    spec = {"renewTime": rfc3339(NOON - renewed_ago), "leaseDurationSeconds": duration}

    found = heartbeat(msgspec.convert({"metadata": {"managedFields": written}, "spec": spec}, NodeLease), NOON)

    assert (found.overdue, found.silent) == (overdue, silent)


@pytest.mark.parametrize("lease", [None, msgspec.convert({"metadata": {}}, NodeLease)])
def test_without_a_renewal_only_the_condition_counts(lease):
    assert (heartbeat(lease, NOON).overdue, heartbeat(lease, NOON).silent) == (False, True)


@pytest.mark.parametrize(
    ("other", "overdue", "opens_for"),
    [
        ({}, False, []),
        ({}, True, ["gpu", "default"]),
        ({"nodemend.io/state": "parked"}, True, []),
        ({"ignored": "yes"}, True, []),
        ({"pool": "gpu"}, True, ["gpu", "default"]),
    ],
)
def test_which_nodes_count_toward_a_fences_breaker(other, overdue, opens_for):
    pools = [{"name": "gpu", "nodes": "pool=gpu"}]
    settings = Settings(budget={"max_unhealthy": 1}, ignore_labels=["ignored"], pools=pools)

    state = breaker.count(
        [node("dead", "Unknown", {}), node("other", "True", other)], ["other"] * overdue, settings, NOON
    )

    assert [pool for pool in ("gpu", "default") if open_breaker(state, pool)] == opens_for


def test_a_pools_own_breaker_holds_only_its_fences():
    pools = [{"name": "gpu", "nodes": "pool=gpu", "budget": {"max_unhealthy": 1}}]
    nodes = [node(name, "True", {"pool": "gpu"}) for name in "ab"]

    state = breaker.count(nodes, ["a", "b"], Settings(budget={"max_unhealthy": 5}, pools=pools), NOON)

    assert [pool for pool in ("gpu", "default") if open_breaker(state, pool)] == ["gpu"]


def node(name, ready, labels):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return msgspec.convert({"metadata": {"name": name, "labels": labels}, "status": status}, Node)


DELETED = {"deletionTimestamp": rfc3339(NOON)}


@pytest.mark.parametrize(
    ("toleration", "phase", "metadata", "fate"),
    [
        ({"key": "node.kubernetes.io/unreachable", "operator": "Exists"}, "Running", {}, "goes"),
        ({"operator": "Exists"}, "Running", {}, "stays"),
        ({"operator": "Exists", "effect": "NoExecute"}, "Running", {}, "stays"),
        ({"operator": "Exists", "effect": "NoSchedule"}, "Running", {}, "goes"),
        ({"key": TAINT.key, "value": "nodeshutdown"}, "Running", {}, "stays"),
        ({"key": TAINT.key, "value": "other"}, "Running", {}, "goes"),
        ({"operator": "Exists"}, "Succeeded", {}, None),
        (None, "Succeeded", {}, None),
        (None, "Pending", {}, "goes"),
        (None, "Running", DELETED | {"deletionGracePeriodSeconds": 30}, "goes"),
        (None, "Failed", DELETED | {"deletionGracePeriodSeconds": 30}, "goes"),
        (None, "Failed", DELETED | {"finalizers": ["example.com/keep"]}, None),
    ],
)
def test_which_pods_a_fence_deletes(toleration, phase, metadata, fate):
    fields = {
        "metadata": metadata,
        "spec": {"tolerations": [toleration] * bool(toleration)},
        "status": {"phase": phase},
    }

    going, staying = sort_pods([msgspec.convert(fields, TolerantPod)], TAINT)

    assert (len(going), len(staying)) == (fate == "goes", fate == "stays")


@pytest.mark.parametrize(
    ("owner", "metadata", "tainted_for", "waits"),
    [
        ("StatefulSet", {}, 0, True),
        ("StatefulSet", {}, 9, True),
        ("StatefulSet", {}, 10, False),
        ("StatefulSet", DELETED, 0, False),
        ("DatabaseCluster", {}, 0, True),
        ("ReplicaSet", {}, 0, False),
        (None, {}, 0, False),
    ],
)
def test_a_pod_whose_name_may_be_reused_is_first_left_to_kubernetes(owner, metadata, tainted_for, waits):
    annotations = {keys.FENCED: Fenced(at=NOON, boot_id="1", by="me").model_dump_json()}
    node = msgspec.convert({"metadata": {"annotations": annotations}}, Node)
    owners = [{"kind": owner, "controller": True}] * bool(owner)
    pod = msgspec.convert({"metadata": metadata | {"ownerReferences": owners}}, TolerantPod)

    assert awaits_eviction(node, pod, NOON + tainted_for) == waits
