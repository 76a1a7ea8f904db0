"""No one node holds all pods of a kind, by the real scheduler, and an upgrade adds the standby beside Redis."""

import subprocess

import pytest

from nodemend.workers.checks import spread
from tests.handover.conftest import RELEASE
from tests.harness.paths import ROOT
from tests.harness.waiting import until
from tests.packaging.chart import CHART, IMAGE, Container, pod_specs

UNREACHABLE = "node.kubernetes.io/unreachable"
SOON = {"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
COUNTS = {"controller": 2, "worker": 2, "api": 1, "redis": 1, "redis-standby": 1}


def nodes_of(release):
    return {
        component: {pod["spec"]["nodeName"] for pod in release.running(component, count)}
        for component, count in COUNTS.items()
    }


def assert_spread(release):
    nodes = nodes_of(release)
    assert (len(nodes["controller"]), len(nodes["worker"])) == (2, 2)
    assert nodes["redis"] != nodes["redis-standby"]


@pytest.mark.parametrize(
    ("given", "added"),
    [([], [SOON]), ([{"operator": "Exists"}], [SOON]), ([SOON | {"tolerationSeconds": 60}], [])],
)
def test_pods_that_can_be_replaced_leave_a_dead_node_soon_unless_the_user_says_when(helm, given, added):
    specs = pod_specs(helm.render(tolerations=given, flower={"enabled": True}))

    for component in ("controller", "worker", "api", "flower", "redis-standby"):
        assert specs[f"nodemend-{component}"]["tolerations"] == added + given
    assert specs["nodemend-redis"]["tolerations"] == given


@pytest.mark.parametrize("redis", [{"standby": {"enabled": False}}, {"urlSecret": "mine"}])
def test_nothing_names_a_standby_that_is_off_or_has_no_bundled_redis(helm, redis):
    assert "standby" not in str(helm.render(redis=redis, flower={"enabled": True}))


def test_the_standby_alone_adds_to_the_users_affinity_and_has_no_claim_or_budget(helm):
    term = {"weight": 1, "podAffinityTerm": {"topologyKey": "rack"}}
    affinity = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}, "nodeAffinity": {}}

    rendered = helm.render(affinity=affinity, spreadOver=["row"])

    specs = pod_specs(rendered)
    standby = specs.pop("nodemend-redis-standby")
    terms = standby["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    assert [one["podAffinityTerm"]["topologyKey"] for one in terms] == ["rack", "row"]
    assert standby["affinity"].keys() == affinity.keys()
    assert [spec["affinity"] for spec in specs.values()] == [affinity] * 5
    assert standby["volumes"] == [{"name": "data", "emptyDir": {}}]
    kinds = {kind for kind, name in rendered if name == "nodemend-redis-standby"}
    assert kinds == {"Deployment", "Service", "NetworkPolicy"}


def test_pods_spread_though_one_node_is_much_the_emptiest_also_when_they_are_replaced(release, cluster):
    cluster.node()
    for node in (cluster.node(), cluster.node()):
        node.patch_status(allocatable={"cpu": "1", "memory": "2Gi"})
    release.install()
    assert_spread(release)

    for component in ("redis", "redis-standby"):
        (pod,) = release.pods(component)
        cluster.api.request("DELETE", f"{release.path}/pods/{pod['metadata']['name']}")
        until(lambda pod=pod: pod["metadata"]["uid"] not in str(release.pods()))
        assert_spread(release)

    release.install(podAnnotations={"revision": "second"})
    until(lambda: all("revision" in pod["metadata"].get("annotations", {}) for pod in release.pods()))
    assert_spread(release)


def test_pods_share_the_only_node_that_takes_them_and_doctors_fix_parts_them_later(release, cluster):
    only, cordoned = cluster.node(), cluster.node(spec={"unschedulable": True})

    def warnings():
        return [finding.message for finding in spread.findings(cluster.api, release.namespace)]

    release.install()

    assert nodes_of(release) == {component: {only.name} for component in COUNTS}
    held = ("all controllers", "all workers", "both Redis and its standby")
    assert warnings() == [f"{only.name} holds {what}" for what in held]

    cordoned.uncordon()
    until(lambda: not cordoned.get()["spec"].get("taints"))
    for component in ("controller", "worker", "redis-standby"):
        path = f"/apis/apps/v1/namespaces/{release.namespace}/deployments/nodemend-{component}"
        cluster.objects.patch(path, {"spec": {"template": {"metadata": {"annotations": {"restarted": "now"}}}}})

    until(lambda: sum("restarted" in pod["metadata"].get("annotations", {}) for pod in release.pods()) == 5)
    assert_spread(release)
    assert warnings() == []


def test_the_pods_of_a_dead_node_are_replaced_apart_from_their_peers(release, cluster):
    nodes = {node.name: node for node in (cluster.node(), cluster.node(), cluster.node())}
    release.install()
    (dead,) = nodes_of(release)["redis-standby"]
    nodes[dead].behave(pods_stop_in=None)

    cluster.machines.report(dead, "Unknown")

    def living():
        return [pod for pod in release.pods() if pod["spec"]["nodeName"] != dead]

    until(lambda: len(living()) == sum(COUNTS.values()), release.complaints)
    nodes[dead].behave(pods_stop_in=0)
    assert_spread(release)


@pytest.mark.parametrize("flags", [[], ["--reuse-values"]], ids=["plain", "reuse-values"])
def test_an_upgrade_from_the_first_release_keeps_rediss_volume_and_adds_the_standby(flags, release, cluster, tmp_path):
    archive = ["git", "-C", ROOT, "archive", "--prefix=nodemend/", f"{RELEASE}:{CHART.relative_to(ROOT)}"]
    subprocess.run([*archive, "--output", released := tmp_path / "released.tgz"], check=True)
    for _ in range(3):
        cluster.node()
    where = ("-n", release.namespace, "nodemend")
    installed = release.helm.run("install", *where, values=IMAGE, chart=released)
    assert installed.returncode == 0, installed.stderr
    release.running("redis")

    def kept():
        claims = release.objects.items(f"{release.path}/persistentvolumeclaims")
        redis = release.objects.get(f"/apis/apps/v1/namespaces/{release.namespace}/statefulsets/nodemend-redis")
        return [one["metadata"]["uid"] for one in (redis, *claims)], release.secret("nodemend-redis")

    before = kept()

    upgraded = release.helm.run("upgrade", *where, *flags, values={} if flags else IMAGE)

    assert upgraded.returncode == 0, upgraded.stderr
    until(lambda: all("?standby=" in str(pod) for pod in release.pods("controller") + release.pods("worker")))
    until(lambda: "--maxmemory" in str(release.pods("redis")))
    assert_spread(release)
    assert kept() == before
    mounting = [pod["metadata"]["name"] for pod in release.pods() if "persistentVolumeClaim" in str(pod["spec"])]
    assert mounting == ["nodemend-redis-0"]
    assert Container(release, *release.pods("redis-standby")).env["REDISCLI_AUTH"] == before[1]["password"]
