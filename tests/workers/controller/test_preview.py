"""`--dry-run`, and the `dry_run` setting."""

import json

import pytest

from nodemend._kube.api import Api, ApiError
from tests.harness.cluster import MARKED
from tests.harness.engine import xid
from tests.harness.waiting import until

GATE = {"name": "gpu", "nodes": "gated", "conditions": {"type": "Driver"}, "taint": {"key": "example.com/gpu"}}
RULE = {"name": "deadlock", "condition": {"type": "KernelDeadlock"}, "action": "terminate"}


REVIEWS = ("tokenreviews", "subjectaccessreviews", "selfsubjectaccessreviews")  # questions, though they are posted


def all_writes(cluster):
    writes = [entry for entry in cluster.audit() if entry["verb"] not in ("get", "list", "watch")]
    return {entry["objectRef"]["resource"] for entry in writes} - {"leases", *REVIEWS}


def test_a_preview_names_the_fate_of_each_pod_and_volume_and_the_real_run_agrees(engine, cluster):
    node = cluster.node()
    here = {"kubernetes.io/hostname": node.name}
    cluster.objects.add_volume(cluster.namespace, "cache")
    cluster.objects.add_workload("DaemonSet", cluster.namespace, "agent", claims=["cache"], nodeSelector=here)
    cluster.objects.add_workload("StatefulSet", cluster.namespace, "web", nodeSelector=here)
    until(node.attachments)
    stored = node.pod_with_volume()
    node.pod("scratch", volumes=[{"name": "tmp", "emptyDir": {}}])
    node.pod("train", MARKED)
    node.guarded_pod("db")
    cluster.running(6)

    [preview] = json.loads(engine.cli("reboot", node.name, "--dry-run", "-o", "json").stdout)
    text = " ".join(engine.cli("reboot", node.name, "--dry-run").stdout.split())

    pods = {pod["name"].partition("/")[2]: pod for pod in preview["pods"]}
    agent = next(name for name in pods if name.startswith("agent"))
    assert {name: pod["fate"] for name, pod in pods.items()} == {
        "db": "block",
        "train": "wait",
        agent: "stay",
        **dict.fromkeys(["web-0", "scratch", stored.name], "evict"),
    }
    assert {name for name, pod in pods.items() if pod["recreated"]} == {agent, "web-0"}
    assert (preview["verdict"], preview["labels"]) == ("admitted", {"nodemend.io/reboot": "requested"})
    assert (preview["volumes"], preview["volumes_kept"]) == (
        [f"{cluster.namespace}-data"],
        [f"{cluster.namespace}-cache"],
    )
    assert "scratch: emptyDir tmp" in text
    assert (all_writes(cluster) - {"configmaps"}, engine.client.status(node.name)) == (set(), None)

    engine.submit(node)
    assert pods["db"]["why"] in engine.reaches(node, code="DrainBlocked").message
    assert set(cluster.evicted()) == {name for name, pod in pods.items() if pod["fate"] == "evict"}


def test_a_preview_uses_up_a_budgets_disruptions_as_the_api_server_does(engine, cluster):
    node = cluster.node()
    for name in ("a", "b"):
        node.pod(name, {"labels": {"app": "db"}})
    cluster.budget("db", "db", 1)

    [preview] = engine.client.preview([node.name], "drain")

    assert [(pod.name[-1], pod.fate) for pod in preview.pods] == [("b", "wait"), ("a", "evict")]
    assert (preview.labels, preview.provider) == ({}, None)


@pytest.mark.settings(budget={"max_concurrent": 2}, ignore_labels=["spare"])
def test_a_preview_says_who_would_be_admitted_queued_or_skipped(engine, cluster):
    held, first, second, spare = cluster.node(), cluster.node(), cluster.node(), cluster.node({"spare": ""})
    second.label({"nodemend.io/reboot": "theirs"})
    engine.submit(held, "drain").wait(45)

    found = engine.client.preview([first.name, second.name, spare.name, "nowhere", held.name], "reboot")

    assert [(one.verdict, one.code) for one in found] == [
        ("admitted", "Admitted"),
        ("queued", "BudgetFull"),
        ("skipped", "Ignored"),
        ("skipped", "NodeNotFound"),
        ("admitted", "Admitted"),
    ]
    assert "someone else has set the label" in found[1].problem
    assert engine.client.preview([held.name], "cordon")[0].verdict == "joined"
    assert cluster.places() == [held.name]


@pytest.mark.settings(dry_run=True, rules=[RULE], gates=[GATE], protect_selector="protected")
def test_an_engine_that_runs_dry_writes_nothing_and_its_history_says_what_it_would_have_done(engine, cluster):
    asked, faulty, stuck = cluster.node(), cluster.node(), cluster.node()
    gated = cluster.node({"gated": "", "protected": ""})
    asked.pod()
    blocker = asked.guarded_pod()

    run = engine.submit(asked).wait(45)
    for _ in range(3):
        engine.client.publish(xid(faulty.name))
        engine.await_intake()
    stuck.condition("KernelDeadlock", "True")
    engine.reaches(stuck, code="DryRun")
    assert "add the taint example.com/gpu, protect it" in engine.reaches(gated, code="DryRun").message
    engine.restart()
    engine.publish(faulty)

    would = f"would reboot; evict 1 pod; be blocked by {blocker.full_name}; set nodemend.io/reboot=requested"
    assert (run.state, run.code, run.message) == ("skipped", "DryRun", f"{asked.name}: {would}")
    told = [(run.action, run.requested_by) for node in (faulty, stuck) for run in engine.client.history(node.name)]
    assert told == [("reboot", "syslog-health-monitor"), ("terminate", "rule deadlock")]
    assert (engine.client.fleet().dry_run, engine.client.fleet().unhealthy) == (True, 2)
    assert all_writes(cluster) == set()


def test_in_a_dry_run_the_kubernetes_layer_refuses_writes(sandbox, cluster):
    node, api = cluster.node(), Api.connect(kubeconfig=sandbox.control_plane.kubeconfig("nodemend"))
    pod, api.dry_run = node.pod(), True

    for method, path in (("PATCH", node.path), ("DELETE", pod.path), ("POST", f"{pod.path}/eviction")):
        with pytest.raises(ApiError, match="dry_run is on"):
            api.request(method, path, {})
    assert api.request("GET", node.path).status == 200
