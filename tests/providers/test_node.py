"""The sandbox has no kubelet, so no pod runs. Its script does, under sh, and only with a harmless command."""

import os
import re
import subprocess
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from nodemend._errors import InvalidInputError
from nodemend.providers import NodeInfo, ProviderError, Sent, SetupError
from nodemend.providers._installed import configured
from nodemend.providers._node import NodeProvider, _failure
from nodemend.providers.conformance import MachineConformance
from tests.harness.provider_calls import call_for, provider_of
from tests.harness.waiting import until

ENFORCE = "pod-security.kubernetes.io/enforce"
HARMLESS = {"privileged": False, "command": ["true"]}


def host(cluster, **options):
    node = cluster.node(pods_start=False, **options)
    return NodeInfo(name=node.name, uid=node.uid, boot_id="boot-1")


@pytest.fixture
def node(cluster):
    return host(cluster)


def restart(cluster, node, call=None, **keys):
    provider = provider_of(cluster, type="node", **keys)
    call = call_for(provider, node, **call or {})
    name = provider.restart(call).removeprefix(f"{cluster.namespace}/")
    return provider, call, cluster.objects.get(f"{cluster.pods_path}/{name}")


def enforce(cluster, level):
    cluster.objects.patch(f"/api/v1/namespaces/{cluster.namespace}", {"metadata": {"labels": {ENFORCE: level}}})


def test_the_pod_is_privileged_pinned_and_without_credentials(cluster, node):
    provider, call, pod = restart(cluster, node, image_pull_secrets="mirror")
    spec, (container,) = pod["spec"], pod["spec"]["containers"]
    assert (call.status.identified, call.status.lacks) == (True, {})
    assert (spec["nodeName"], spec["restartPolicy"]) == (node.name, "Never")
    assert (spec["hostPID"], spec["hostNetwork"], container["securityContext"]["privileged"]) == (True, True, True)
    assert spec["tolerations"] == [{"operator": "Exists"}]
    assert spec["automountServiceAccountToken"] is False
    assert spec["priorityClassName"] == "system-node-critical"
    assert spec["imagePullSecrets"] == [{"name": "mirror"}]
    assert "volumes" not in spec
    assert container["command"][-2:] == ["systemctl", "reboot"]
    assert pod["metadata"]["labels"]["nodemend.io/drain"] == "skip"
    provider.restart(call)
    assert [found["metadata"]["uid"] for found in cluster.pods()] == [pod["metadata"]["uid"]]
    provider.clean_up(Sent(id=call.id, node=node))
    until(lambda: not cluster.pods())


def test_a_restart_removes_the_older_pods_of_its_node_and_no_other(cluster, node):
    cluster.sandbox.add_pod(cluster.namespace, "job", node.name)
    neighbours = restart(cluster, host(cluster, name=f"{'n' * 35}-long.example.com"))[2]
    restart(cluster, node)
    newest = restart(cluster, node)[2]
    wanted = {"job", neighbours["metadata"]["name"], newest["metadata"]["name"]}
    until(lambda: {pod["metadata"]["name"] for pod in cluster.pods()} == wanted, cluster.pods)


def test_the_pod_does_without_a_priority_class_that_a_quota_forbids(cluster, node):
    path = f"/api/v1/namespaces/{cluster.namespace}/resourcequotas"
    critical = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]}
    spec = {"hard": {"pods": "0"}, "scopeSelector": {"matchExpressions": [critical]}}
    cluster.objects.create(path, {"metadata": {"name": "critical"}, "spec": spec})
    cluster.objects.patch(f"{path}/critical/status", {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}})
    until(lambda: "priorityClassName" not in restart(cluster, node)[2]["spec"])


@pytest.mark.parametrize(("change", "why"), [({"ready": "Unknown"}, "kubelet is dead"), ({"boot_id": ""}, "boot ID")])
def test_a_node_that_cannot_run_the_pod_lacks_restart(cluster, node, change, why):
    provider = provider_of(cluster, type="node")
    assert why in provider.status(replace(node, **change)).lacks["restart"]
    assert not provider.status(replace(node, ready="False")).lacks


def test_a_missing_namespace_is_named_with_the_fix(cluster, node):
    provider = provider_of(cluster, type="node")
    provider.kubernetes = replace(provider.kubernetes, job_namespace="absent")
    with pytest.raises(SetupError, match="kubectl create namespace absent"):
        provider.status(node)


def test_pod_security_is_named_with_the_fix_before_the_call_and_at_it(cluster, node):
    provider = provider_of(cluster, type="node")
    call, fix = call_for(provider, node), f"namespace {cluster.namespace} {ENFORCE}=privileged"
    enforce(cluster, "baseline")
    with pytest.raises(SetupError, match=fix):
        provider.status(node)

    def refusal():
        try:
            provider.restart(call)
        except SetupError as error:
            return str(error)

    assert fix in until(refusal)  # admission reads a cached namespace
    assert "hostPID" not in restart(cluster, node, **HARMLESS)[2]["spec"]


def expanded(text, variables):
    """As a kubelet does."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else variables.get(m[1], m[0]), text)


def run_script(pod, folder):
    (container,) = pod["spec"]["containers"]
    assert not container["securityContext"]["privileged"]  # and so the command is not the default
    variables = {"PATH": os.environ["PATH"]}
    for variable in container["env"]:
        variables[variable["name"]] = expanded(variable.get("value", ""), variables)
    command = [expanded(word, variables) for word in container["command"]]
    return subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True)


ODD = "$(PATH) $$ `touch odd` $(touch odd) \"; touch odd; ' *"


@pytest.mark.parametrize(
    ("at_call", "now", "late", "code", "runs"),
    [
        ("boot-1", "boot-1\n", False, 0, True),
        ("boot-1", "boot-1", False, 0, True),
        ("boot-1", "boot-2\n", False, 0, False),
        ("boot-1", "boot-2\n", True, 0, False),
        ("boot-1", "boot-1\n", True, 121, False),
        ("boot-1", None, False, 120, False),
        ("", "", False, 120, False),
        ("*", "boot-2\n", False, 0, False),
        (ODD, "boot-2\n", False, 0, False),
        (ODD, ODD, False, 0, True),
    ],
)
def test_the_script_acts_only_in_the_boot_of_the_call_and_in_time(
    cluster, node, tmp_path, at_call, now, late, code, runs
):
    file = tmp_path / "boot_id"
    if now is not None:
        file.write_text(now)
    call = {"reason": ODD} | ({"deadline": datetime.now(UTC)} if late else {})
    keys = {"privileged": False, "boot_id_file": str(file), "command": ["printf", "ran %s", ODD]}
    pod = restart(cluster, replace(node, boot_id=at_call), call, **keys)[2]
    assert pod["spec"]["volumes"][0]["hostPath"] == {"path": str(file), "type": "File"}
    assert pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] == str(file)
    result = run_script(pod, tmp_path)
    assert (result.returncode, result.stdout == f"ran {ODD}") == (code, runs)
    assert not (tmp_path / "odd").exists()


def waiting(reason):
    return {"phase": "Pending", "containerStatuses": [{"state": {"waiting": {"reason": reason}}}]}


def ended(code, reason="Error", message=""):
    state = {"terminated": {"exitCode": code, "reason": reason, "message": message}}
    return {"phase": "Failed" if code else "Succeeded", "containerStatuses": [{"state": state}]}


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        ({"phase": "Pending"}, None),
        (waiting("ContainerCreating"), None),
        (waiting("ErrImagePull"), None),
        (waiting("ImagePullBackOff"), SetupError),
        (waiting("InvalidImageName"), SetupError),
        (waiting("CreateContainerConfigError"), SetupError),
        (waiting("CreateContainerError"), ProviderError),
        ({"phase": "Failed", "reason": "OutOfpods"}, ProviderError),
        ({"phase": "Failed", "reason": "Evicted"}, ProviderError),
        ({"phase": "Failed", "reason": "NodeShutdown"}, None),
        (ended(1) | {"reason": "Terminated"}, None),
        (ended(0, "Completed"), None),
        (ended(137), None),
        (ended(143), None),
        (ended(255, "Unknown"), None),
        (ended(137, "ContainerStatusUnknown"), None),
        (ended(137, "OOMKilled"), ProviderError),
        (ended(1), ProviderError),
        (ended(255), ProviderError),
        (ended(120), SetupError),
        (ended(121), ProviderError),
        (ended(127), SetupError),
        (ended(128, "StartError", 'exec: "sh": executable file not found in $PATH'), SetupError),
        (ended(128, "StartError", "no space left on device"), ProviderError),
    ],
)
def test_what_a_pods_status_means(status, kind):
    assert (_failure(status) or [None])[0] is kind


def test_a_failed_command_is_reported_as_text_unless_the_host_has_booted(cluster, node):
    provider, call, pod = restart(cluster, node)
    sent, status = Sent(id=call.id, node=node), ended(1, message="Access\ndenied\x1b[2J")
    provider.follow_up(sent)
    status["containerStatuses"][0] |= {"name": "restart", "image": "", "imageID": "", "ready": False, "restartCount": 0}
    cluster.objects.patch(f"{cluster.pods_path}/{pod['metadata']['name']}/status", {"status": status})
    with pytest.raises(ProviderError, match=re.escape(r"failed with exit code 1: Error: Access denied\x1b[2J")):
        provider.follow_up(sent)
    provider.follow_up(replace(sent, node=replace(node, boot_id="boot-2")))


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"command": "systemctl reboot"}, "a list of a program and its arguments"),
        ({"command": []}, "a list of a program and its arguments"),
        ({"privileged": False}, "set command too"),
        ({"image": ""}, "one word"),
        ({"boot_id_file": "boot_id"}, "absolute path"),
    ],
)
def test_bad_settings_are_refused(keys, says):
    with pytest.raises(InvalidInputError, match=says):
        configured("host", {"type": "node", **keys})


class TestConformance(MachineConformance):
    kind, methods = NodeProvider, ("restart",)
    stranger = None  # a pod can be pinned to any name

    @pytest.fixture(autouse=True)
    def _far_end(self, cluster, node):
        self.cluster, self.provider = cluster, provider_of(cluster, type="node")
        self.node, self.neighbour = node, replace(host(cluster), boot_id="boot-2")

    def effects(self):
        created = self.cluster.writes("pods", verb="create")
        return [(entry["requestObject"]["spec"]["nodeName"], "restart") for entry in created]


def test_the_engine_leaves_the_pod_until_the_boot_and_then_removes_it(stopped, cluster):
    providers = {"host": {"type": "node"}}
    stopped.start({"providers": providers, "job_namespace": cluster.namespace, "remediate": {"provider": "host"}})
    node = cluster.node()

    run = stopped.submit(node)
    (pod,) = cluster.running(1)
    boot_id = {"name": "BOOT_ID", "value": node.get()["status"]["nodeInfo"]["bootID"]}
    assert boot_id in pod["spec"]["containers"][0]["env"]
    node.reboot()

    assert run.wait(45).state == "succeeded"
    until(lambda: not cluster.pods())
    writes = [(entry["verb"], entry["objectRef"]["name"]) for entry in cluster.writes("pods")]
    assert writes == [("create", pod["metadata"]["name"]), ("delete", pod["metadata"]["name"])]
    assert (pod["spec"]["nodeName"], cluster.evicted()) == (node.name, [])
