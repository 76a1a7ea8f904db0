"""Runs a kubeconfig's exec credential plugin, with a deadline.

The plugin finds an ExecCredential request in KUBERNETES_EXEC_INFO, and prints one that holds a token or a client
certificate. Its standard error is ours, as under kubectl, since that is where it shows a login link or what went wrong.

A plugin that hangs is killed at the deadline, and the next renewal runs it again. Away from a terminal it has a session
of its own, so that whatever it started is killed with it. On a terminal a person may be logging in: the plugin then
stays in our process group, where it can read the keyboard and Ctrl-C reaches it.
"""

import atexit
import math
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

import msgspec

from nodemend._kube import go_yaml
from nodemend._kube.kubeconfig import ClusterEntry, Exec, KubeconfigError, file_or_data
from nodemend._kube.login.credential import Credential, KeyPair, LoginError, deadline_seconds, on_terminal
from nodemend._text import printable

_STDIN = 0
_RENEW_EARLY_SECONDS = 300
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class _Status(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Output(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status


class ExecPlugin:
    def __init__(self, entry: Exec, cluster: ClusterEntry, title: str = "") -> None:
        self._exec, self._cluster = entry, cluster
        self._title = title or f"the exec plugin {entry.command}"

    def run(self) -> Credential:
        try:
            output = msgspec.convert(go_yaml.parse(self._execute()), _Output)
        except (msgspec.ValidationError, ValueError):
            raise KubeconfigError(self._failure("it printed no ExecCredential")) from None
        if output.api_version != self._exec.api_version:
            raise KubeconfigError(self._failure(f"its apiVersion is not {self._exec.api_version}"))
        status, authorization, key_pair = output.status, "", None
        if status.token:
            authorization = f"Bearer {status.token}"
        if status.client_certificate_data and status.client_key_data:
            key_pair = KeyPair(status.client_certificate_data.encode(), status.client_key_data.encode())
        if not (authorization or key_pair):
            raise KubeconfigError(self._failure("it printed neither a token nor a certificate with its key"))
        return Credential(authorization, key_pair, _renew_at(status.expiration_timestamp))

    def _execute(self) -> bytes:
        seconds, own_session = deadline_seconds(), not on_terminal()
        with self._start(own_session) as process:
            kill = atexit.register(partial(_kill, process, own_session))  # nothing waits for this thread at the exit
            try:
                output, _ = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                kill()
                raise LoginError(self._failure(f"it was killed after {seconds} s")) from None
            finally:
                atexit.unregister(kill)
        if process.returncode:
            raise LoginError(self._failure(f"it exited with status {process.returncode}"))
        return output

    def _start(self, own_session: bool) -> subprocess.Popen[bytes]:
        interactive = os.isatty(_STDIN) and self._exec.interactive_mode != "Never"
        stdin = subprocess.DEVNULL
        if interactive:
            stdin = _STDIN
        command = [self._exec.command, *(argument or "" for argument in self._exec.args)]
        env = os.environ | {variable.name: variable.value for variable in self._exec.env}
        env["KUBERNETES_EXEC_INFO"] = self._request(interactive)
        program = shutil.which(self._exec.command)  # on our PATH, as by kubectl, and not on one that `env` sets
        try:
            return subprocess.Popen(
                command, executable=program, stdin=stdin, stdout=subprocess.PIPE, env=env, start_new_session=own_session
            )
        except OSError as error:
            why = str(error.strerror)
            if self._exec.install_hint:
                why += ". " + " ".join(self._exec.install_hint.split())
            raise KubeconfigError(self._failure(why)) from None

    def _request(self, interactive: bool) -> str:
        spec: dict[str, Any] = {"interactive": interactive}
        if self._exec.provide_cluster_info:
            spec["cluster"] = _cluster_info(self._cluster)
        request = {"apiVersion": self._exec.api_version, "kind": "ExecCredential", "spec": spec}
        return msgspec.json.encode(request).decode()

    def _failure(self, why: str) -> str:
        """Leaves out the arguments, the environment and the output: any of them may hold a secret."""
        return printable(f"{self._title} gave no credentials: {why}")


def _kill(process: subprocess.Popen[bytes], own_session: bool) -> None:
    if not own_session:
        process.kill()
        return
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _renew_at(expiry: datetime | None) -> float:
    """Not before half of its time is over, or a plugin that caches its token would be run every second."""
    if expiry is None:
        return math.inf
    return expiry.timestamp() - min(_RENEW_EARLY_SECONDS, (expiry.timestamp() - time.time()) / 2)


def _cluster_info(cluster: ClusterEntry) -> dict[str, Any]:
    authority = file_or_data("certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data)
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,  # bytes are encoded as base64
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    extensions = {one.name: one.extension for one in cluster.extensions}
    return {key: value for key, value in fields.items() if value} | {"config": extensions.get(_CLUSTER_EXTENSION)}
