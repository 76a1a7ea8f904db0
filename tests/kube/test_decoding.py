"""Whatever the API server accepts and serves is decoded, and decided on."""

import json
import secrets
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nodemend._decisions import preview, reconcile
from nodemend._decisions.hosts import Hosts
from nodemend._decisions.result import Context
from nodemend._decisions.runs import boots, transitions
from nodemend._decisions.stages import drain, verify
from nodemend._kube.api import ApiError
from nodemend._kube.cluster import NODES, Cluster
from nodemend._kube.decoding import decode
from nodemend._records import keys
from nodemend._records.intake import Request
from nodemend._records.objects import Node
from nodemend._records.steps import StepCache
from nodemend._sandbox.objects import pod_spec
from nodemend.config.settings import Settings
from nodemend.providers._installed import catalog
from tests.decisions.test_decisions import NOON, started

FEW = settings(max_examples=40, suppress_health_check=list(HealthCheck))
SETTINGS = Settings(
    rules=[{"name": "hung", "condition": {"type": "Hung", "for": "1m"}, "action": "reboot"}],
    gates=[{"name": "gpu", "conditions": {"type": "Hung"}, "taint": {"key": "gpu"}}],
    verify={"allocatable": {"cpu": "1"}},
)
times = st.sampled_from(
    [None, "0000-01-01T00:00:00Z", "0001-01-01T00:00:01+14:00", "1969-12-31T23:59:59Z", "9999-12-31T23:59:59-14:00"]
)
quantities = st.sampled_from(["0", "8", "1e999", "1e-9", "9223372036854775807", "1Ei", "+5", "0.5", "1n"])
texts = st.text(max_size=9) | st.sampled_from(["True", "Unknown", "skip", "30m", "9999999999h", '{"version": 1}'])
conditions = st.lists(
    st.fixed_dictionaries(
        {"type": st.sampled_from(["Ready", "Hung", ""]), "status": texts},
        optional={"reason": texts, "lastTransitionTime": times, "lastHeartbeatTime": times},
    ),
    max_size=3,
)
marks = [*keys.RECORDS, keys.OPT_OUTS, "nodemend.io/gate-gpu", "karpenter.sh/do-not-disrupt", "nodemend.io/error"]
annotations = st.dictionaries(st.sampled_from([*marks, "readiness.k8s.io/bootstrap-completed-gpu"]), texts, max_size=2)
statuses = st.fixed_dictionaries(
    {"conditions": conditions},
    optional={
        "allocatable": st.dictionaries(st.sampled_from(["cpu", "example.com/gpu"]), quantities),
        "addresses": st.lists(st.fixed_dictionaries({"type": texts, "address": texts}), max_size=2),
        "nodeInfo": st.fixed_dictionaries({"bootID": texts}),
    },
)


def accepted(cluster, path, body):
    with suppress(ApiError):
        cluster.api.request("POST", path, body)
        return True
    return False


@FEW
@given(annotations=annotations, status=statuses)
def test_any_node(cluster, annotations, status):
    name = f"odd-{secrets.token_hex(4)}"
    if not accepted(cluster, NODES, {"metadata": {"name": name, "annotations": annotations}, "status": status}):
        return
    node = Cluster(cluster.api).node(name)
    cluster.api.request("DELETE", f"{NODES}/{name}")
    request = Request(id="r", node=name, action="reboot", at=node.created + 1)

    result = reconcile.reconcile(name, node, [request], Context(SETTINGS, catalog({}), node.created + 2))

    assert "r" in result.replies | result.skips
    assert Hosts([node]).fitting(name) == {name}
    assert boots.observed(node, node, NOON).at <= NOON
    if patch := result.patch:
        transitions.give_place(patch)
        assert verify.shortcomings(node, patch.run, patch.faults.values(), patch.now) is not None
        assert patch.body()["metadata"]["labels"][keys.STATE_LABEL] == "running"


@FEW
@given(
    annotations=annotations,
    status=st.fixed_dictionaries({"conditions": conditions, "startTime": times, "phase": texts}),
    grace=st.sampled_from([None, 1, 2**40, 2**63 - 1]),
    selector=st.sampled_from([None, {}, {"matchExpressions": [{"key": "a", "operator": "DoesNotExist"}]}]),
)
def test_any_pod_under_any_budget(cluster, annotations, status, grace, selector):
    name, patch, adapter = f"odd-{secrets.token_hex(4)}", started(), Cluster(cluster.api)
    cluster.machines.set(name, pods_start=False, pods_stop_in=None)
    cluster.objects.create(cluster.budgets_path, {"metadata": {"name": name}, "spec": {"selector": selector}})
    pod = {"metadata": {"name": name, "annotations": annotations}, "spec": pod_spec(nodeName=name)}
    assert accepted(cluster, cluster.pods_path, pod)
    with suppress(ApiError):
        cluster.api.request("PATCH", f"{cluster.pods_path}/{name}/status", {"status": status})
    if grace:
        with suppress(ApiError):
            cluster.api.request("DELETE", f"{cluster.pods_path}/{name}", {"gracePeriodSeconds": grace})

    listed = adapter.pods(name, consistent=True)
    pods = drain.classify(listed, patch.node, patch.run, StepCache(), NOON)

    assert drain.decide(patch.node, patch.run, drain.Evictions(pods, {}), NOON + 9)
    assert len(preview.fates(pods, adapter.budgets(cluster.namespace), patch.run.policy.drain)) == len(listed)
    cluster.api.request("DELETE", f"{cluster.budgets_path}/{name}")


@pytest.mark.parametrize("text", ['{"]}', '\\"{['])
def test_an_object_that_is_nested_past_pythons_stack(text):
    deep = f"{{{json.dumps(text)}:" * 9000 + "{}" + "}" * 9000
    data = f'{{"metadata": {{"managedFields": [{{"fieldsV1": {deep}}}], "name": {json.dumps(text)}}}}}'

    assert decode(data.encode(), Node).name == text
