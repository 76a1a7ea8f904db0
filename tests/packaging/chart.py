"""Helm, a release on the sandbox, and its pods as local processes."""

import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

import urllib3
import yaml

from nodemend._kube.api import Api, ApiError, NotFoundError
from nodemend._programs import installer
from nodemend._programs.child import Child, free_port
from tests.harness.engine import NODEMEND
from tests.harness.paths import ROOT
from tests.harness.waiting import until

CHART = ROOT / "deploy/helm/nodemend"
IMAGE = {"image": {"repository": "nodemend"}}
HELM = ("kubernetes-helm=4.2.0",)
ENFORCE = "pod-security.kubernetes.io/enforce"
COMPONENT = "app.kubernetes.io/component"
RBAC = "/apis/rbac.authorization.k8s.io/v1"


class Helm:
    def __init__(self, folder, kubeconfig=os.devnull):
        self.program, self.folder = installer.install(HELM) / "helm", folder
        self.env = {"HOME": str(folder), "KUBECONFIG": str(kubeconfig)}

    def run(self, *arguments, values=None, chart=CHART):
        command = [self.program, *arguments, *(() if values is None else (chart, "--values=-"))]
        return subprocess.run(command, input=json.dumps(values), env=self.env, capture_output=True, text=True)

    def render(self, **values):
        """The objects, by kind and name."""
        result = self.run("template", "nodemend", values=IMAGE | values)
        assert result.returncode == 0, result.stderr
        return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(result.stdout) if one}


class Release:
    """In a namespace that enforces the restricted profile, with a privileged one for the relay."""

    def __init__(self, cluster, folder):
        self.cluster, self.objects, self.folder = cluster, cluster.objects, folder
        self.helm = Helm(folder, cluster.sandbox.control_plane.kubeconfig("admin"))
        self.namespace = f"chart-{secrets.token_hex(3)}"
        self.relay_namespace, self.path = f"{self.namespace}-relay", f"/api/v1/namespaces/{self.namespace}"
        self.job_namespace = f"{self.namespace}-jobs"  # the chart's to make
        self.ports = {port: str(free_port()) for port in ("6379", "8470", "8471", "8480", "5555")}
        self.redis_ports = {"redis": self.ports["6379"], "redis-standby": str(free_port())}
        for name, profile in ((self.namespace, "restricted"), (self.relay_namespace, "privileged")):
            self.objects.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": {ENFORCE: profile}}})
        self.volume = self.objects.add_volume(self.namespace, "data-nodemend-redis-0")  # the sandbox provisions none

    def attempt(self, **values):
        return self.helm.run("upgrade", "--install", "-n", self.namespace, "nodemend", values=IMAGE | values)

    def install(self, **values):
        result = self.attempt(**values)
        assert (result.returncode, result.stderr) == (0, "")

    def pods(self, component=None):
        namespace = self.relay_namespace if component == "relay" else self.namespace
        selector = "app.kubernetes.io/name=nodemend" + (f",{COMPONENT}={component}" if component else "")
        found = self.objects.items(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)
        return [pod for pod in found if pod["status"]["phase"] == "Running"]

    def running(self, component, count=1):
        until(lambda: len(self.pods(component)) == count, self.complaints)
        return self.pods(component)

    def complaints(self):
        return [event["message"] for event in self.objects.items(f"{self.path}/events") if event["type"] == "Warning"]

    def secret(self, name, namespace=None):
        found = self.objects.get(f"/api/v1/namespaces/{namespace or self.namespace}/secrets/{name}")
        return found and {key: b64decode(value).decode() for key, value in found["data"].items()}

    def add_secret(self, name, data):
        self.objects.create(f"{self.path}/secrets", {"metadata": {"name": name}, "stringData": data})

    def kubeconfig(self, account):
        token = self.objects.create(f"{self.path}/serviceaccounts/{account}/token", {"spec": {}})["status"]["token"]
        return self.cluster.sandbox.control_plane.write_kubeconfig(account, token)

    def denied(self, account, method, path, body=None):
        try:
            Api.connect(kubeconfig=self.kubeconfig(account)).request(method, path, body)
        except ApiError as error:
            return error.status == 403
        return False

    def refusals(self, account):
        entries = self.cluster.audit(f"system:serviceaccount:{self.namespace}:{account}")
        assert entries, f"{account} was not used"
        return [(entry["verb"], entry["requestURI"]) for entry in entries if entry["responseStatus"]["code"] == 403]

    def clear(self):
        result = self.helm.run("uninstall", "-n", self.namespace, "nodemend", "--no-hooks", "--ignore-not-found")
        assert result.returncode == 0, result.stderr
        paths = [f"{RBAC}/{kind}/nodemend-uninstall" for kind in ("clusterroles", "clusterrolebindings")]
        paths += [f"/api/v1/namespaces/{name}" for name in (self.namespace, self.relay_namespace, self.job_namespace)]
        paths += [f"/api/v1/persistentvolumes/{self.volume}"]
        for path in paths:
            with suppress(NotFoundError):
                self.cluster.api.request("DELETE", path)
        until(lambda: not self.pods() and not self.pods("relay"))


class ProcessGroup(Child):
    """As in a container, the first process takes the others with it."""

    def kill(self):
        if self.exit_code is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        super().kill()


class Container:
    """An admitted pod on this machine, as a kubelet would set it up. Only its addresses and paths are changed."""

    def __init__(self, release, pod, loopback="127.0.0.1"):
        self.release, self.pod, (self.spec,) = release, pod, pod["spec"]["containers"]
        self.loopback = loopback
        self.folder = Path(tempfile.mkdtemp(dir=release.folder))
        self.changes = {"0.0.0.0": "127.0.0.1", "::": "::1"} | release.ports
        for component, port in release.redis_ports.items():  # in a cluster they have the same one
            self.changes[f"nodemend-{component}.{release.namespace}.svc:6379"] = f"{loopback}:{port}"
            if component == pod["metadata"]["labels"][COMPONENT]:
                self.changes["6379"] = port
        for service in release.objects.items(f"{release.path}/services"):
            self.changes[f"{service['metadata']['name']}.{release.namespace}.svc"] = loopback
        for mount in self.spec["volumeMounts"]:
            self.changes[mount["mountPath"]] = str(self.volume(mount["name"]) / mount.get("subPath", ""))
        self.env = {"PATH": f"{release.cluster.sandbox.programs}:{os.defpath}", "HOME": self.changes.get("/tmp", "")}
        self.relocate_provider_files()
        for variable in self.spec["env"]:
            self.env[variable["name"]] = self.value(variable)
        if pod["spec"].get("automountServiceAccountToken", True):
            self.env["KUBECONFIG"] = str(release.kubeconfig(pod["spec"]["serviceAccountName"]))

    def volume(self, name):
        source = next(volume for volume in self.pod["spec"]["volumes"] if volume["name"] == name)
        namespace, files = self.pod["metadata"]["namespace"], {}
        if "configMap" in source:
            path = f"/api/v1/namespaces/{namespace}/configmaps/{source['configMap']['name']}"
            files = self.release.objects.get(path)["data"]
        elif "secret" in source:
            files = self.release.secret(source["secret"]["secretName"], namespace)
        elif "projected" in source:
            for part in source["projected"]["sources"]:
                if wanted := part.get("serviceAccountToken"):
                    files[wanted["path"]] = self.bound_token(wanted["audience"])
                else:
                    files |= self.release.secret(part["secret"]["name"], namespace)
        (self.folder / name).mkdir()
        for file, text in files.items():
            (self.folder / name / file).write_text(text)
        return self.folder / name

    def bound_token(self, audience):
        metadata, account = self.pod["metadata"], self.pod["spec"]["serviceAccountName"]
        spec = {
            "audiences": [audience],
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"]},
        }
        path = f"/api/v1/namespaces/{metadata['namespace']}/serviceaccounts/{account}/token"
        return self.release.objects.create(path, {"spec": spec})["status"]["token"]

    def relocate_provider_files(self):
        """The settings name them by their paths in the container."""
        for mount in self.spec["volumeMounts"]:
            if mount["name"].startswith("provider-"):
                settings, path = self.folder / "settings/settings.yaml", mount["mountPath"]
                settings.write_text(settings.read_text().replace(f"{path}/", f"{self.changes[path]}/"))

    def value(self, variable):
        if "value" in variable:
            return self.local(variable["value"])
        if key := variable["valueFrom"].get("secretKeyRef"):
            return self.release.secret(key["name"], self.pod["metadata"]["namespace"])[key["key"]]
        assert variable["valueFrom"]["fieldRef"]["fieldPath"] == "spec.nodeName"
        return self.pod["spec"]["nodeName"]

    def local(self, text):
        text = re.sub("|".join(map(re.escape, self.changes)), lambda found: self.changes[found[0]], text)
        return re.sub(r"\$\((\w+)\)", lambda found: self.env[found[1]], text)

    def command(self, program=None, *arguments):
        """Without a program, the container's own."""
        if program is None:
            entrypoint = json.loads(re.search(r"(?m)^ENTRYPOINT (.*)$", (ROOT / "Dockerfile").read_text())[1])
            program, *arguments = *self.spec.get("command", entrypoint), *self.spec["args"]
        return [
            *{"nodemend": NODEMEND, "python": [sys.executable]}.get(program, [program]),
            *map(self.local, arguments),
        ]

    def start(self):
        self.child = ProcessGroup(self.spec["name"], self.command(), env=self.env, log=self.folder / "log", grace=0)
        return self.child

    def execute(self, *command):
        return subprocess.run(self.command(*command), env=self.env, capture_output=True, text=True)

    def passes(self, probe):
        if "exec" in probe:
            return self.execute(*probe["exec"]["command"]).returncode == 0
        get = probe.get("httpGet") or probe["tcpSocket"]
        port = next(port["containerPort"] for port in self.spec["ports"] if port["name"] == get["port"])
        if "tcpSocket" in probe:
            with socket.create_connection((self.loopback.strip("[]"), int(self.local(str(port))))):
                return True
        url = f"{get['scheme'].lower()}://{self.loopback}:{self.local(str(port))}{get['path']}"
        with urllib3.PoolManager(ca_certs=str(self.release.cluster.sandbox.control_plane.certificate)) as pool:
            return pool.request("GET", url, retries=False).status == 200

    def await_probes(self):
        probes = [probe for key, probe in self.spec.items() if key.endswith("Probe")]
        assert len(probes) >= 2
        self.child.wait_until(lambda: all(map(self.passes, probes)))


def pod_specs(rendered):
    return {
        name: one["spec"]["template"]["spec"]
        for (_, name), one in rendered.items()
        if "template" in one.get("spec", {})
    }


def allowed(cluster, user, **attributes):
    review = {"spec": {"user": user, "resourceAttributes": attributes}}
    return cluster.objects.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]
