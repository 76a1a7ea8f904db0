"""Runs a kubeconfig's exec credential plugin, with a deadline.

The plugin finds an ExecCredential request in KUBERNETES_EXEC_INFO, and prints one that holds a token or a client
certificate. Its standard error is ours, as under kubectl, since that is where it shows a login link or what went wrong.

Only one renewal runs at a time, so a plugin that hung for ever would cost the process its credentials for good. It is
killed at a deadline, and the next renewal runs it again. Away from a terminal it has a session of its own, so that
whatever it started is killed with it. On a terminal a person may be logging in: the plugin then stays in our process
group, where it can read the keyboard and Ctrl-C reaches it, and it gets the time that a person needs.
"""

import os
import signal
import subprocess
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from nodemend._kube.kubeconfig import Context, KubeconfigError
from nodemend._text import printable

_DEADLINE_SECONDS = 30
_LOGIN_SECONDS = 300
_STDIN, _STDERR = 0, 2
_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url")
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class Credential(msgspec.Struct, rename="camel"):
    """The certificate and its key are PEM."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Output(msgspec.Struct, rename="camel"):
    api_version: str
    status: Credential


class _Variable(msgspec.Struct):
    name: str
    value: str | None = None


class _Exec(msgspec.Struct, rename="camel"):
    api_version: str
    command: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str | None = None
    interactive_mode: str | None = None
    provide_cluster_info: bool | None = None


class ExecPlugin:
    def __init__(self, context: Context) -> None:
        self._cluster = context.cluster
        try:
            self._exec = msgspec.convert(context.user["exec"], _Exec)
        except msgspec.ValidationError as error:  # it names a place and a type, and no value
            raise KubeconfigError(f"the exec entry of the context {context.name} is malformed: {error}") from None

    def run(self) -> Credential:
        try:
            output = msgspec.json.decode(self._execute(), type=_Output)
        except (msgspec.DecodeError, UnicodeError):
            raise self._failure("it printed no ExecCredential") from None
        if output.api_version != self._exec.api_version:
            raise self._failure(f"its apiVersion is not {self._exec.api_version}")
        credential = output.status
        if not (credential.token or (credential.client_certificate_data and credential.client_key_data)):
            raise self._failure("it printed neither a token nor a certificate with its key")
        return credential

    def _execute(self) -> bytes:
        on_terminal = os.isatty(_STDIN) or os.isatty(_STDERR)
        seconds = _DEADLINE_SECONDS
        if on_terminal:
            seconds = _LOGIN_SECONDS
        with self._start(on_terminal) as process:
            try:
                output, _ = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                raise self._failure(f"it was killed after {seconds} s") from None
            finally:
                if process.returncode is None:
                    _kill(process, on_terminal)
        if process.returncode:
            raise self._failure(f"it exited with status {process.returncode}")
        return output

    def _start(self, on_terminal: bool) -> subprocess.Popen[bytes]:
        interactive = os.isatty(_STDIN) and self._exec.interactive_mode != "Never"
        stdin = subprocess.DEVNULL
        if interactive:
            stdin = _STDIN
        command = [self._exec.command, *(self._exec.args or [])]
        env = os.environ | {variable.name: variable.value or "" for variable in self._exec.env or []}
        env["KUBERNETES_EXEC_INFO"] = self._request(interactive)
        try:
            return subprocess.Popen(
                command, stdin=stdin, stdout=subprocess.PIPE, env=env, start_new_session=not on_terminal
            )
        except OSError as error:
            why = str(error.strerror)
            if self._exec.install_hint:
                why += ". " + " ".join(self._exec.install_hint.split())
            raise self._failure(why) from None

    def _request(self, interactive: bool) -> str:
        spec: dict[str, Any] = {"interactive": interactive}
        if self._exec.provide_cluster_info:
            spec["cluster"] = _cluster_info(self._cluster)
        request = {"apiVersion": self._exec.api_version, "kind": "ExecCredential", "spec": spec}
        return msgspec.json.encode(request).decode()

    def _failure(self, why: str) -> KubeconfigError:
        """Leaves out the arguments, the environment and the output: any of them may hold a secret."""
        return KubeconfigError(printable(f"the exec plugin {self._exec.command} gave no credentials: {why}"))


def _kill(process: subprocess.Popen[bytes], on_terminal: bool) -> None:
    if on_terminal:
        process.kill()
        return
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _cluster_info(cluster: dict[str, Any]) -> dict[str, Any]:
    info = {key: cluster[key] for key in _CLUSTER_KEYS if key in cluster}
    if "certificate-authority" in cluster:
        info.setdefault("certificate-authority-data", Path(cluster["certificate-authority"]).read_bytes())  # as base64
    for extension in cluster.get("extensions", []):
        if extension["name"] == _CLUSTER_EXTENSION:
            info["config"] = extension["extension"]
    return info
