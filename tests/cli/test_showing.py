"""`status`, `history`, `doctor` and the metrics."""

import json
from datetime import UTC, datetime

from tests.harness.cluster import FINALIZERS
from tests.harness.engine import cli
from tests.harness.waiting import until


def screen(engine, *arguments):
    lines = cli(*arguments, env=engine.env | {"COLUMNS": "80", "LINES": "24"}).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    return lines


def findings(engine, env=None):
    result = cli("doctor", "-o", "json", env=engine.env | (env or {}))
    found = json.loads(result.stdout)
    assert all(one["fix"] for one in found if one["level"] != "ok")
    assert result.returncode == any(one["level"] == "error" for one in found)
    return found


def complaints(found, check):
    return " ".join(one["message"] for one in found if one["check"] == check and one["level"] != "ok")


def test_status_fits_a_large_fleet_on_one_screen_with_the_failures_first(engine, cluster):
    nodes, doomed = [cluster.node() for _ in range(30)], cluster.node(platform_acts_in=None)
    engine.client.submit_batch([node.name for node in nodes], "cordon").wait(45)
    engine.submit(doomed, remediate={"timeout": "1s"}).wait(45)

    lines = screen(engine, "status")

    assert len(lines) < 24
    text = "\n".join(lines)
    for said in ("1 worker", "31 of 1000 places", "closed", "not paused", "1 failed, 30 held"):
        assert said in text
    assert lines[next(n for n, line in enumerate(lines) if line.startswith("NODE")) + 1].startswith(doomed.name)
    assert all(node.name in "".join(everything) for everything in [screen(engine, "status", "--all")] for node in nodes)


def test_status_of_a_node_has_the_trigger_faults_blocker_deadline_and_next_step(engine, cluster):
    node = cluster.node()
    pod = node.guarded_pod()
    engine.publish(node)
    run = engine.reaches(node, code="DrainBlocked")

    text = " ".join(" ".join(screen(engine, "status", node.name)).split())
    shown = json.loads(engine.cli("status", node.name, "-o", "json").stdout)

    for said in (
        "Trigger syslog-health-monitor",
        "Faults SysLogsXIDError 79",
        pod.full_name,
        "Deadline",
        "evicting pods",
    ):
        assert said in text
    assert shown["next_step"] in text
    assert (shown["run"]["id"], [fault["action"] for fault in shown["faults"]]) == (run.id, ["reboot"])


def test_history_filters_by_node_time_and_outcome_and_says_who_asked(engine, cluster):
    began, first, second = datetime.now(UTC), cluster.node(), cluster.node(platform_acts_in=None)
    engine.publish(first)
    rebooted = engine.reaches(first, state="succeeded")
    between = datetime.now(UTC)
    failed = engine.submit(second, reason="kernel 6.9", remediate={"timeout": "1s"}).wait(45)

    def ids(*arguments):
        shown = engine.cli("history", "-o", "json", "--since", began.isoformat(), *arguments).stdout
        return [run["id"] for run in json.loads(shown)]

    assert ids() == [failed.id, rebooted.id]
    assert ids(first.name) == ids("--until", between.isoformat()) == [rebooted.id]
    assert ids("--outcome", "failed") == ids("--limit", "1") == [failed.id]
    text = " ".join(" ".join(screen(engine, "history", "--since", "1h")).split())
    assert "asked by syslog-health-monitor: SysLogsXIDError 79" in text
    assert f"asked by {failed.requested_by}: kernel 6.9" in text
    assert "opened" in "".join(screen(engine, "history", first.name, "--events"))


def test_metrics_add_up_across_workers_and_have_no_label_that_names_a_node(engine, cluster):
    engine.start()
    engine.spawn("worker", "--name", "second")
    until(lambda: len(engine.client.engine().workers) == 2)
    nodes, doomed = [cluster.node() for _ in range(12)], cluster.node(platform_acts_in=None)
    engine.client.submit_batch([node.name for node in nodes], "reboot").wait(45)
    engine.submit(doomed, remediate={"timeout": "1s"}).wait(45)

    def patches():
        counted = engine.metrics().get(("nodemend_api_requests_total", "PATCH", "nodes", "200"))
        return {counted, len(cluster.writes("nodes", verb="patch"))}

    until(lambda: len(patches()) == 1, patches)
    metrics = engine.metrics()

    durations = {
        key[1:]: value for key, value in metrics.items() if key[0] == "nodemend_stage_duration_seconds_count" and value
    }
    assert durations == {
        **{("done", stage): 13 for stage in ("drain", "detach_volumes")},
        **{("done", stage): 12 for stage in ("remediate", "verify", "restore")},
        ("timeout", "remediate"): 1,
    }
    assert metrics["nodemend_stage_timeouts_total", "remediate"] == metrics["nodemend_runs", "failed"] == 1
    assert metrics["nodemend_run_outcomes_total", "reboot", "succeeded"] == 12
    assert metrics["nodemend_stage_retries_total", "AwaitingPlatform", "remediate"] >= 1
    assert (metrics["nodemend_workers",], metrics["nodemend_budget_used",]) == (2, 1)
    assert "gpu-" not in repr(metrics)


def test_doctor_finds_a_volatile_redis_and_a_budget_that_never_opens(engine, cluster):
    cluster.node().guarded_pod()
    engine.redis.config_set("maxmemory-policy", "allkeys-lru")
    try:
        found = findings(engine)
    finally:
        engine.redis.config_set("maxmemory-policy", "noeviction")

    assert "allkeys-lru" in complaints(found, "redis eviction")
    assert complaints(found, "redis persistence")
    assert f"{cluster.namespace}/db allows no eviction" in complaints(found, "pdbs")
    fine = [one["check"] for one in found if one["level"] == "ok"]
    of_the_engine = ["cluster", "redis", "leader", "permissions", "workers", "celery", "permissions"]
    assert fine == [*of_the_engine, *(["api", "history"] if engine.api else []), "finalizers"]


def test_doctor_finds_a_dead_engine_its_finalizers_and_missing_permissions(stopped, cluster):
    node = cluster.node()
    node.patch(metadata={"finalizers": FINALIZERS})
    accounts = f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts"
    cluster.objects.create(accounts, {"metadata": {"name": "weak"}})
    token = cluster.objects.create(f"{accounts}/weak/token", {"spec": {}})["status"]["token"]
    rule = {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}
    rbac, name = "/apis/rbac.authorization.k8s.io/v1", {"name": cluster.namespace}
    cluster.objects.create(f"{rbac}/clusterroles", {"metadata": name, "rules": [rule]})
    subject = {"kind": "ServiceAccount", "name": "weak", "namespace": cluster.namespace}
    binding = {"metadata": name, "subjects": [subject], "roleRef": {"kind": "ClusterRole", **name}}
    cluster.objects.create(f"{rbac}/clusterrolebindings", binding)
    weak = {"KUBECONFIG": str(stopped.sandbox.control_plane.write_kubeconfig("weak", token))}

    found = findings(stopped)

    assert (complaints(found, "leader"), complaints(found, "workers")) == ("no controller leads", "no worker consumes")
    assert node.name in complaints(found, "finalizers")
    assert "patch nodes" in complaints(findings(stopped, weak), "permissions")
    stopped.configure({})
    stopped.spawn("worker", env=weak)
    until(lambda: stopped.client.engine().workers)
    assert "a worker may not" in (said := complaints(findings(stopped), "permissions"))
    assert "create pods/eviction" in said


def test_doctor_finds_budgets_that_overlap_or_cannot_count_their_pods(engine, cluster):
    node = cluster.node()
    node.pod("web", {"labels": {"app": "web"}})
    bare = node.pod("bare", {"labels": {"app": "bare"}})
    for name in ("web-1", "web-2"):
        cluster.budget(name, "web", 0)
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "bare"}}}
    cluster.objects.create(cluster.budgets_path, {"metadata": {"name": "bare"}, "spec": spec})
    until(lambda: cluster.objects.get(f"{cluster.budgets_path}/bare")["status"]["currentHealthy"])

    said = complaints(findings(engine), "pdbs")

    assert f"{cluster.namespace}/web-1 and {cluster.namespace}/web-2 select the same pods, such as web" in said
    assert f"{bare.full_name} allows no eviction, since no controller owns its pods" in said
    engine.submit(node)
    assert "allows nothing, since no controller owns its pods" in engine.reaches(node, code="DrainBlocked").message


def test_status_and_doctor_say_that_no_node_is_managed(engine):
    until(lambda: not engine.client.fleet().managed)

    assert "none is managed; check node_selector" in "".join(screen(engine, "status"))
    assert complaints(findings(engine), "nodes") == "it manages no node"


def test_status_keeps_long_names_whole_and_still_fits(engine, cluster):
    nodes = [cluster.node(name=f"ip-10-0-0-{n}.{cluster.namespace}.eu-central-1.compute.internal") for n in range(12)]
    engine.client.submit_batch([node.name for node in nodes], "cordon").wait(45)

    lines = screen(engine, "status")

    assert len(lines) < 24
    assert len([node for node in nodes if any(line.startswith(f"{node.name}  cordon  held") for line in lines)]) > 5


def test_history_dates_a_failure_by_when_it_failed_not_by_its_release(engine, cluster):
    node = cluster.node(platform_acts_in=None)
    failed = engine.submit(node, remediate={"timeout": "1s"}).wait(45)
    before_the_release = datetime.now(UTC)

    engine.client.release(node.name)

    [listed] = engine.client.history(node.name, until=before_the_release)
    assert listed.changed == failed.changed < before_the_release < listed.ended
    assert engine.client.history(node.name, since=before_the_release) == []
