import re
import signal
from datetime import datetime

from tests.harness.cluster import MARKED
from tests.harness.waiting import freeze, until

TOLERANT = [{"operator": "Exists"}]


def test_a_budget_that_never_opens_is_named_and_the_deadline_ends_the_drain(engine, cluster):
    node = cluster.node()
    pod = node.guarded_pod()
    cause = f"{pod.full_name}: PodDisruptionBudget {cluster.namespace}/db needs 1 healthy pod and has 1"

    run = engine.submit(node, drain={"timeout": "3s"}).wait(45)

    assert (run.state, run.code) == ("failed", "DrainTimeout")
    assert cause in run.message
    [blocked] = node.events("DrainBlocked")
    assert re.fullmatch(rf"{node.name}: drain blocked( for \ds)?; fails at .*\d\d:\d\d UTC\n  {cause}", blocked["note"])
    assert blocked["note"] in [entry.message for entry in run.timeline]
    assert blocked["note"] in engine.log.read_text()
    assert node.event("DrainTimeout")["type"] == "Warning"
    assert (pod.untouched, node.cordoned, node.finalizers, node.signals()) == (True, True, [], [])
    assert node.name in cluster.places()


def test_a_budget_that_opens_lets_the_drain_go_on(engine, cluster):
    node = cluster.node()
    node.guarded_pod()
    run = engine.submit(node)
    engine.reaches(node, code="DrainBlocked")

    cluster.open_budget()

    assert run.wait(45).state == "succeeded"


def test_two_budgets_on_one_pod_are_reported_and_the_rest_goes_on(engine, cluster):
    node, other = cluster.node(), cluster.node()
    twice, plain = node.guarded_pod(), node.pod()
    cluster.budget("second", "db", 0)

    engine.submit(node)

    names = f"{cluster.namespace}/db and {cluster.namespace}/second"
    assert f"{twice.full_name}: selected by more than one PodDisruptionBudget ({names})" in (
        engine.reaches(node, code="DrainBlocked").message
    )
    until(lambda: not plain.get())
    assert engine.submit(other).wait(45).state == "succeeded"


def test_a_stateful_pod_that_returns_under_its_name_elsewhere_is_not_evicted(engine, cluster):
    pool = {"pool": cluster.namespace}
    node = cluster.node(pool)
    cluster.objects.add_workload("StatefulSet", cluster.namespace, "db", nodeSelector=pool)
    [first] = cluster.running(1)
    other, holder = cluster.node(pool), node.pod(metadata=MARKED)
    run = engine.submit(node)
    [second] = until(lambda: [pod for pod in cluster.pods() if pod["spec"].get("nodeName") == other.name])

    holder.finish()

    assert run.wait(45).state == "succeeded"
    assert second["metadata"]["name"] == first["metadata"]["name"]
    assert cluster.objects.get(f"{cluster.pods_path}/db-0")["metadata"]["uid"] == second["metadata"]["uid"]
    evictions = cluster.writes("pods", subresource="eviction")
    assert {e["requestObject"]["deleteOptions"]["preconditions"]["uid"] for e in evictions} == {
        first["metadata"]["uid"]
    }


def test_the_node_is_not_drained_until_evicted_pods_are_gone(engine, cluster):
    node = cluster.node(pods_stop_in=None)
    pod = node.pod()
    run = engine.submit(node)

    assert f"{pod.full_name}: stopping" in engine.reaches(node, code="PodsStopping").message
    assert (node.events("Drained"), node.signals()) == ([], [])
    node.behave(pods_stop_in=0)
    assert run.wait(45).state == "succeeded"


def test_a_stuck_pod_counts_as_gone_with_its_volume_and_is_not_force_deleted(engine, cluster):
    node = cluster.node(pods_stop_in=None)
    cluster.objects.add_volume(cluster.namespace, "data")
    pod = node.pod(claims=["data"], terminationGracePeriodSeconds=1)
    until(node.attachments)

    run = engine.submit(node, drain={"stuck_after": "1s"}).wait(45)

    assert run.state == "succeeded"
    assert pod.full_name in node.event("PodStuck")["note"]
    assert pod.get()
    assert cluster.writes("pods", verb="delete") == []


def test_a_dead_kubelet_holds_up_neither_marked_pods_nor_volumes(engine, cluster):
    node = cluster.node()
    pod = node.pod(metadata=MARKED, terminationGracePeriodSeconds=1)
    left = node.pod_with_volume()
    node.behave(volumes_detach_in=None)
    cluster.api.request("DELETE", left.path, {"gracePeriodSeconds": 0})
    cluster.machines.kill_kubelet(node.name)

    run = engine.submit(node, drain={"stuck_after": "1s"}).wait(45)

    assert run.state == "succeeded"
    assert node.event("KubeletUnreachable")["type"] == "Warning"
    assert pod.get()
    assert node.attachments()
    assert cluster.writes("pods", verb="delete") == []


def test_an_absent_ready_condition_is_not_a_dead_kubelet(engine, cluster):
    node = cluster.node()
    pod = node.pod(metadata=MARKED)
    node.patch_status(conditions=[{"type": "Other", "status": "True"}])

    engine.submit(node)

    assert "marked do-not-disrupt" in engine.reaches(node, code="DrainBlocked").message
    assert pod.untouched


def test_a_pod_that_keeps_coming_back_is_reported_and_the_run_ends(engine, cluster):
    node = cluster.node(pods_stop_in=1)  # so that each pod's successor is there before it has gone
    here = {"kubernetes.io/hostname": node.name}
    cluster.objects.add_workload("Deployment", cluster.namespace, "sticky", nodeSelector=here, tolerations=TOLERANT)
    cluster.running(1)

    run = engine.submit(node, drain={"timeout": "8s", "settle": "8s"}).wait(45)

    assert (run.state, run.code) == ("failed", "DrainTimeout")
    assert "keeps putting pods on the cordoned node" in run.message
    assert len(set(cluster.evicted())) == 3
    assert node.signals() == []


def test_a_pod_bound_after_the_drain_is_evicted_before_the_signal(engine, cluster):
    node = cluster.node(volumes_detach_in=None)
    node.pod_with_volume()
    run = engine.submit(node)
    engine.reaches(node, code="VolumesAttached")
    drain_deadline = until(lambda: re.search(r'"drainDeadline":([\d.]+)', node.annotations["nodemend.io/run"]))[1]
    node.behave(pods_stop_in=None)
    late = node.pod()

    node.behave(volumes_detach_in=0)

    back = engine.reaches(node, stage="drain", code="PodsStopping")
    assert late.full_name in back.message
    assert abs(back.deadline.timestamp() - float(drain_deadline)) < 0.001
    assert "nodemend.io/drain-protection" in node.finalizers
    assert node.signals() == []
    node.behave(pods_stop_in=0)
    assert run.wait(45).state == "succeeded"


def test_a_delayed_task_evicts_nothing_from_a_new_node_of_the_same_name(engine, cluster):
    old = cluster.node()
    engine.tampered = True
    freeze(engine.worker)
    run = engine.submit(old)
    engine.reaches(old, state="running")
    until(lambda: engine.redis.hget(f"nodemend:v1:step:{old.name}", "token"))
    engine.catch_up(cluster)  # the message follows its lease
    freeze(engine.controller)  # so that the message keeps its lease
    old.remove()
    new = cluster.node(name=old.name, spec={"unschedulable": True})
    pod = new.pod()

    engine.worker.process.send_signal(signal.SIGCONT)
    until(lambda: not engine.redis.hget(f"nodemend:v1:step:{old.name}", "token"))
    engine.controller.process.send_signal(signal.SIGCONT)

    assert run.wait(45).code == "NodeDeleted"
    assert (pod.untouched, new.marks, new.signals()) == (True, [], [])


def test_ordinary_pods_go_first_then_critical_ones_then_our_own(engine, cluster):
    node = cluster.node(pods_stop_in=0.2)
    node.pod("a-own", {"labels": {"app.kubernetes.io/name": "nodemend"}})
    node.pod("b-critical", priorityClassName="system-cluster-critical")
    node.pod("c-ordinary")

    assert engine.submit(node).wait(45).state == "succeeded"

    removals = [
        (entry["objectRef"]["name"], entry["verb"])
        for entry in sorted(cluster.audit() + cluster.audit("machines"), key=lambda e: e["requestReceivedTimestamp"])
        if entry["objectRef"]["resource"] == "pods" and entry["verb"] in ("create", "delete")
    ]
    assert list(dict.fromkeys(removals)) == [
        (name, verb) for name in ("c-ordinary", "b-critical", "a-own") for verb in ("create", "delete")
    ]


def test_a_run_resumes_elsewhere_when_it_evicts_the_engine_and_its_redis(engine, cluster):
    node = cluster.node(pods_stop_in=None)
    own = node.pod("engine", {"labels": {"app.kubernetes.io/name": "nodemend"}})
    run = engine.submit(node)
    until(lambda: not own.untouched)

    engine.stop()
    engine.lose_redis()
    node.behave(pods_stop_in=0)
    engine.restart()

    assert run.wait(45).state == "succeeded"
    assert len(node.signals()) == 1


def test_daemonset_mirror_and_finished_pods_stay(engine, cluster):
    node = cluster.node()
    cluster.objects.add_workload(
        "DaemonSet", cluster.namespace, "agent", nodeSelector={"kubernetes.io/hostname": node.name}
    )
    cluster.running(1)
    node.pod("static", {"annotations": {"kubernetes.io/config.mirror": "hash"}})
    node.pod("done").finish()

    assert engine.submit(node).wait(45).state == "succeeded"

    assert (len(cluster.pods()), cluster.evicted()) == (3, [])


def test_marked_and_matched_pods_are_waited_for_and_told_the_deadline(engine, cluster):
    node = cluster.node()
    ours, karpenters = node.pod("a", MARKED), node.pod("b", {"annotations": {"karpenter.sh/do-not-disrupt": "true"}})
    job, plain = node.pod("c", {"labels": {"kind": "job"}}), node.pod("d")
    run = engine.submit(node, drain={"wait_for": [{"namespace": "test-*", "selector": "kind=job"}]})

    expected = [f"  {ours.full_name} and {karpenters.full_name}: marked do-not-disrupt"]
    expected += [f"  {job.full_name}: matched by drain.wait_for"]
    until(lambda: run.refresh().message.splitlines()[1:] == expected, run.refresh)

    assert cluster.evicted() == [plain.name]
    told = job.get()["metadata"]["annotations"]["nodemend.io/drain-deadline"]
    assert datetime.fromisoformat(told) == run.refresh().deadline.replace(microsecond=0)
    job.finish()
    cluster.api.request("DELETE", ours.path)
    cluster.objects.patch(karpenters.path, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": None}}})
    assert run.wait(45).state == "succeeded"
    assert set(cluster.evicted()) == {plain.name, karpenters.name}


def test_a_policy_can_disregard_the_marks(engine, cluster):
    node = cluster.node()
    pod = node.pod(metadata=MARKED)

    assert engine.submit(node, drain={"respect_do_not_disrupt": False}).wait(45).state == "succeeded"
    assert cluster.evicted() == [pod.name]


def test_force_deletes_refusing_pods_with_their_own_grace_period(engine, cluster):
    node = cluster.node()
    pod = node.guarded_pod()

    run = engine.submit(node, drain={"timeout": "3s", "on_timeout": "force"}).wait(45)

    assert run.state == "succeeded"
    assert "on_timeout is force" in node.event("DrainTimeout")["note"]
    [deletion] = cluster.writes("pods", pod.name, verb="delete")
    assert "gracePeriodSeconds" not in deletion["requestObject"]


def test_force_has_one_further_deadline(engine, cluster):
    node = cluster.node(pods_stop_in=None)
    node.guarded_pod()

    run = engine.submit(node, drain={"timeout": "1s", "on_timeout": "force"}).wait(45)

    assert (run.state, run.code, node.signals()) == ("failed", "DrainTimeout", [])
    until(lambda: len(node.events("DrainTimeout")) == 2)


def test_continue_goes_on_with_the_pods_and_their_volumes_in_place(engine, cluster):
    node = cluster.node()
    pod = node.pod_with_volume(metadata=MARKED)

    run = engine.submit(node, drain={"timeout": "1s", "on_timeout": "continue"}).wait(45)

    assert (run.state, pod.untouched, len(node.signals())) == ("succeeded", True, 1)
    assert pod.full_name in node.event("DrainTimeout")["note"]
    assert node.events("Drained") == []


def test_the_drain_lasts_at_least_the_settle_time(engine, cluster):
    node = cluster.node()

    engine.submit(node, drain={"settle": "2s"}).wait(45)

    started, drained = (datetime.fromisoformat(node.event(r)["eventTime"]) for r in ("RemediationStarted", "Drained"))
    assert (drained - started).total_seconds() >= 2
