"""Reboots a host from within, by a privileged pod.

A pod is not a call that happens once and now: a kubelet may start it again after the boot, or hours late. So the pod
itself checks that the boot is still the one of the call, and that the step's deadline has not passed.
"""

import hashlib
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath
from typing import Any

from pydantic import Field

from nodemend._records.job_objects import CANNOT_EXECUTE, HOST_WENT_DOWN
from nodemend._records.keys import DRAIN_LABEL, JOB_BOOT_ID
from nodemend._text import colon, unexpanded
from nodemend._values.actions import Method
from nodemend.config.fields import Many, Text
from nodemend.config.sections import Check
from nodemend.providers._errors import LoginError, ProviderError, SetupError
from nodemend.providers._http import quoted
from nodemend.providers._machine_provider import (
    Call,
    MachineProvider,
    MachineStatus,
    NodeInfo,
    Permission,
    ProviderSettings,
    Sent,
)
from nodemend.providers._preparation import preparation

_Json = dict[str, Any]

_LABEL = "nodemend.io/restart"
_ENFORCE = "pod-security.kubernetes.io/enforce"

_NO_BOOT_ID, _TOO_LATE = 120, 121
_SCRIPT = f"""\
boot_id=$(cat "$BOOT_ID_FILE") && [ -n "$boot_id" ] || exit {_NO_BOOT_ID}
if [ "$boot_id" != "$BOOT_ID" ]; then
  echo "Nothing to do: this is not the boot that was to end."
  exit 0
fi
[ "$(date +%s)" -lt "$DEADLINE" ] || exit {_TOO_LATE}
exec "$@"
"""
_SIGNALLED = range(129, 193)

# The reasons in a pod's status.
_BAD_SETTINGS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")
_BAD_RUNTIME = ("CreateContainerError", "RunContainerError")


class NodeSettings(ProviderSettings):
    image: Text = Field("busybox:1.37", description="The pod's image. It needs `sh`, `cat`, `date` and the command.")
    image_pull_secrets: Many[Text] = Field([], description="The names of Secrets in `job_namespace`.")
    command: Many[Text] = Field(
        ["nsenter", "-t", "1", "-m", "--", "systemctl", "reboot"],
        description="The program that reboots the host, and its arguments. They are passed as written.",
    )
    privileged: bool = Field(
        True,
        description="Whether the pod is privileged, with the host's processes and network. `false` needs a `command`.",
    )
    boot_id_file: Text = Field(
        "/proc/sys/kernel/random/boot_id",
        description="The host's file with its boot ID. One outside `/proc` is mounted read-only, and must exist.",
    )

    def checks(self) -> list[Check]:
        return [self._image, self._command, self._privilege, self._boot_id_file]

    @property
    def mounts_boot_id(self) -> bool:
        """A container has a /proc of its own."""
        return not self.boot_id_file.startswith("/proc/")

    def _image(self) -> Iterator[str]:
        if self.image.split() != [self.image]:
            yield "image must be one word, such as busybox:1.37"

    def _command(self) -> Iterator[str]:
        if not self.command or self.command[0].split() != self.command[:1]:
            yield "command is a list of a program and its arguments, such as [sh, -c, 'kill -INT 1']"

    def _privilege(self) -> Iterator[str]:
        if not self.privileged and "command" not in self.model_fields_set:
            yield "the default command needs a privileged pod; set command too, or leave privileged on"

    def _boot_id_file(self) -> Iterator[str]:
        path = PurePosixPath(self.boot_id_file)
        if not path.is_absolute() or ".." in path.parts:
            yield "boot_id_file must be an absolute path, without '..'"


class NodeProvider(MachineProvider[NodeSettings]):
    Settings = NodeSettings
    follows_up = True

    @classmethod
    def methods(cls, settings: NodeSettings) -> Collection[Method]:
        return ["restart"]

    def permissions(self) -> Collection[Permission]:
        namespace = self.kubernetes.job_namespace
        return (Permission("create get list delete", "pods", namespace), Permission("get", "namespaces", namespace))

    def status(self, node: NodeInfo) -> MachineStatus:
        self._check_namespace()
        lacks: dict[Method, str] = {}
        if node.ready == "Unknown":
            lacks["restart"] = "its kubelet is dead, and would not start the pod"
        elif not node.boot_id:
            lacks["restart"] = "its Node has no boot ID, so the pod could not tell whether it has rebooted already"
        return MachineStatus(machine=node.name, identified=True, lacks=lacks)

    def restart(self, call: Call) -> str:
        name = _pod_name(call.id, call.node)
        with preparation(call.timeout):
            self._remove_others(call.node, name)
        try:
            self._create(self._pod(name, call))
        except ProviderError as error:
            if "violates PodSecurity" in str(error):
                raise self._forbidden_by_pod_security() from None
            raise SetupError(f"the API server refuses the pod: {error}") from None
        return f"{self.kubernetes.job_namespace}/{name}"

    def follow_up(self, sent: Sent) -> None:
        name = _pod_name(sent.id, sent.node)
        pod = self.kubernetes.get(f"{self._pods}/{name}")
        if pod is None or pod["metadata"].get("annotations", {}).get(JOB_BOOT_ID) != sent.node.boot_id:
            return  # it may have done its work
        if failure := _failure(pod.get("status", {})):
            kind, why = failure
            raise kind(f"the pod {self.kubernetes.job_namespace}/{name} {why}")

    def clean_up(self, sent: Sent) -> None:
        self.kubernetes.delete(f"{self._pods}/{_pod_name(sent.id, sent.node)}")

    @property
    def _pods(self) -> str:
        return f"/api/v1/namespaces/{self.kubernetes.job_namespace}/pods"

    def _check_namespace(self) -> None:
        name = self.kubernetes.job_namespace
        namespace = self.kubernetes.get(f"/api/v1/namespaces/{name}")
        if namespace is None or "deletionTimestamp" in namespace["metadata"]:
            raise SetupError(
                f"the namespace {name} is missing, or is being deleted; "
                f"run `kubectl create namespace {name}`, or set job_namespace"
            )
        level = namespace["metadata"].get("labels", {}).get(_ENFORCE)
        uses_host = self.settings.privileged or self.settings.mounts_boot_id
        if level == "restricted" or (level == "baseline" and uses_host):
            raise self._forbidden_by_pod_security()

    def _forbidden_by_pod_security(self) -> SetupError:
        name = self.kubernetes.job_namespace
        fix = f"kubectl label --overwrite namespace {name} {_ENFORCE}=privileged"
        return SetupError(f"Pod Security forbids the pod in the namespace {name}; run `{fix}`")

    def _remove_others(self, node: NodeInfo, name: str) -> None:
        found = self.kubernetes.get(self._pods, labelSelector=_LABEL, fieldSelector=f"spec.nodeName={node.name}")
        for pod in (found or {}).get("items", []):
            if pod["metadata"]["name"] != name:
                self.kubernetes.delete(f"{self._pods}/{pod['metadata']['name']}")

    def _create(self, pod: _Json) -> None:
        """A kubelet admits a critical pod even under disk pressure. Some clusters, such as GKE's, ration the class."""
        critical = pod | {"spec": pod["spec"] | {"priorityClassName": "system-node-critical"}}
        try:
            self.kubernetes.create(self._pods, critical)
        except LoginError as error:
            if "quota" not in str(error):
                raise
            self.kubernetes.create(self._pods, pod)

    def _pod(self, name: str, call: Call) -> _Json:
        settings = self.settings
        variables = {
            "BOOT_ID": call.node.boot_id,
            "BOOT_ID_FILE": settings.boot_id_file,
            "DEADLINE": str(int(call.deadline.timestamp())),
        }
        container: _Json = {
            "name": "restart",
            "image": settings.image,
            "command": [unexpanded(word) for word in ("sh", "-c", _SCRIPT, "restart", *settings.command)],
            "env": [{"name": key, "value": unexpanded(value)} for key, value in variables.items()],
            "securityContext": {"privileged": settings.privileged},
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        spec: _Json = {
            "nodeName": call.node.name,
            "containers": [container],
            "restartPolicy": "Never",
            "tolerations": [{"operator": "Exists"}],
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostPID": settings.privileged,
            "hostNetwork": settings.privileged,  # so that a broken network plugin does not keep it from starting
            "imagePullSecrets": [{"name": secret} for secret in settings.image_pull_secrets],
            "terminationGracePeriodSeconds": 1,
        }
        if settings.privileged:
            container["securityContext"]["runAsUser"] = 0
        if settings.mounts_boot_id:
            spec["volumes"] = [{"name": "boot-id", "hostPath": {"path": settings.boot_id_file, "type": "File"}}]
            container["volumeMounts"] = [{"name": "boot-id", "mountPath": settings.boot_id_file, "readOnly": True}]
        metadata = {
            "name": name,
            "labels": {_LABEL: "true", DRAIN_LABEL: "skip"},
            "annotations": {JOB_BOOT_ID: call.node.boot_id},
        }
        return {"metadata": metadata, "spec": spec}


def _pod_name(step: str, node: NodeInfo) -> str:
    digest = hashlib.sha256(f"{node.name}/{step}".encode()).hexdigest()
    return f"restart-{node.short_name[:36]}-{digest[:16]}"


_Failure = tuple[type[ProviderError], str]


def _failure(status: _Json) -> _Failure | None:
    """Why the pod will not reboot its host. None if it still may, or if the reboot is what ended it."""
    if status.get("reason") in HOST_WENT_DOWN:
        return None
    if status.get("phase") == "Failed" and status.get("reason"):
        return ProviderError, f"was rejected by the kubelet: {_said(status)}"
    for container in status.get("containerStatuses", []):
        state = container.get("state", {})
        if "terminated" in state:
            return _failed_exit(state["terminated"])
        waiting = state.get("waiting", {})
        if waiting.get("reason") in _BAD_SETTINGS:
            return SetupError, f"cannot start: {_said(waiting)}; check image and image_pull_secrets"
        if waiting.get("reason") in _BAD_RUNTIME:
            return ProviderError, f"cannot start: {_said(waiting)}"
    return None


def _failed_exit(ended: _Json) -> _Failure | None:
    code, reason = ended["exitCode"], ended.get("reason")
    if code == 0 or reason in HOST_WENT_DOWN or (code in _SIGNALLED and reason != "OOMKilled"):
        return None
    if code == _NO_BOOT_ID:
        return SetupError, f"cannot read the boot ID: {_said(ended)}; check boot_id_file"
    if code == _TOO_LATE:
        return ProviderError, "did nothing, since by the host's clock it began after the step's deadline"
    if code in CANNOT_EXECUTE or "executable file" in ended.get("message", ""):
        return SetupError, f"cannot run its program: {_said(ended)}; check command, and that the image has sh"
    return ProviderError, f"failed with exit code {code}: {_said(ended)}"


def _said(state: _Json) -> str:
    return quoted(colon(state.get("reason", ""), state.get("message", "")))
