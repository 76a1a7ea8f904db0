"""A kubeconfig, or a list of them, means here what it means to kubectl."""

import base64
import json
import os
import pty
import select
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
import yaml
from kubernetes.config import incluster_config

from nodemend import InvalidInputError
from nodemend._kube import client_config, credentials, exec_plugin
from nodemend._kube.api import Api, ApiError
from nodemend._kube.client_config import load
from tests.harness.waiting import until
from tests.kube.test_transport import credential, plugin


def kubeconfig(name, cluster=None, user=None):
    """A context, a cluster and a user, all of one name."""
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster or {"server": f"https://127.0.0.1:1/{name}"}}],
        "users": [{"name": name, "user": user or {"token": name}}],
    }


STAGING, PROD = kubeconfig("staging"), kubeconfig("prod")
OTHER_STAGING = kubeconfig("staging", {"server": "https://127.0.0.1:2", "tls-server-name": "other"}, {"token": "other"})


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Makes KUBECONFIG a list of files with these contents, each in a folder of its own. None is a missing file."""

    def write(*contents):
        paths = [tmp_path / str(number) / "config" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.parent.mkdir(exist_ok=True)
            if isinstance(content, dict):
                path.write_text(yaml.safe_dump(content))
            elif content is not None:
                path.write_bytes(content.encode())
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["", *map(str, paths), ""]))
        return [path.parent for path in paths]

    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return write


@pytest.fixture
def kubectl(sandbox, tmp_path):
    def run(*arguments):
        command = [sandbox.programs / "kubectl", f"--cache-dir={tmp_path}/cache", *arguments]
        return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    return run


MERGES = {
    "the first current-context": [STAGING, PROD],
    "an empty current-context": [STAGING | {"current-context": ""}, PROD],
    "the whole of the first entry": [STAGING, OTHER_STAGING],
    "entries from several files": [{"current-context": "staging", "users": OTHER_STAGING["users"]}, PROD, STAGING],
    "missing and empty files": [None, "", "# nothing\n", {"clusters": None, "users": None}, STAGING, PROD],
    "JSON with tabs": [json.dumps(STAGING, indent="\t"), PROD],
    "JSON with a BOM": ["\ufeff" + json.dumps(STAGING), PROD],
    "YAML with a BOM and CRLF": ["\ufeff" + yaml.safe_dump(STAGING).replace("\n", "\r\n"), PROD],
    "two YAML documents": [yaml.safe_dump_all([STAGING, PROD])],
    "a name like a date": [yaml.safe_dump(STAGING).replace("staging", "2026-01-31")],
}


@pytest.mark.parametrize("case", MERGES)
def test_files_are_merged_as_kubectl_merges_them(files, kubectl, case):
    files(*MERGES[case])
    theirs = json.loads(kubectl("config", "view", "--minify", "--raw", "--output=json").stdout)
    cluster, user = theirs["clusters"][0]["cluster"], theirs["users"][0]["user"]

    ours = load(None, None).configuration

    assert (ours.host, ours.tls_server_name) == (cluster["server"], cluster.get("tls-server-name"))
    assert ours.auth_settings()["BearerToken"]["value"] == f"Bearer {user['token']}"


REFUSALS = {
    "sets no current-context": [STAGING | {"current-context": None}],
    "has no context gone": [{"current-context": "gone"}, PROD],
    "has no cluster with a server": [STAGING | {"clusters": []}, PROD],
    "defines the cluster staging more than once": [STAGING | {"clusters": STAGING["clusters"] * 2}],
    "0/config is not a valid kubeconfig$": ["users: [{token: hunter2", PROD],
    "1/config is not a valid kubeconfig: .*users": [STAGING, {"users": "hunter2"}],
    "there is no kubeconfig": [None, ""],
}


@pytest.mark.parametrize("said", REFUSALS)
def test_what_kubectl_refuses_is_refused_without_its_secrets(files, kubectl, said):
    files(*REFUSALS[said])

    with pytest.raises(InvalidInputError, match=said) as caught:
        load(None, None)

    assert "hunter2" not in str(caught.value)
    assert kubectl("config", "view", "--minify").returncode != 0


def test_a_context_that_is_named_comes_before_the_current_one(files):
    files(STAGING, PROD)

    assert load("prod", None).configuration.host == "https://127.0.0.1:1/prod"


def test_a_pod_without_a_kubeconfig_uses_its_service_account(files, echo, tmp_path, monkeypatch):
    files(None, "")
    (tmp_path / "token").write_text("pod")
    (tmp_path / "namespace").write_text("repairs\n")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", echo["server"].rpartition(":")[2])
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", echo["certificate-authority"])
    monkeypatch.setattr(client_config, "_POD_NAMESPACE", tmp_path / "namespace")

    api = Api.connect()

    assert (api.own_namespace, who(api)) == ("repairs", "bearer pod")


@pytest.fixture(scope="module")
def pki(sandbox, tmp_path_factory):
    """A root without key identifiers or keyUsage, an intermediate, its server and client, and an unrelated CA."""
    folder = tmp_path_factory.mktemp("pki")

    def issue(name, issuer, *extensions):
        request = f"req -config {os.devnull} -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        request += f" -keyout {name}.key -out {name}.crt"
        if issuer:
            request += f" -CA {issuer}.crt -CAkey {issuer}.key"
        for extension in (*extensions, "subjectKeyIdentifier=none", "authorityKeyIdentifier=none"):
            request += f" -addext {extension}"
        subprocess.run([sandbox.programs / "openssl", *request.split()], cwd=folder, check=True, capture_output=True)

    for name, issuer in (("root", None), ("unrelated", None), ("intermediate", "root")):
        issue(name, issuer, "basicConstraints=CA:TRUE")
    issue("server", "intermediate", "subjectAltName=IP:127.0.0.1,DNS:api.example")
    issue("client", "root", "extendedKeyUsage=clientAuth")
    (folder / "chain.crt").write_text((folder / "server.crt").read_text() + (folder / "intermediate.crt").read_text())
    return folder


@pytest.fixture(scope="module")
def echo(pki):
    """The cluster entry of a server that answers with who is asking: the certificate's name, and the header."""

    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            who = [self.headers.get("Authorization", "")]
            if certificate := self.connection.getpeercert():
                who.insert(0, certificate["subject"][0][0][1])
            body = " ".join(who).strip().encode()
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki / "chain.crt", pki / "server.key")
    context.load_verify_locations(pki / "root.crt")
    context.verify_mode = ssl.CERT_OPTIONAL
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield {"server": f"https://127.0.0.1:{server.server_address[1]}", "certificate-authority": f"{pki}/root.crt"}
        server.shutdown()


def who(api):
    return api.request("GET", "/who").data.decode()


@pytest.mark.parametrize("authority", ["root", "intermediate"])
@pytest.mark.parametrize("name", ["", "api.example"])
def test_a_ca_that_kubectl_accepts_is_accepted(files, kubectl, echo, pki, authority, name):
    files(kubeconfig("a", echo | {"certificate-authority": f"{pki}/{authority}.crt", "tls-server-name": name}))

    assert who(Api.connect()) == kubectl("get", "--raw", "/who").stdout == "Bearer a"


@pytest.mark.parametrize(("authority", "name"), [("unrelated", ""), ("intermediate", "other.example")])
def test_the_chain_and_the_name_are_still_verified(files, echo, pki, authority, name):
    files(kubeconfig("a", echo | {"certificate-authority": f"{pki}/{authority}.crt", "tls-server-name": name}))

    with pytest.raises(ApiError, match="certificate verify failed"):
        who(Api.connect())


def test_the_ca_is_the_systems_only_if_the_kubeconfig_has_none(files, echo, pki, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", f"{pki}/root.crt")
    files(kubeconfig("a", {"server": echo["server"]}))
    assert who(Api.connect()) == "Bearer a"

    files(kubeconfig("a", echo | {"certificate-authority": f"{pki}/unrelated.crt"}))
    with pytest.raises(ApiError, match="certificate verify failed"):
        who(Api.connect())


def test_a_ca_file_that_is_replaced_needs_no_restart(files, echo, pki):
    (folder,) = files(kubeconfig("a", echo | {"certificate-authority": "ca"}))
    (folder / "ca").write_text((pki / "unrelated.crt").read_text())
    api = Api.connect()
    with pytest.raises(ApiError, match="certificate verify failed"):
        who(api)

    (folder / "ca").write_text((pki / "root.crt").read_text())

    assert who(api) == "Bearer a"


def exec_user(*command, **more):
    return {"exec": plugin(*command)["exec"] | {"args": list(command[1:]), "interactiveMode": "IfAvailable"} | more}


def users(pki):
    certificate, key = (pki / "client.crt").read_text(), (pki / "client.key").read_text()
    on_disk = {"client-certificate": "client.crt", "client-key": "client.key"}
    inline = {
        "client-certificate-data": base64.b64encode(certificate.encode()).decode(),
        "client-key-data": base64.b64encode(key.encode()).decode(),
    }
    oidc = {"id-token": "e30.eyJleHAiOjk5OTk5OTk5OTl9.x", "client-id": "a", "idp-issuer-url": "https://127.0.0.1:1"}
    return {
        "tokenFile": {"tokenFile": "token", "token": ""},
        "tokenFile and token": {"tokenFile": "token", "token": "inline"},
        "token and a missing tokenFile": {"tokenFile": "gone", "token": "inline"},
        "no password": {"username": "ops", "password": ""},
        "password": {"username": "ops", "password": "pass"},
        "certificate": on_disk,
        "certificate data": inline,
        "oidc": {"auth-provider": {"name": "oidc", "config": oidc}},
        "exec": exec_user("./login", args=None, env=[{"name": "OUTPUT", "value": credential(token="plugin")}]),
        "exec certificate": exec_user("printf", "%s", credential(clientCertificateData=certificate, clientKeyData=key)),
        "exec and token": exec_user("false") | {"token": "inline"},
        "exec and certificate": exec_user("false") | on_disk,
    }


def test_each_kind_of_user_is_who_kubectl_would_be_with_paths_relative_to_its_own_file(files, kubectl, echo, pki):
    first, second = files(None, None)
    (first / "ca").symlink_to(pki / "root.crt")
    for name in ("client.crt", "client.key"):
        (second / name).symlink_to(pki / name)
    (second / "token").write_text("file\n")
    (second / "login").write_text('#!/bin/sh\necho "$OUTPUT"\n')
    (second / "login").chmod(0o700)

    for kind, user in users(pki).items():
        files(kubeconfig("a", echo | {"certificate-authority": "ca"}) | {"users": []}, kubeconfig("a", user=user))

        assert who(Api.connect()) == kubectl("get", "--raw", "/who").stdout != "", kind


def test_a_plugin_is_told_what_kubectl_tells_it(files, kubectl, echo, tmp_path):
    script = f"""printenv KUBERNETES_EXEC_INFO >> {tmp_path}/told; echo '{credential(token="a")}'"""
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "gpu"}}]
    files(kubeconfig("a", echo | {"extensions": extensions}, exec_user("sh", "-c", script, provideClusterInfo=True)))

    Api.connect()
    kubectl("get", "--raw", "/who")

    ours, theirs = (json.loads(line) for line in (tmp_path / "told").read_text().splitlines() if line)
    assert ours == theirs


@pytest.mark.parametrize(
    ("user", "said"),
    [
        (exec_user("sh", "-c", "echo hunter2; exit 3"), "exited with status 3"),
        (exec_user("echo", "hunter2"), "printed no ExecCredential"),
        (exec_user("echo", credential(clientKeyData="hunter2")), "neither a token nor a certificate"),
        (exec_user("echo", credential(token="hunter2"), apiVersion="v0"), "apiVersion is not v0"),
        (exec_user("no-such-plugin", "hunter2", installHint="Ask\nops."), r"No such file or directory\. Ask ops\."),
        ({"auth-provider": {"name": "azure", "config": {"access-token": "hunter2"}}}, "auth-provider .* gave no"),
        ({"auth-provider": {"name": "gcp", "config": {"cmd-path": "false", "cmd-args": "hunter2"}}}, "gave no"),
    ],
)
def test_a_failure_to_log_in_is_explained_without_secrets(files, user, said, caplog):
    files(kubeconfig("a", user=user))

    with pytest.raises(InvalidInputError, match=said) as caught:
        Api.connect()

    assert "hunter2" not in str(caught.value) + caplog.text


@pytest.fixture
def short_deadline(monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda _: False)
    monkeypatch.setattr(exec_plugin, "_DEADLINE_SECONDS", 0.5)


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.usefixtures("short_deadline")
def test_a_plugin_that_hangs_is_killed_with_what_it_started(files, tmp_path):
    files(kubeconfig("a", user=exec_user("sh", "-c", f"sleep 100 & echo $! > {tmp_path}/pid; wait")))

    with pytest.raises(InvalidInputError, match=r"the exec plugin sh gave no credentials: it was killed after 0\.5 s"):
        Api.connect()

    until(lambda: has_ended(int((tmp_path / "pid").read_text())))


def test_a_plugin_that_hung_is_run_again(files, echo, tmp_path, monkeypatch, request):
    output, hang = tmp_path / "output", tmp_path / "hang"
    output.write_text(credential(token="old", expirationTimestamp="2000-01-01T00:00:00Z"))
    script = f"if [ -e {hang} ]; then rm {hang}; sleep 100; fi; cat {output}"
    files(kubeconfig("a", echo, exec_user("sh", "-c", script)))
    api = Api.connect()
    request.getfixturevalue("short_deadline")
    monkeypatch.setattr(credentials, "_TOKEN_SECONDS", 0)
    hang.touch()
    output.write_text(credential(token="new"))

    assert who(api) == "Bearer old"
    until(lambda: who(api) == "Bearer new")


def test_a_plugin_is_not_run_again_while_its_token_has_time_left(files, echo, tmp_path, monkeypatch):
    output = tmp_path / "output"
    output.write_text(credential(token="old", expirationTimestamp="2999-01-01T00:00:00Z"))
    files(kubeconfig("a", echo, exec_user("cat", str(output))))
    api = Api.connect()
    monkeypatch.setattr(credentials, "_TOKEN_SECONDS", 0)
    output.write_text(credential(token="new"))

    assert who(api) == "Bearer old"


LOGIN_ON_A_TERMINAL = """
import os
os.login_tty(0)
from nodemend._kube import api, exec_plugin
exec_plugin._DEADLINE_SECONDS = 0
print(api.Api.connect().request("GET", "/who").data.decode())
"""


def test_a_person_can_log_in_on_a_terminal_past_the_usual_deadline(files, echo):
    script = f"""read user; read code < /dev/tty; printf '{credential(token="%s-%s")}' $user $code"""
    files(kubeconfig("a", echo, exec_user("sh", "-c", script)))
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"ops\n123\n")
        done = subprocess.run([sys.executable, "-c", LOGIN_ON_A_TERMINAL], stdin=terminal, timeout=45)
        screen = b""
        while b"Bearer ops-123" not in screen and select.select([keyboard], [], [], 5)[0]:
            screen += os.read(keyboard, 65536)
    finally:
        os.close(keyboard)
        os.close(terminal)

    assert (done.returncode, b"Bearer ops-123" in screen) == (0, True), screen
