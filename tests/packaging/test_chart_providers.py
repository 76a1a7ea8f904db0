"""What the chart adds for the providers that the settings name, and for no others."""

import json
import signal
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from redis import Redis

from nodemend.providers._installed import configured
from tests.harness.waiting import freeze, until
from tests.packaging.chart import ENFORCE, IMAGE, Container, allowed, pod_specs
from tests.packaging.test_chart import RULE

WEBHOOK = {"type": "webhook", "url": "https://example.com", "secret_file": "secret"}
DELETE = ("", "", "nodes", "delete")


def grants(rendered):
    """Of every role: its name, and (namespace, group, resource, verb)."""
    return {
        (name, (one["metadata"].get("namespace", ""), group, resource, verb))
        for (_, name), one in rendered.items()
        for rule in one.get("rules", [])
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


@pytest.mark.parametrize(
    ("providers", "added"),
    [
        ({}, set()),
        (None, set()),
        ({"a": {"type": "janitor"}}, set()),
        ({"redfish": {"type": "from-another-package"}}, set()),
        ({"a": WEBHOOK}, set()),
        ({"a": WEBHOOK | {"status_url": "https://example.com/{name}"}}, {DELETE}),
        ({"a": {"type": " Redfish "}}, {DELETE}),
        ({"a": "{type: Fence-Agent}"}, {DELETE}),
        ("{a: {type: janitor}, b: {type: EC2}}", {DELETE}),
    ],
)
def test_a_type_adds_only_its_rights_and_no_object(helm, providers, added):
    plain, rendered = helm.render(), helm.render(settings={"providers": providers})

    assert grants(rendered) - grants(plain) == {("nodemend-worker", right) for right in added}
    assert rendered.keys() == plain.keys()


@pytest.mark.parametrize(
    ("settings", "deletes"),
    [
        ({"remediate": {"steps": [{"provider": "label"}, {"provider": "Delete", "method": "terminate"}]}}, True),
        ({"remediate": {"steps": "{provider: delete}"}}, True),
        ({"rules": RULE | {"policy": {"remediate": {"steps": [{"provider": "delete"}]}}}}, True),
        ({"pools": [{"name": "a"}, {"name": "b", "policy": {"remediate": {"provider": "delete"}}}]}, True),
        ({"pools": json.dumps([{"name": "a", "policy": {"remediate": {"steps": {"provider": "delete"}}}}])}, True),
        ({"pools": {"name": "delete", "policy": {"remediate": {"steps": {"provider": "label"}}}}}, False),
    ],
)
def test_the_delete_provider_counts_in_steps_and_pools(helm, settings, deletes):
    assert (("nodemend-worker", DELETE) in grants(helm.render(settings=settings))) == deletes


@pytest.mark.parametrize(
    "keys",
    [{"type": "Node"}]
    + [{"type": kind} | where for kind in ("Metal3", "cluster-API") for where in ({}, {"namespace": "machines"})],
    ids=lambda keys: "-".join(keys.values()),
)
def test_workers_get_what_the_provider_asks_for_and_no_more(helm, keys):
    found = configured("a", keys)
    asked = set()
    for verbs, name, namespace in found.kind(found.settings, SimpleNamespace(job_namespace="jobs")).permissions():
        resource, _, group = name.partition(".")
        asked |= {("" if resource == "namespaces" else namespace, group, resource, verb) for verb in verbs.split()}

    before = {right for name, right in grants(helm.render()) if name == "nodemend-worker"}
    rendered = helm.render(settings={"providers": {"a": keys}, "job_namespace": "jobs"})

    assert {right for _, right in grants(rendered) - grants(helm.render())} == asked - before


def test_the_rights_to_machines_are_bound_where_each_provider_looks(release, cluster):
    here, there = release.namespace, release.relay_namespace
    providers = {"a": {"type": "metal3"}, "b": {"type": "cluster_api", "namespace": there}}
    may = partial(allowed, cluster, f"system:serviceaccount:{here}:nodemend-worker")
    machines = {"group": "cluster.x-k8s.io", "resource": "machines"}

    release.install(settings={"providers": providers})

    until(lambda: may(verb="patch", group="metal3.io", resource="baremetalhosts", namespace="any"))
    until(lambda: may(verb="delete", namespace=there, **machines))
    assert not may(verb="delete", namespace=here, **machines)


def test_only_the_node_provider_gets_a_privileged_namespace_and_pods_only_there(release, cluster):
    jobs, worker = f"{release.namespace}-jobs", f"system:serviceaccount:{release.namespace}:nodemend-worker"
    path = f"/api/v1/namespaces/{jobs}"
    release.install(settings={"job_namespace": jobs, "providers": {"a": WEBHOOK}})
    assert cluster.objects.get(path) is None

    release.install(settings={"job_namespace": jobs, "providers": {"host": {"type": "node"}}})

    assert cluster.objects.get(path)["metadata"]["labels"][ENFORCE] == "privileged"
    until(lambda: allowed(cluster, worker, verb="create", resource="pods", namespace=jobs))
    until(lambda: not release.denied("nodemend-worker", "GET", path))
    assert release.denied("nodemend-worker", "GET", release.path)
    assert not allowed(cluster, worker, verb="create", resource="pods", namespace=release.namespace)
    assert not allowed(cluster, worker.replace("worker", "controller"), verb="create", resource="pods", namespace=jobs)


def test_a_job_namespace_of_the_users_own_is_left_alone(helm):
    rendered = helm.render(settings={"providers": {"host": {"type": "node"}}}, jobNamespace={"create": False})

    assert [kind for kind, name in rendered if name == "nodemend-jobs"] == ["Role", "RoleBinding"]


def test_credentials_reach_the_workers_alone(helm):
    role = {"eks.amazonaws.com/role-arn": "arn:marker"}
    files = {"bmc": {"secret": "marker", "configMap": "marker-ca"}, "janitor": {"tokenAudience": "marker"}}
    worker = {"serviceAccountAnnotations": role, "extraEnv": [{"name": "AWS_REGION", "value": "marker"}]}
    everything = {"flower": {"enabled": True}, "relay": {"enabled": True}, "extraEnv": [{"name": "AWS_REGION"}]}

    rendered = helm.render(providerFiles=files, worker=worker, **everything)

    holders = {key for key, one in rendered.items() if "marker" in json.dumps(one)}
    assert holders == {("Deployment", "nodemend-worker"), ("ServiceAccount", "nodemend-worker")}
    assert rendered["ServiceAccount", "nodemend-worker"]["metadata"]["annotations"] == role
    pod = pod_specs(rendered)["nodemend-worker"]
    [container], volumes = pod["containers"], {volume["name"]: volume for volume in pod["volumes"]}
    assert [one for one in container["env"] if one["name"] == "AWS_REGION"] == worker["extraEnv"]
    assert {"name": "provider-bmc", "mountPath": "/etc/nodemend/bmc", "readOnly": True} in container["volumeMounts"]
    sources = [{"secret": {"name": "marker"}}, {"configMap": {"name": "marker-ca"}}]
    assert volumes["provider-bmc"]["projected"]["sources"] == sources
    token = {"serviceAccountToken": {"audience": "marker", "path": "token"}}
    assert volumes["provider-janitor"]["projected"]["sources"] == [token]


def test_another_cloud_role_rolls_the_workers(helm):
    def template(role):
        rendered = helm.render(worker={"serviceAccountAnnotations": {"eks.amazonaws.com/role-arn": role}})
        return rendered["Deployment", "nodemend-worker"]["spec"]["template"]

    assert template("a") != template("b")


def test_no_network_policy_limits_egress(helm):
    rendered = helm.render(settings={"providers": {"bmc": {"type": "redfish"}}})

    assert rendered["NetworkPolicy", "nodemend-worker"]["spec"]["policyTypes"] == ["Ingress"]


@pytest.mark.parametrize(
    ("kind", "toleration", "refused"),
    [
        ("redfish", {"operator": "Exists"}, True),
        ("metal3", {"operator": "Exists", "effect": "NoSchedule"}, True),
        ("ec2", {"key": "node.kubernetes.io/unschedulable"}, True),
        ("redfish", {"operator": "Exists", "effect": "NoExecute"}, False),
        ("redfish", {"operator": "Exists", "key": "nvidia.com/gpu"}, False),
        ("janitor", {"operator": "Exists"}, False),
    ],
)
def test_pods_that_can_cut_the_power_may_not_tolerate_a_cordon(helm, kind, toleration, refused):
    values = {"settings": {"providers": {"a": {"type": kind}}}, "tolerations": [toleration]}

    result = helm.run("template", "nodemend", values=IMAGE | values)

    assert (result.returncode != 0, "tolerate your taints by key" in result.stderr) == (refused, refused)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"providerFiles": {"bmc": {"secretName": "a"}}}, "'secretName' not allowed"),
        ({"providerFiles": {"bmc": {}}}, "/providerFiles/bmc"),
        ({"providerFiles": {"../bmc": {"secret": "a"}}}, "../bmc"),
        ({"settings": {"providers": {"a": {"type": "node"}}, "job_namespace": "default"}}, "release's namespace"),
        ({"settings": {"pools": [{"name": "a"}, {"name": "a"}]}}, "the name a is used twice"),
    ],
)
def test_a_bad_value_for_providers_is_refused_with_the_cause(helm, values, said):
    result = helm.run("template", "nodemend", values=IMAGE | values)

    assert result.returncode != 0
    assert said in result.stderr


def test_the_workers_probe_passes_only_while_it_consumes_even_from_a_full_redis(release, cluster):
    cluster.node()
    release.install(settings={"lease": "2s"}, worker={"replicas": 1})
    redis, worker = (Container(release, *release.running(name)) for name in ("redis", "worker"))
    probe, file = worker.spec["readinessProbe"], Path(worker.local("/tmp/heartbeat"))
    assert not worker.passes(probe)

    with ExitStack() as stack:
        stack.enter_context(redis.start())
        stack.enter_context(worker.start())
        worker.await_probes()
        freeze(worker.child)
        until(lambda: not worker.passes(probe))
        Redis.from_url(worker.env["NODEMEND_REDIS_URL"].partition("?")[0]).config_set("maxmemory", 1)
        worker.child.process.send_signal(signal.SIGCONT)
        until(lambda: worker.passes(probe))
        first = int(file.read_text())
        until(lambda: int(file.read_text()) > first + 1)
        redis.child.kill()
        until(lambda: not worker.passes(probe))

    result = worker.execute("nodemend", "worker", "--heartbeat-file=/no-such-folder/heartbeat")
    assert (result.returncode, "cannot write --heartbeat-file" in result.stderr) == (2, True)
