"""What kubectl can drain, nodemend can, and no sooner than is safe. tests/decisions/test_drain.py has the variants."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.waiting import until

CRITICAL = {"priorityClassName": "system-cluster-critical"}
OPT_OUTS = ["karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"]


def pod_events(cluster):
    found = cluster.objects.items(f"/apis/events.k8s.io/v1/namespaces/{cluster.namespace}/events")
    return {one["regarding"]["name"]: one for one in found if one.get("reportingController") == "nodemend"}


def awkward_node(cluster, name):
    """Returns it, with what Longhorn's controller would do: open the storage pod's budget once its user has left."""
    node = cluster.node()
    node.guarded_pod(f"{name}-storage")
    user = node.pod(f"{name}-user", **CRITICAL)
    started = {"status": {"startTime": "2020-01-01T00:00:00Z"}}
    job = node.pod(f"{name}-job", {"annotations": {"karpenter.sh/do-not-disrupt": "30m"}})
    cluster.objects.patch(f"{job.path}/status", started)
    node.pod(f"{name}-static", {"annotations": {"kubernetes.io/config.mirror": "hash"}})
    node.pod(f"{name}-scratch", volumes=[{"name": "tmp", "emptyDir": {}}])

    def longhorn():
        until(lambda: not user.get())
        cluster.open_budget(f"{name}-storage")

    return node, longhorn


def test_an_awkward_node_is_left_as_kubectl_leaves_it(engine, cluster):
    (ours, our_longhorn), (theirs, their_longhorn) = (awkward_node(cluster, name) for name in ("ours", "theirs"))
    kubectl = [cluster.sandbox.programs / "kubectl", "--kubeconfig", cluster.sandbox.control_plane.kubeconfig("admin")]
    flags = ["--ignore-daemonsets", "--force", "--delete-emptydir-data", "--timeout=45s"]

    with ThreadPoolExecutor(2) as pool:
        controllers = [pool.submit(longhorn) for longhorn in (our_longhorn, their_longhorn)]
        run = engine.submit(ours, "drain", drain={"pod_events": True}, reason="kernel 6.8")
        subprocess.run([*kubectl, "drain", theirs.name, *flags], check=True, capture_output=True)
        assert run.wait(45).code == "Drained"
        [controller.result() for controller in controllers]

    assert sorted(pod["metadata"]["name"] for pod in cluster.pods()) == ["ours-static", "theirs-static"]
    assert cluster.writes("pods", verb="delete") == []
    assert {name: event["reason"] for name, event in pod_events(cluster).items()} == {
        f"ours-{name}": "Evicted" for name in ("storage", "user", "job", "scratch")
    }
    assert "kernel 6.8" in pod_events(cluster)["ours-job"]["note"]
    assert [ours.annotations[key] for key in OPT_OUTS] == ["true", "true"]
    engine.client.release(ours.name)
    assert not ours.annotations.keys() & set(OPT_OUTS)


def test_skipped_pods_stay_with_their_volumes_and_a_dead_kubelets_grace_is_not_waited_out(engine, cluster):
    node = cluster.node()
    agent = node.pod_with_volume(metadata={"labels": {"app": "agent"}})
    labelled = node.pod(metadata={"labels": {"cluster.x-k8s.io/drain": "skip"}})
    rabbit = node.pod(terminationGracePeriodSeconds=7 * 86_400)
    cluster.machines.kill_kubelet(node.name)

    run = engine.submit(node, drain={"skip": [{"selector": "app=agent"}], "stuck_after": "1s"}).wait(45)

    assert (run.state, cluster.evicted(), agent.untouched, labelled.untouched) == (
        "succeeded",
        [rabbit.name],
        True,
        True,
    )


def test_a_pod_that_has_finished_but_is_still_terminating_holds_the_signal(engine, cluster):
    node = cluster.node(pods_stop_in=None)
    pod, holder = node.pod(), node.guarded_pod()
    run = engine.submit(node)
    until(lambda: not pod.untouched)

    pod.finish()
    cluster.api.request("DELETE", holder.path, {"gracePeriodSeconds": 0})

    until(lambda: run.refresh().details == (f"{pod.full_name}: stopping",), run.refresh)
    assert node.signals() == []
    node.behave(pods_stop_in=0)
    assert run.wait(45).state == "succeeded"


def test_force_marks_the_pod_as_disrupted_and_tells_its_owner_why(engine, cluster):
    node = cluster.node(pods_stop_in=None)
    pod = node.guarded_pod()

    engine.submit(node, reason="XID 79", drain={"timeout": "1s", "on_timeout": "force"})

    event = until(lambda: pod_events(cluster).get(pod.name))
    conditions = {one["type"]: one["status"] for one in pod.get()["status"]["conditions"]}
    assert (conditions, event["type"]) == ({"Ready": "True", "DisruptionTarget": "True"}, "Warning")
    assert all(part in event["note"] for part in (node.name, "XID 79", "PodDisruptionBudget"))


@pytest.mark.settings(protect_selector="protected", remediate={"timeout": "1s"}, drain={"stuck_after": "0s"})
def test_a_protected_node_whose_machine_is_gone_is_let_go(engine, cluster):
    node = cluster.node({"protected": ""}, platform_acts_in=None)
    node.pod()
    until(lambda: node.finalizers)
    cluster.machines.kill_kubelet(node.name)

    node.delete()

    assert (engine.reaches(node, code="LetGo").state, node.get()) == ("failed", None)
    assert node.event("LetGo")["type"] == "Warning"
    until(lambda: not cluster.places())
