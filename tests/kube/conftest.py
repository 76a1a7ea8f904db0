import json
import os
import subprocess

import pytest
import yaml

from nodemend._programs import installer
from tests.kube.servers import echo_server, make_pki


@pytest.fixture(scope="session")
def programs():
    return installer.install(installer.CONTROL_PLANE)


@pytest.fixture(scope="session")
def pki(programs, tmp_path_factory):
    make_pki(programs / "openssl", folder := tmp_path_factory.mktemp("pki"))
    return folder


@pytest.fixture(scope="session")
def echo(pki):
    """The cluster entry of a server that says who is asking."""
    with echo_server(pki) as server:
        yield {"server": server.url, "certificate-authority": f"{pki}/root.crt"}


@pytest.fixture(scope="session")
def plain_echo():
    with echo_server() as server:
        yield server.url


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Makes KUBECONFIG a list of files with these contents, each in a folder of its own. None is a missing file."""

    def write(*contents):
        paths = [tmp_path / str(number) / "config" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.parent.mkdir(exist_ok=True)
            path.unlink(missing_ok=True)
            if isinstance(content, dict):
                path.write_text(yaml.safe_dump(content))
            elif isinstance(content, str):
                path.write_text(content)
            elif content is not None:
                path.write_bytes(content)
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["", *map(str, paths), ""]))
        return [path.parent for path in paths]

    for name in os.environ:
        if name.startswith("KUBERNETES_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return write


class Kubectl:
    def __init__(self, program, cache, default_server):
        self._command, self._default_server = [program, f"--cache-dir={cache}"], default_server

    def run(self, *arguments):
        """Where it finds no server, it goes to ours and not to localhost:8080."""
        env = {"KUBERNETES_MASTER": self._default_server} | os.environ
        command = [*self._command, *arguments]
        return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, env=env)

    def seen(self, *arguments):
        """What an echo server sees of kubectl; or, as text, why it reached none."""
        done = self.run("version", "--output=json", *arguments)
        if done.returncode:
            return done.stdout + done.stderr
        return json.loads(json.loads(done.stdout)["serverVersion"]["gitCommit"])


@pytest.fixture
def kubectl(programs, plain_echo, tmp_path):
    return Kubectl(programs / "kubectl", tmp_path / "cache", f"{plain_echo}/default")
