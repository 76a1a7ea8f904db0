"""Every way of logging in has a deadline and another try, and is renewed in time."""

import base64
import json
import os
import pty
import select
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl

import psutil
import pytest
import yaml

from nodemend import InvalidInputError, UnavailableError
from nodemend._kube import credentials
from nodemend._kube.api import Api
from nodemend._kube.login import credential as deadlines
from nodemend._kube.login import methods
from tests.harness.paths import ROOT
from tests.harness.waiting import until
from tests.kube.kubeconfigs import credential, exec_user, jwt, kubeconfig, oidc_user, seen, who
from tests.kube.servers import JsonHandler, serving

PAST, FUTURE = "2000-01-01T00:00:00Z", "2999-01-01T00:00:00Z"


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr(credentials, "_TOKEN_SECONDS", 0)


@pytest.fixture
def short_deadline(monkeypatch, no_backoff):
    monkeypatch.setattr(os, "isatty", lambda _: False)
    monkeypatch.setattr(deadlines, "_DEADLINE_SECONDS", 0.5)
    monkeypatch.setattr(credentials, "_GRACE_SECONDS", 30)


def logs_in_at_last(api):
    def answer():
        with suppress(UnavailableError):
            return who(api)

    return until(answer)


def test_a_plugin_is_told_what_kubectl_tells_it(files, kubectl, echo, tmp_path):
    script = f"""printenv KUBERNETES_EXEC_INFO >> {tmp_path}/told; echo '{credential(token="a")}'"""
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "gpu"}}]
    for more in ({}, {"extensions": extensions, "disable-compression": True, "tls-server-name": "api.example"}):
        files(kubeconfig("a", echo | more, exec_user("sh", "-c", script, provideClusterInfo=True)))
        (tmp_path / "told").write_text("")

        assert seen() == kubectl.seen()

        ours, theirs = (json.loads(line) for line in (tmp_path / "told").read_text().splitlines() if line)
        assert ours == theirs


@pytest.mark.parametrize(
    ("user", "error", "said"),
    [
        (exec_user("sh", "-c", "echo hunter2; exit 3"), UnavailableError, "exited with status 3"),
        (exec_user("echo", "hunter2"), InvalidInputError, "printed no ExecCredential"),
        (exec_user("echo", credential(clientKeyData="hunter2")), InvalidInputError, "neither a token nor a cert"),
        (exec_user("echo", credential(token="hunter2"), apiVersion="v0"), InvalidInputError, "apiVersion is not v0"),
        (exec_user("no-such", "hunter2", installHint="Ask\nops."), InvalidInputError, r"directory\. Ask ops\."),
        (oidc_user(id_token="hunter2"), InvalidInputError, "no valid id-token, and no refresh-token"),
    ],
)
def test_a_failure_to_log_in_is_explained_without_secrets(files, echo, user, error, said, capfd):
    files(kubeconfig("a", echo, user))

    with pytest.raises(error, match=said) as caught:
        who()

    assert "hunter2" not in str(caught.value) + "".join(capfd.readouterr())


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.usefixtures("short_deadline")
def test_a_plugin_that_hangs_is_killed_with_what_it_started(files, tmp_path):
    files(kubeconfig("a", user=exec_user("sh", "-c", f"sleep 100 & echo $! > {tmp_path}/pid; wait")))

    with pytest.raises(UnavailableError, match=r"the exec plugin sh gave no credentials: it was killed after 0\.5 s"):
        who()

    until(lambda: has_ended(int((tmp_path / "pid").read_text())))


@pytest.mark.parametrize("failure", ["sleep 100", "exit 1"])
@pytest.mark.usefixtures("short_deadline")
def test_a_plugin_that_failed_is_run_again_at_the_start_and_later(files, echo, tmp_path, failure):
    output, fail = tmp_path / "output", tmp_path / "fail"
    output.write_text(credential(token="old", expirationTimestamp=PAST))
    script = f"if [ -e {fail} ]; then rm {fail}; {failure}; fi; cat {output}"
    files(kubeconfig("a", echo, exec_user("sh", "-c", script)))
    fail.touch()
    api = Api.connect()
    assert logs_in_at_last(api) == "Bearer old"
    fail.touch()
    output.write_text(credential(token="new"))

    assert who(api) == "Bearer old"
    until(lambda: who(api) == "Bearer new")


def test_a_plugin_that_fails_is_not_run_for_each_request(files, echo, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_TOKEN_SECONDS", 1000)
    files(kubeconfig("a", echo, exec_user("sh", "-c", f"echo ran >> {tmp_path}/runs; exit 1")))
    api = Api.connect()

    for _ in range(3):
        with pytest.raises(UnavailableError, match="cannot log in"):
            who(api)

    assert (tmp_path / "runs").read_text() == "ran\n"


@pytest.mark.usefixtures("no_backoff")
def test_a_plugin_is_not_run_again_while_its_token_has_time_left(files, echo, tmp_path):
    output = tmp_path / "output"
    output.write_text(credential(token="old", expirationTimestamp=FUTURE))
    files(kubeconfig("a", echo, exec_user("cat", str(output))))
    api = Api.connect()
    output.write_text(credential(token="new"))

    assert who(api) == "Bearer old"


@pytest.mark.parametrize("source", ["exec", "files"])
@pytest.mark.usefixtures("no_backoff")
def test_a_certificate_is_renewed_without_a_401(files, echo, pki, tmp_path, monkeypatch, source):
    def issue(name):
        certificate, key = (pki / f"{name}.crt").read_text(), (pki / f"{name}.key").read_text()
        output = credential(clientCertificateData=certificate, clientKeyData=key, expirationTimestamp=PAST)
        (tmp_path / "exec").write_text(output)
        (tmp_path / "files").write_text(certificate + key)

    issue("client")
    monkeypatch.setattr(methods, "_FILE_SECONDS", 0)
    users = {
        "exec": exec_user("cat", f"{tmp_path}/exec"),
        "files": {"client-certificate": "../files", "client-key": "../files"},
    }
    files(kubeconfig("a", echo, users[source]))
    api = Api.connect()
    assert seen(api)["certificate"] == "client"

    issue("other-client")

    until(lambda: seen(api)["certificate"] == "other-client")


@pytest.mark.parametrize("change", [{"tls-server-name": "api.example"}, {"proxy-url": "http://127.0.0.1:1"}, None])
@pytest.mark.usefixtures("no_backoff")
def test_a_renewal_keeps_to_its_cluster_if_the_kubeconfig_leads_elsewhere_or_is_gone(files, echo, tmp_path, change):
    output = tmp_path / "output"
    output.write_text(credential(token="old", expirationTimestamp=PAST))
    files(kubeconfig("a", echo, exec_user("cat", str(output))))
    api = Api.connect()

    files(change and kubeconfig("a", echo | change, {"token": "elsewhere"}))
    output.write_text(credential(token="new"))

    until(lambda: who(api) == "Bearer new")


@pytest.mark.usefixtures("short_deadline")
def test_a_token_file_that_hangs_is_read_again(files, echo, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_GRACE_SECONDS", 0)
    os.mkfifo(token := tmp_path / "token")
    files(kubeconfig("a", echo, {"tokenFile": str(token)}))
    with token.open("r+b", buffering=0):  # the read ends when this is closed
        api = Api.connect()
        token.unlink()
        token.write_text("a")

        assert logs_in_at_last(api) == "Bearer a"


@pytest.mark.usefixtures("no_backoff")
def test_the_gcp_auth_provider_is_killed_and_run_again(files, echo, tmp_path, monkeypatch):
    gcloud, pid = tmp_path / "gcloud", tmp_path / "pid"
    output = json.dumps({"credential": {"access_token": "gcp", "token_expiry": FUTURE}})
    gcloud.write_text(f"if [ ! -e {pid} ]; then echo $$ > {pid}; sleep 100; fi; echo '{output}'")
    files(kubeconfig("a", echo, {"auth-provider": {"name": "gcp", "config": {"cmd-path": f"sh {gcloud}"}}}))
    communicate = subprocess.Popen.communicate

    def time_out_once_it_hangs(process, timeout):
        monkeypatch.setattr(subprocess.Popen, "communicate", communicate)
        until(lambda: pid.exists() and pid.read_text())
        return communicate(process, timeout=0)

    monkeypatch.setattr(os, "isatty", lambda _: False)
    monkeypatch.setattr(subprocess.Popen, "communicate", time_out_once_it_hangs)

    assert who() == "Bearer gcp"
    until(lambda: has_ended(int(pid.read_text())))


class Issuer(JsonHandler):
    """It takes each refresh token once, and the client's name only where `login_in` says."""

    def do_GET(self):  # noqa: N802
        if self.server.hang_once:
            self.server.hang_once = False
            self.server.closing.wait()
        else:
            self.answer({"token_endpoint": f"{self.server.url}/token?tenant=a"})

    def do_POST(self):  # noqa: N802
        issuer, form = self.server, dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        login = {
            "header": self.headers["Authorization"] == "Basic " + base64.b64encode(b"a:p%40ss").decode(),
            "form": (form.get("client_id"), form.get("client_secret")) == ("a", "p@ss"),
        }
        if login[issuer.login_in] and (self.path, form["refresh_token"]) == ("/token?tenant=a", f"*{issuer.issued}"):
            issuer.issued += 1
            tokens = {"id_token": jwt(issuer.expiry, issuer.issued), "refresh_token": f"*{issuer.issued}"}
            self.answer(tokens | {"access_token": "unused"})
        else:
            self.answer({"error": "invalid_grant", "error_description": "hunter2"}, 400)


@pytest.fixture
def issuer(pki):
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Issuer), pki) as server:
        server.issued, server.expiry, server.login_in = 0, 9999999999, "header"
        server.hang_once, server.closing = False, threading.Event()
        config = {"idp_issuer_url": server.url, "idp_certificate_authority": f"{pki}/root.crt", "client_secret": "p@ss"}
        server.user = lambda **more: oidc_user(**config | {"id_token": jwt(1), "refresh_token": "*0"} | more)
        yield server
        server.closing.set()


@pytest.mark.parametrize(("login_in", "save"), [("header", yaml.safe_dump), ("form", json.dumps)])
def test_oidc_tokens_are_refreshed_and_shared_with_kubectl(files, kubectl, echo, issuer, login_in, save):
    issuer.login_in, issuer.expiry = login_in, 2
    (folder,) = files(save(kubeconfig("a", echo, issuer.user())))
    (folder / "config").chmod(0o640)

    Api.connect()
    assert (issuer.issued, (folder / "config").stat().st_mode & 0o777) == (1, 0o640)
    issuer.expiry = 9999999999

    assert kubectl.seen()["authorization"] == [who()] == [f"Bearer {jwt(issuer.expiry, 2)}"]


@pytest.mark.usefixtures("no_backoff")
def test_an_oidc_refresh_token_is_remembered_if_the_kubeconfig_does_not_keep_it(files, echo, issuer):
    issuer.expiry = 2
    files(config := kubeconfig("a", echo, issuer.user()))
    api = Api.connect()
    files(config)
    issuer.expiry = 9999999999

    until(lambda: who(api) == f"Bearer {jwt(issuer.expiry, 2)}")


@pytest.mark.usefixtures("short_deadline")
def test_an_oidc_issuer_that_hung_is_asked_again(files, echo, issuer, monkeypatch):
    issuer.hang_once = True
    files(kubeconfig("a", echo, issuer.user()))
    api = Api.connect()
    monkeypatch.setattr(deadlines, "_DEADLINE_SECONDS", 30)
    assert (issuer.hang_once, issuer.issued) == (False, 0)

    assert who(api) == f"Bearer {jwt(issuer.expiry, 1)}"


@pytest.mark.parametrize(
    ("change", "said"),
    [({"idp_certificate_authority": ""}, "certificate verify failed"), ({"refresh_token": "hunter2"}, "answered 400")],
)
def test_an_oidc_issuer_is_verified_and_its_refusal_is_named(files, echo, issuer, change, said, capfd):
    files(kubeconfig("a", echo, issuer.user(**change)))

    with pytest.raises(UnavailableError, match=f"the oidc issuer at .*{said}") as caught:
        who()

    assert "hunter2" not in str(caught.value) + "".join(capfd.readouterr())


LOGIN_ON_A_TERMINAL = """
import os
os.login_tty(0)
from nodemend._kube.login import credential
from tests.kube.kubeconfigs import who
credential._DEADLINE_SECONDS = 0
print(who())
"""


def test_a_person_can_log_in_on_a_terminal_past_the_usual_deadline(files, echo):
    script = f"""read user; read code < /dev/tty; printf '{credential(token="%s-%s")}' $user $code"""
    files(kubeconfig("a", echo, exec_user("sh", "-c", script)))
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"ops\n123\n")
        done = subprocess.run([sys.executable, "-c", LOGIN_ON_A_TERMINAL], stdin=terminal, cwd=ROOT, timeout=45)
        screen = b""
        while b"Bearer ops-123" not in screen and select.select([keyboard], [], [], 5)[0]:
            screen += os.read(keyboard, 65536)
    finally:
        os.close(keyboard)
        os.close(terminal)

    assert (done.returncode, b"Bearer ops-123" in screen) == (0, True), screen
