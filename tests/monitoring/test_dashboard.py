"""The dashboard and the alert rules, in a real Prometheus that scrapes the controller."""

import json
import math
import re
from contextlib import closing

import pytest
import urllib3
import yaml

from nodemend._programs.child import Child, free_port
from nodemend._programs.installer import install
from tests.harness.jobs import job
from tests.harness.paths import ROOT
from tests.harness.publishers import ALERTS, EVENTS, alert, post, webhook
from tests.harness.receivers import Receivers
from tests.harness.waiting import until

RULES_FILE = ROOT / "deploy/monitoring/alerts.yaml"
RULES = [rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())
METRIC = re.compile(r"\b(?:nodemend|node_readiness)_\w+")
GATE = {"name": "gpu", "nodes": "gated", "conditions": {"type": "Driver"}, "taint": {"key": "readiness.k8s.io/gpu"}}


class Prometheus:
    def __init__(self, port):
        self.address = f"127.0.0.1:{port}"

    def get(self, path, **fields):
        answer = urllib3.request("GET", f"http://{self.address}/api/v1/{path}", fields=fields, retries=False).json()
        assert answer["status"] == "success", (fields, answer)
        return answer["data"]

    def values(self, query):
        """Without NaN, which is what a quantile of nothing gives, and which Grafana does not draw."""
        values = (float(series["value"][1]) for series in self.get("query", query=query)["result"])
        return [value for value in values if math.isfinite(value)]

    def rules(self):
        return {rule["name"]: rule for group in self.get("rules")["groups"] for rule in group["rules"]}


@pytest.fixture
def settings():
    """A Job that cannot start, and receivers that take, refuse and are down."""
    with closing(Receivers()) as receivers:
        refused = receivers.posts["refusing"]
        receivers.answers["refusing"] = lambda body: 200 if refused and body != refused[0].body else 400
        receivers.answers["down"] = lambda _: 503
        yield {
            "gates": [GATE],
            "pools": [{"name": "default"}],
            "jobs": {"invalid": {"pod": job()["pod"] | {"dnsPolicy": "Sometimes"}}},
            "notify": [receivers.cloud_events(name, "failed") for name in ("taking", "refusing", "down")],
        }


@pytest.fixture
def prometheus(engine, tmp_path):
    config, prometheus = tmp_path / "prometheus.yaml", Prometheus(free_port())
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES_FILE)],
        "scrape_configs": [{"job_name": "nodemend", "static_configs": [{"targets": [f"127.0.0.1:{engine.port}"]}]}],
    }
    config.write_text(json.dumps(settings))
    command = [
        install(["prometheus=2.34.0"]) / "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        f"--web.listen-address={prometheus.address}",
    ]
    with Child("prometheus", command, log=tmp_path / "prometheus.log") as child:
        child.wait_until(prometheus.rules)
        yield prometheus


def panel_queries():
    [window] = [one["current"]["value"] for one in DASHBOARD["templating"]["list"] if one["name"] == "window"]
    return [
        (panel["title"].removesuffix(" per $window"), target["expr"].replace("$window", window))
        for panel in DASHBOARD["panels"]
        for target in panel.get("targets", ())
    ]


def work(engine, cluster):
    """A reboot for a fault, a Job and a timeout, a gate that passes, a refused batch, and an alert with no node."""
    faulty, doomed, gated = cluster.node(), cluster.node(platform_acts_in=None), cluster.node({"gated": ""})
    engine.publish(faulty)
    failing = engine.submit(doomed, remediate={"timeout": "1s", "before": ["invalid"]})
    until(lambda: gated.taints)
    gated.condition("Driver", "True")
    assert post(engine.port, EVENTS, "not JSON").status == 400
    assert post(engine.port, ALERTS, webhook(alert("Nodeless"))).status == 202
    until(lambda: not gated.taints)
    engine.reaches(faulty, state="succeeded")
    assert failing.wait(45).state == "failed"


def test_every_panel_has_data_and_every_rule_reads_metrics_that_exist(engine, cluster, prometheus):
    queries = panel_queries()

    def empty():
        return [query for _, query in queries if not prometheus.values(query)]

    def flat():
        return {title for title, _ in queries} - {title for title, query in queries if any(prometheus.values(query))}

    def dropped():
        engine.redis.delete("nodemend:v1:outbox-turn:refusing")  # which cuts its pauses short
        return engine.metrics()["nodemend_notifications_dropped_total", "refusing", "refused"]

    # Twice, because a rate needs a series to grow after Prometheus has first seen it.
    work(engine, cluster)
    for metric in {name for _, query in queries for name in METRIC.findall(query)}:
        until(lambda: prometheus.values(f"count_over_time({metric}[1m:])"), lambda: metric)  # noqa: B023
    work(engine, cluster)
    until(dropped)

    until(lambda: not empty(), empty)
    untouched = {"Breaker", "Paused", "Dry run", "Queue age", "Errors", "Intake backlog", "Fences", "Fenced nodes"}
    until(lambda: flat() <= untouched, flat)
    until(lambda: prometheus.values(dict(queries)["Failed nodes"]) == [2])
    until(lambda: all(rule["health"] == "ok" for rule in prometheus.rules().values()), prometheus.rules)
    sooner = {rule["alert"]: rule["expr"].replace(":30s]", ":1s]") for rule in RULES}
    until(lambda: prometheus.values(sooner["NodemendJobCannotStart"]))
    until(lambda: prometheus.values(sooner["NodemendNotificationsDropped"]))
    assert set(prometheus.rules()) == {rule["alert"] for rule in RULES}
    for rule in RULES:
        selectors = re.findall(METRIC.pattern + r"(?:\{.*?\})?", rule["expr"])
        assert selectors
        assert [selector for selector in selectors if not prometheus.values(selector)] == []
    exposed = {name for name in prometheus.get("label/__name__/values") if METRIC.match(name)}
    documented = set(METRIC.findall((ROOT / "docs/reference/metrics.md").read_text()))
    assert {re.sub("_(bucket|sum|count)$", "", name) for name in exposed} <= documented


def test_every_panel_reads_from_the_chosen_data_source():
    assert {one["name"]: one["type"] for one in DASHBOARD["templating"]["list"]}["datasource"] == "datasource"
    assert {panel["datasource"]["uid"] for panel in DASHBOARD["panels"] if panel["type"] != "row"} == {"${datasource}"}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_a_rule_is_documented_and_has_unit_tests_that_fire_and_that_do_not(rule):
    tests = yaml.safe_load(RULES_FILE.with_name("alerts_test.yaml").read_text())["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"] if check["alertname"] == rule["alert"]]

    assert {bool(check["exp_alerts"]) for check in checks} == {True, False}
    assert rule["annotations"]["summary"]
    assert rule["annotations"]["runbook"] == f"docs/reference/runbook.md#{rule['alert'].lower()}"
    assert f"`{rule['alert']}`" in (ROOT / "docs/reference/runbook.md").read_text()
