"""The chart's API, its roles, its volume, and the relay's token."""

import json
import re
from contextlib import ExitStack

import pytest
import yaml

from nodemend import Client, ForbiddenError
from nodemend._decisions import rights
from tests.harness.paths import ROOT
from tests.harness.waiting import PATIENCE, until
from tests.packaging.chart import RBAC, Container, pod_specs

CLASSES = "/apis/storage.k8s.io/v1/storageclasses"


def documented_role():
    """The ClusterRole and its binding for one pool."""
    written = re.findall(r"(?ms)^```yaml\n(.*?)^```", (ROOT / "docs/how-to/team-access.md").read_text())
    return list(yaml.safe_load_all(next(text for text in written if "resourceNames" in text)))


@pytest.mark.parametrize(
    ("api", "host"), [({}, "127.0.0.1"), ({"tlsSecret": "tls"}, "0.0.0.0"), ({"tlsProxy": True}, "0.0.0.0")]
)
def test_it_leaves_its_loopback_only_with_tls_or_a_proxy(helm, api, host):
    rendered = helm.render(api=api)

    assert {"name": "NODEMEND_API__HOST", "value": host} in pod_specs(rendered)["nodemend-api"]["containers"][0]["env"]
    assert (("Service", "nodemend-api") in rendered) == bool(api)
    assert ("ingress" in rendered["NetworkPolicy", "nodemend-api"]["spec"]) == bool(api)


def test_without_the_api_nothing_expects_one(helm):
    rendered = helm.render(api={"enabled": False})

    assert "nodemend-api" not in {name for _, name in rendered}
    assert "NODEMEND_API__ENABLED" in json.dumps(rendered["Deployment", "nodemend-controller"])


@pytest.mark.parametrize("enabled", [True, False])
def test_the_console_links_to_flower_only_if_there_is_one(helm, enabled):
    rendered = helm.render(flower={"enabled": enabled})

    assert ("NODEMEND_FLOWER__ENABLED" in json.dumps(rendered["Deployment", "nodemend-api"])) is not enabled


def test_the_roles_grow_and_the_documented_one_is_the_operators_for_one_pool(helm):
    rendered = helm.render()
    viewer, operator, admin = (
        rendered["ClusterRole", f"nodemend-{name}"]["rules"][0] for name in ("viewer", "operator", "admin")
    )

    assert {"get"} == set(viewer["verbs"]) < set(operator["verbs"]) < set(admin["verbs"])
    assert set(admin["verbs"]) == {*rights.POOL_VERBS, *rights.FLEET_VERBS}
    assert documented_role()[0]["rules"] == [operator | {"resourceNames": ["h100"]}]


def test_the_history_gets_a_volume_only_where_one_can_be_had(release, cluster):
    claim = f"{release.path}/persistentvolumeclaims/nodemend-history"
    assert ("the history has no volume" in release.attempt().stdout, cluster.objects.get(claim)) == (True, None)
    default = {"name": release.namespace, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    cluster.objects.create(CLASSES, {"metadata": default, "provisioner": "example.com/none"})
    try:
        release.install()
    finally:
        cluster.api.request("DELETE", f"{CLASSES}/{release.namespace}")

    assert "the history has no volume" not in release.attempt().stdout
    release.helm.run("uninstall", "-n", release.namespace, "nodemend", "--no-hooks")
    assert "deletionTimestamp" not in cluster.objects.get(claim)["metadata"]


@pytest.mark.parametrize(("first", "shared"), [({}, False), ({"token": "shared"}, True), ({"anyNode": True}, True)])
def test_a_new_relay_has_its_own_token_and_one_with_the_shared_token_keeps_that(release, cluster, first, shared):
    relay = {"enabled": True, "namespace": release.relay_namespace}
    release.install(relay=relay | first)

    release.install(relay=relay)

    spec = json.dumps(
        cluster.objects.get(f"/apis/apps/v1/namespaces/{release.relay_namespace}/daemonsets/nodemend-relay")["spec"]
    )
    assert ("nodemend-intake" in spec, "--token-file" in spec) == (shared, not shared)


def test_under_its_own_account_with_tls_and_postgresql_it_serves_the_documented_role(
    release, cluster, sandbox, postgres
):
    certificate = sandbox.control_plane.certificate
    ours, theirs = cluster.node({"pool": "h100"}), cluster.node()
    release.add_secret("tls", {"tls.crt": certificate.read_text(), "tls.key": (sandbox.folder / "tls.key").read_text()})
    release.add_secret("database", {"url": postgres.new_database() + "\n"})
    release.install(
        api={"tlsSecret": "tls", "databaseSecret": "database", "replicas": 2},
        settings={"drain": {"settle": "0s"}, "pools": [{"name": "h100", "nodes": "pool=h100"}]},
    )
    role, binding = documented_role()
    binding["subjects"] = [{"kind": "ServiceAccount", "name": "team", "namespace": cluster.namespace}]
    accounts = f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts"
    cluster.objects.create(accounts, {"metadata": {"name": "team"}})
    token = cluster.objects.create(f"{accounts}/team/token", {"spec": {"audiences": ["nodemend"]}})["status"]["token"]
    release.running("api", 2)
    names = ("redis", "controller", "worker", "api")
    containers = [Container(release, until(lambda name=name: release.pods(name))[0]) for name in names]

    with ExitStack() as stack:
        for kind, given in (("clusterroles", role), ("clusterrolebindings", binding)):
            cluster.objects.create(f"{RBAC}/{kind}", given)
            stack.callback(cluster.api.request, "DELETE", f"{RBAC}/{kind}/{given['metadata']['name']}")
        for container in containers:
            stack.enter_context(container.start())
        for container in containers:
            container.await_probes()
        client = Client(server=f"https://127.0.0.1:{release.ports['8480']}", token=token, ca_file=certificate)

        run = client.submit(ours.name, "reboot").wait(PATIENCE)

        assert (run.state, client.history()) == ("succeeded", [run])
        with pytest.raises(ForbiddenError):
            client.submit(theirs.name, "reboot")
        assert "forbidden" in containers[1].execute("nodemend", "audit").stdout, "as by kubectl exec"
    assert release.refusals("nodemend-api") == []
    assert release.denied("nodemend-api", "PATCH", ours.path, {})
