"""The chart as Helm installs it on the sandbox, and its pods run without containers."""

import json
import re
from contextlib import ExitStack
from functools import partial

import grpc
import pytest
import urllib3
import yaml
from google.protobuf import descriptor_pb2, json_format, message_factory
from redis import AuthenticationError, Redis

from nodemend import Client
from nodemend._kube import permissions
from nodemend._kube.api import Api
from nodemend._programs.child import Child
from tests.harness import jobs
from tests.harness.cluster import FINALIZERS, MARKED
from tests.harness.engine import xid
from tests.harness.paths import ROOT
from tests.harness.waiting import PATIENCE, until
from tests.packaging.chart import CHART, COMPONENT, IMAGE, RBAC, Container, allowed, pod_specs

RULE = {"name": "a", "condition": {"type": "Broken"}, "action": "terminate"}
GATE = {"name": "gpu", "nodes": "gated", "conditions": {"type": "DriverReady"}, "taint": {"key": "example.com/gpu"}}


def send_as_a_monitor(socket, event):
    compiled = descriptor_pb2.FileDescriptorSet.FromString((ROOT / "workers/intake/health_events.binpb").read_bytes())
    batch = message_factory.GetMessages(compiled.file)["datamodels.HealthEvents"]()
    with grpc.insecure_channel(f"unix://{socket}") as channel:
        call = channel.unary_unary("/datamodels.PlatformConnector/HealthEventOccurredV1")
        call(json_format.ParseDict({"events": [event]}, batch).SerializeToString(), timeout=PATIENCE)


def leaves(values, prefix=""):
    for key, value in values.items():
        nested = isinstance(value, dict) and value and key != "resources"
        yield from leaves(value, f"{prefix}{key}.") if nested else [prefix + key]


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"image": {}}, "set image.repository"),
        ({"workers": {"replicas": 3}}, "'workers' not allowed"),
        ({"redis": {"persistence": {"storageclass": "fast"}}}, "'storageclass' not allowed"),
        ({"worker": {"replicas": -1}}, "/worker/replicas"),
        ({"flower": {"enabled": "false"}}, "/flower/enabled"),
        ({"settings": {"http": {"port": 80}}}, "settings.http belongs to the chart"),
        ({"settings": {"gates": [GATE, GATE]}}, "the name gpu is used twice"),
        ({"redis": {"maxMemory": "1.1G"}}, "must be below redis.resources.limits.memory"),
        ({"redis": {"standby": {"enabled": "no"}}}, "/redis/standby/enabled"),
        ({"redis": {"maxMemory": "512mb"}}, "/redis/maxMemory"),
        ({"redis": {"urlSecret": "a", "existingSecret": "b"}}, "put the password in the URL"),
        ({"api": {"replicas": 2}}, "set api.databaseSecret"),
        ({"settings": {"api": {"port": 80}}}, "settings.api belongs to the chart"),
        ({"settings": {"history": {"url": "postgresql://u:p@db/h"}}}, "api.databaseSecret"),
        ({"relay": {"enabled": True, "anyNode": True, "token": "node"}}, "needs the shared token"),
        ({"relay": {"enabled": True, "caConfigMap": "ca"}}, "needs intake.tlsSecret"),
    ],
)
def test_a_bad_value_is_refused_with_the_cause(helm, values, said):
    result = helm.run("template", "nodemend", values=IMAGE | values)

    assert result.returncode != 0
    assert said in result.stderr


def test_the_charts_page_names_every_value_and_no_other():
    table = (ROOT / "docs/reference/chart.md").read_text().partition("\n## Values\n")[2].partition("\n## ")[0]
    named = [name for cell in re.findall(r"(?m)^\| (`.+?) \|", table) for name in re.findall("`(.+?)`", cell)]

    assert sorted(named) == sorted(leaves(yaml.safe_load((CHART / "values.yaml").read_text())))


@pytest.mark.parametrize(
    ("values", "deletes"),
    [
        ({"settings": {"rules": [RULE, RULE | {"name": "b", "policy": {"drain": {"timeout": "1m"}}}]}}, False),
        ({"settings": {"remediate": {"provider": "delete"}}}, True),
        ({"settings": {"remediate": "{provider: Delete}"}}, True),
        ({"settings": {"rules": RULE | {"policy": {"remediate": {"provider": "delete"}}}}}, True),
        ({"settings": {"rules": json.dumps([RULE | {"policy": {"remediate": {"provider": "delete"}}}])}}, True),
        ({"rbac": {"deleteNodes": True}}, True),
    ],
)
def test_workers_may_delete_nodes_only_for_the_delete_provider(helm, values, deletes):
    rules = helm.render(**values)["ClusterRole", "nodemend-worker"]["rules"]

    assert any(rule["resources"] == ["nodes"] and "delete" in rule["verbs"] for rule in rules) == deletes


def test_the_network_policies_open_redis_to_the_engine_alone(helm):
    rendered = helm.render(flower={"enabled": True})
    ingress = {name: one["spec"].get("ingress") for (kind, name), one in rendered.items() if kind == "NetworkPolicy"}

    engine = ["controller", "worker", "api", "flower"]
    for name, admitted in {"nodemend-redis": [*engine, "redis-standby"], "nodemend-redis-standby": engine}.items():
        (rule,) = ingress[name]
        clients = [peer["podSelector"]["matchLabels"][COMPONENT] for peer in rule["from"]]
        assert (clients, rule["ports"]) == (admitted, [{"port": 6379}])
    assert (ingress["nodemend-worker"], ingress["nodemend-flower"]) == (None, None)


@pytest.mark.parametrize(
    ("redis", "size"),
    [
        ({"resources": {"limits": {"memory": "1.5Gi"}}}, 768 << 20),
        ({"resources": {"limits": {"memory": "200M"}}}, 10**8),
        ({"resources": {"limits": {"memory": 2 * 10**9}}}, 10**9),
        ({"resources": {"limits": None}}, 0),
        ({"maxMemory": "700Mi"}, 700 << 20),
        ({"maxMemory": "2Gi", "resources": None}, 2 << 30),
    ],
)
def test_redis_refuses_writes_before_it_reaches_its_memory_limit(helm, redis, size):
    args = pod_specs(helm.render(redis=redis))["nodemend-redis"]["containers"][0]["args"]

    assert args[args.index("--maxmemory") + 1] == str(size)


@pytest.mark.parametrize("any_node", [False, True])
def test_the_relay_speaks_for_other_nodes_only_if_asked(helm, any_node):
    relay = pod_specs(helm.render(relay={"enabled": True, "anyNode": any_node}))["nodemend-relay"]

    assert ("--any-node" in relay["containers"][0]["args"]) == any_node


def test_an_upgrade_that_reuses_the_first_releases_values_renders(helm):
    absent = {
        "ipv6": None,
        "openshift": None,
        "providerFiles": None,
        "jobNamespace": None,
        "worker": {"extraEnv": None, "serviceAccountAnnotations": None},
        "redis": {"maxMemory": None, "standby": None},
        "relay": {"anyNode": None, "token": None, "enabled": True},
        "api": None,
        "networkPolicy": {"apiFrom": None},
    }

    assert pod_specs(helm.render(**absent)) == pod_specs(helm.render(relay={"enabled": True}))


def test_on_openshift_only_the_relay_names_a_user(release, cluster):
    values = {"openshift": True, "flower": {"enabled": True}}
    values["relay"] = {"enabled": True, "namespace": release.relay_namespace}
    specs = pod_specs(release.helm.render(**values))
    relay = specs.pop("nodemend-relay")

    release.install(**values)

    assert len(specs) == 7
    for spec in specs.values():
        assert spec["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    user = f"system:serviceaccount:{release.relay_namespace}:{relay['serviceAccountName']}"
    use = {"group": "security.openshift.io", "resource": "securitycontextconstraints", "name": "privileged"}
    until(lambda: allowed(cluster, user, verb="use", namespace=release.relay_namespace, **use))
    worker = f"system:serviceaccount:{release.namespace}:nodemend-worker"
    assert not allowed(cluster, worker, verb="use", namespace=release.namespace, **use)


def test_workers_may_tell_a_pods_owner_in_any_namespace(release, cluster):
    release.install()

    worker = f"system:serviceaccount:{release.namespace}:nodemend-worker"
    until(lambda: allowed(cluster, worker, verb="patch", resource="pods", subresource="status", namespace="any"))
    assert allowed(cluster, worker, verb="create", group="events.k8s.io", resource="events", namespace="any")


@pytest.mark.parametrize("part", ["controller", "worker"])
def test_each_part_has_what_doctor_asks_for_and_only_reads_the_kubelets_leases(part, release, cluster):
    release.install()
    api = Api.connect(kubeconfig=release.kubeconfig(f"nodemend-{part}"))
    missing = partial(permissions.missing, api, part, release.namespace)

    until(lambda: not missing(), missing)

    leases = "/apis/coordination.k8s.io/v1/namespaces/{}/leases"
    assert not release.denied(f"nodemend-{part}", "GET", leases.format("kube-node-lease"))
    assert release.denied(f"nodemend-{part}", "DELETE", leases.format("kube-node-lease") + "/any")
    assert release.denied(f"nodemend-{part}", "GET", leases.format("kube-system"))


def test_extra_variables_replace_the_charts_own(release, cluster):
    cluster.node()
    extra = {"REDIS_PASSWORD": "mine", "MY_HOST": "::", "NODEMEND_HTTP__HOST": "$(MY_HOST)"}
    release.install()

    release.install(extraEnv=[{"name": name, "value": value} for name, value in extra.items()])

    def overridden():
        return [pod for pod in release.pods("controller") if "MY_HOST" in json.dumps(pod["spec"])]

    env = Container(release, until(overridden)[0]).env
    assert env["NODEMEND_HTTP__HOST"] == "::1"
    assert env["NODEMEND_REDIS_URL"].startswith("redis://:mine@")


def test_with_ipv6_every_part_is_reached_over_it(release, cluster):
    cluster.node()
    release.install(ipv6=True, flower={"enabled": True}, intake={"grpc": True}, settings={"drain": {"settle": "0s"}})
    names = ("redis", "controller", "worker", "flower")
    containers = [Container(release, until(lambda name=name: release.pods(name))[0], "[::1]") for name in names]
    controller, node = containers[1], cluster.node()

    with ExitStack() as stack:
        for container in containers:
            stack.enter_context(container.start())
        for container in containers:
            container.await_probes()
        with grpc.insecure_channel(f"[::1]:{release.ports['8471']}", [("grpc.enable_http_proxy", 0)]) as channel:
            grpc.channel_ready_future(channel).result(PATIENCE)

        assert "@[::1]:" in (url := controller.env["NODEMEND_REDIS_URL"])
        assert Client(url).submit(node.name, "reboot").wait(PATIENCE).state == "succeeded"


def test_secrets_survive_an_upgrade_and_new_settings_roll_the_engine(release, cluster):
    cluster.node()
    values = {"flower": {"enabled": True}, "relay": {"enabled": True, "namespace": release.relay_namespace}}
    names = ("nodemend-redis", "nodemend-intake", "nodemend-flower")
    release.install(flower=values["flower"])
    before = [release.secret(name) for name in names]
    counts = {"controller": 2, "worker": 2, "redis": 1, "redis-standby": 1, "flower": 1}
    old = {pod["metadata"]["uid"] for name, count in counts.items() for pod in release.running(name, count)}

    release.install(**values, settings={"drain": {"timeout": "1h"}})

    assert all(before)
    assert [release.secret(name) for name in names] == before
    assert release.secret("nodemend-intake", release.relay_namespace) == release.secret("nodemend-intake")

    def kept():
        return sorted(pod["metadata"]["labels"][COMPONENT] for pod in release.pods() if pod["metadata"]["uid"] in old)

    until(lambda: kept() == ["flower", "redis", "redis-standby"], kept)
    assert "set relay.namespace" in release.attempt(relay={"enabled": True}).stderr
    second = release.helm.run("install", "-n", release.relay_namespace, "another", values=IMAGE)
    assert "cannot be imported into the current release" in second.stderr


def test_an_outside_redis_existing_secrets_and_the_delete_provider(release, cluster, sandbox):
    cluster.node()
    release.add_secret("mine", {"url": sandbox.redis_url, "token": "my-token", "password": "from-echo\n"})
    assert "letters and digits" in release.attempt(redis={"existingSecret": "mine"}).stderr
    release.install(
        redis={"urlSecret": "mine"},
        intake={"existingSecret": "mine"},
        controller={"replicas": 1},
        worker={"replicas": 1},
        settings={
            "drain": {"settle": "0s", "on_timeout": "force", "timeout": "2s"},
            "remediate": {"provider": "delete"},
        },
    )
    engine = [Container(release, *release.running(name)) for name in ("controller", "worker")]
    node = cluster.node()
    pod = node.guarded_pod()

    with ExitStack() as stack:
        for container in engine:
            stack.enter_context(container.start())
        engine[0].await_probes()
        run = Client(sandbox.redis_url).submit(node.name, "terminate").wait(PATIENCE)

    assert (run.state, node.get(), pod.get()) == ("succeeded", None, None)
    assert release.refusals("nodemend-controller") + release.refusals("nodemend-worker") == []
    assert (release.secret("nodemend-redis"), release.secret("nodemend-intake"), release.pods("redis")) == (
        None,
        None,
        [],
    )


def test_from_install_to_uninstall_under_the_charts_own_accounts(release, cluster, sandbox):
    home = cluster.node()
    certificate = sandbox.control_plane.certificate.read_text()
    release.add_secret("tls", {"tls.crt": certificate, "tls.key": (sandbox.folder / "tls.key").read_text()})
    authority = {"metadata": {"name": "ca"}, "data": {"ca.crt": certificate}}
    cluster.objects.create(f"/api/v1/namespaces/{release.relay_namespace}/configmaps", authority)
    release.install(
        intake={"tlsSecret": "tls", "grpc": True},
        flower={"enabled": True},
        relay={"enabled": True, "namespace": release.relay_namespace, "caConfigMap": "ca"},
        settings={
            "lease": "3s",
            "budget": {"max_concurrent": 5},
            "drain": {"settle": "0s"},
            "label": {"reboot": {"value": "by-helm"}},
            "protect_selector": "pool=h100",
            "gates": [GATE],
        },
    )
    release.running("controller", 2)
    release.running("worker", 2)
    release.running("redis-standby")
    names = ("redis", "controller", "worker", "flower", "relay")
    containers = [Container(release, until(lambda name=name: release.pods(name))[0]) for name in names]
    redis, controller, worker, _, relay = containers
    assert ["KUBECONFIG" in one.env for one in containers] == [False, True, True, False, False]
    own = {pod["metadata"]["name"] for pod in release.pods()}
    assert len(own) == 8

    with ExitStack() as stack:
        for container in containers:
            stack.enter_context(container.start())
        for container in containers:
            container.await_probes()
        with pytest.raises(AuthenticationError):
            Redis("127.0.0.1", int(release.ports["6379"])).ping()
        url = controller.env["NODEMEND_REDIS_URL"]
        wanted = {"appendonly": "yes", "maxmemory": str(512 << 20), "maxmemory-policy": "noeviction"}
        assert Redis.from_url(url.partition("?")[0], decode_responses=True).config_get(*wanted) == wanted
        client = Client(url)

        # A fault reboots the node that has all of nodemend's pods, behind their own disruption budgets.
        spare = cluster.node({"pool": "h100"})
        guarded, marked, mounting = home.guarded_pod(), home.pod(metadata=MARKED), home.pod_with_volume()
        send_as_a_monitor(relay.local("/host/nvsentinel.sock"), xid(home.name))
        assert "PodDisruptionBudget" in home.event("DrainBlocked")["note"]
        until(lambda: "nodemend.io/drain-deadline" in marked.get()["metadata"]["annotations"])
        assert own == {pod["metadata"]["name"] for pod in release.pods()}, "its own pods go last"
        cluster.open_budget()
        marked.finish()
        run = client.status(home.name).wait(PATIENCE)
        assert (run.state, guarded.get(), mounting.get(), home.cordoned) == ("succeeded", None, None, False)
        assert {pod["spec"]["nodeName"] for pod in release.pods()} == {spare.name}
        assert "by-helm" in json.dumps(cluster.audit(f"system:serviceaccount:{release.namespace}:nodemend-worker"))

        doomed = cluster.node()
        assert (client.submit(doomed.name, "terminate").wait(PATIENCE).state, doomed.get()) == ("succeeded", None)
        assert "succeeded" in controller.execute("nodemend", "status", home.name).stdout, "as by kubectl exec"
        tasks = f"http://127.0.0.1:{release.ports['5555']}/api/tasks"
        login = urllib3.make_headers(basic_auth=release.secret("nodemend-flower")["login"])
        assert urllib3.request("GET", tasks).status == 401
        until(lambda: doomed.name in urllib3.request("GET", tasks, headers=login).data.decode())

        # For the hook: a run in mid-drain, and a gate.
        busy, gated = cluster.node(), cluster.node({"gated": "yes"})
        waited_for = busy.pod(metadata=MARKED)
        client.submit(busy.name, "reboot")
        until(lambda: "nodemend.io/drain-deadline" in waited_for.get()["metadata"]["annotations"] and gated.taints)
        assert busy.finalizers == spare.finalizers == FINALIZERS

        assert release.refusals("nodemend-controller") + release.refusals("nodemend-worker") == []
        ledger, settings = (f"{release.path}/configmaps/nodemend-{name}" for name in ("ledger", "settings"))
        for account in ("nodemend-controller", "nodemend-worker"):
            assert release.denied(account, "GET", f"{release.path}/secrets/nodemend-redis")
            assert release.denied(account, "PUT", settings, {"metadata": {"name": "nodemend-settings"}})
            assert release.denied(account, "DELETE", spare.path)
        assert release.denied("nodemend-controller", "POST", f"{waited_for.path}/eviction", {})
        assert release.denied("nodemend-worker", "GET", ledger)

        command = [release.helm.program, "uninstall", "-n", release.namespace, "nodemend"]
        helm = stack.enter_context(Child("helm", command, env=release.helm.env, log=release.folder / "helm", grace=0))
        (pod,) = release.running("uninstall")
        until(lambda: not release.pods("controller") and not release.pods("worker"))
        for container in (controller, worker):
            container.child.kill()  # the Lease is left to lapse
        result = Container(release, pod).execute()

        assert result.returncode == 0, result.stdout + result.stderr
        assert (busy.marks, spare.marks, gated.marks, gated.taints, busy.cordoned) == ([], [], [], [], True)
        assert "nodemend.io/drain-deadline" not in waited_for.get()["metadata"]["annotations"]
        assert cluster.objects.get(ledger) is None
        refused = [(verb, uri.partition("?")[0]) for verb, uri in release.refusals("nodemend-uninstall")]
        assert refused == [("list", jobs.PATH)], "it looks for Jobs even where it was given no right to them"
        assert release.denied("nodemend-uninstall", "DELETE", waited_for.path)
        cluster.objects.patch(
            f"{release.path}/pods/{pod['metadata']['name']}/status", {"status": {"phase": "Succeeded"}}
        )
        until(lambda: helm.exit_code is not None)

    assert helm.exit_code == 0, helm.log.read_text()
    assert cluster.objects.items(f"{RBAC}/clusterrolebindings", labelSelector="app.kubernetes.io/name=nodemend") == []
    until(lambda: not cluster.objects.items(f"{release.path}/persistentvolumeclaims"))
    logs = "".join(container.child.log.read_text() for container in containers)
    assert redis.env["REDISCLI_AUTH"] not in logs
    assert controller.env["NODEMEND_HTTP__TOKEN"] not in logs + json.dumps(relay.env)
    assert (relay.folder / "token/token").read_text() not in logs
