"""Run by `make lab-chart`: a team's service account against the chart's API, and a relay with its pod's own token."""

import json

import pytest

from tests.harness.api import RBAC
from tests.harness.engine import xid
from tests.harness.waiting import until
from tests.lab.chart_run import PATH, PATIENCE, chart  # noqa: F401
from tests.packaging.chart import ENFORCE
from tests.packaging.test_chart_api import documented_role

pytestmark = pytest.mark.timeout(1800)

TEAM = "system:serviceaccount:default:team"


def test_a_team_reboots_its_pool_and_the_history_outlives_redis_and_the_node(chart):  # noqa: F811
    lab, n2 = chart.lab, chart.n2
    lab.objects.create("/api/v1/namespaces", {"metadata": {"name": "relay", "labels": {ENFORCE: "privileged"}}})
    chart.install(redis={"persistence": {"enabled": False}}, relay={"enabled": True, "namespace": "relay"})
    role, binding = documented_role()
    role["rules"][0]["resourceNames"] = ["n2"]
    lab.objects.create(f"{RBAC}/clusterroles", role)
    subjects = [{"kind": "ServiceAccount", "name": "team", "namespace": "default"}]
    lab.objects.create(f"{RBAC}/clusterrolebindings", binding | {"subjects": subjects})
    lab.kubectl("create", "serviceaccount", "team")
    token = lab.kubectl("create", "token", "team", "--audience", "nodemend").strip()

    def as_the_team(*arguments):
        """Inside the API's pod, since it listens on loopback, and without the pod's Redis."""
        variables = ("-u", "NODEMEND_REDIS_URL", f"NODEMEND_TOKEN={token}")
        return chart.execute("api", "env", *variables, "nodemend", *arguments, "--server", "http://127.0.0.1:8480")

    print(as_the_team("reboot", "n2", "--wait", "--reason", "new BIOS"))
    with pytest.raises(AssertionError, match="lacks the verb `reboot` on the pool default"):
        as_the_team("reboot", "n1")

    assert (len(n2.boots), len(chart.n1.boots), chart.redfish.calls) == (2, 1, [("n2", "ForceOff"), ("n2", "On")])
    audit = json.loads(chart.execute("controller", "nodemend", "audit", "-o", "json"))
    told = [(one["user"], one["verified"], one["node"], one["answer"]) for one in audit]
    assert told == [(TEAM, True, "n1", "forbidden"), (TEAM, True, "n2", "accepted")]

    relays = lab.objects.items("/api/v1/namespaces/relay/pods", fieldSelector="spec.nodeName=n1")
    in_the_relay = ("-n", "relay", "exec", relays[0]["metadata"]["name"], "--")
    assert lab.kubectl(*in_the_relay, "python", "-c", _PUBLISH, json.dumps(xid("n2"))).strip() == "403"
    assert lab.kubectl(*in_the_relay, "python", "-c", _PUBLISH, json.dumps(xid("n1", isFatal=False))).strip() == "202"

    n2.power_off()
    lab.kubectl("delete", "node", "n2")
    lab.kubectl("-n", "nodemend", "exec", "nodemend-redis-0", "--", "redis-cli", "flushall")

    def has_a_gap():
        return json.loads(as_the_team("report", "-o", "json"))["gaps"]

    until(has_a_gap, chart.describe, PATIENCE)
    [run] = json.loads(as_the_team("history", "-o", "json"))
    assert (run["node"], run["state"], run["requested_by"], run["reason"]) == ("n2", "succeeded", TEAM, "new BIOS")
    [pool] = json.loads(as_the_team("report", "-o", "json"))["pools"]
    assert (pool["pool"], pool["runs"], pool["planned_node_hours"] > 0) == ("n2", {"succeeded": 1}, True)
    print(as_the_team("report"), chart.execute("controller", "nodemend", "audit"))


# What root on a node can do with its relay's token.
_PUBLISH = """
import sys, urllib3
headers = {"Authorization": "Bearer " + open("/etc/nodemend/token/token").read()}
url = "http://nodemend-controller.nodemend.svc:8470/v1/health-events"
print(urllib3.request("POST", url, body=sys.argv[1], headers=headers).status)
"""
