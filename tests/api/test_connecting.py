"""TLS, the kubeconfig's token, `up`, and a relay's own token."""

import json
import socket
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import urllib3

from nodemend import Client, InvalidInputError, UnavailableError
from nodemend._programs.child import Child, free_port
from nodemend._records.questions import ApiStatus
from nodemend._store import history_service
from tests.harness import forks
from tests.harness.engine import NODEMEND, xid
from tests.harness.waiting import until


def kubeconfig_with(sandbox, folder, user):
    config = json.loads(sandbox.control_plane.kubeconfig("admin").read_text())
    config["users"][0]["user"] = user
    (file := folder / "kubeconfig").write_text(json.dumps(config))
    return str(file)


def test_off_loopback_it_needs_tls_or_a_proxy_that_provides_it(stopped):
    for command in (["api"], ["up"], ["config", "check"]):
        refused = stopped.cli(*command, "--set", "api.host=192.0.2.1")
        assert (refused.returncode, "api.tls_proxy" in refused.stderr) == (2, True)

    assert stopped.cli("config", "check", "--set", "api.host=192.0.2.1", "--set", "api.tls_proxy=true").returncode == 0


def test_with_tls_the_client_checks_the_certificate(engine, apis):
    plane, api = engine.sandbox.control_plane, apis()
    child = api.spawn(f"api.tls_cert={plane.certificate}", f"api.tls_key={plane.folder / 'tls.key'}")
    where = {"server": api.url.replace("http:", "https:"), "token": api.admin.token}

    child.wait_until(Client(**where, ca_file=plane.certificate).engine)

    with pytest.raises(UnavailableError, match="NODEMEND_CA_FILE"):
        Client(**where).engine()


def test_the_token_comes_from_the_kubeconfig_and_a_certificate_is_told_how_to_get_one(
    api, cluster, ours, tmp_path, monkeypatch
):
    team, plane = api.account(cluster, "get cordon", "a"), cluster.sandbox.control_plane
    version = "client.authentication.k8s.io/v1"
    printed = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": team.token}})
    plugin = {"apiVersion": version, "command": "echo", "args": [printed], "interactiveMode": "Never"}
    monkeypatch.setenv("NODEMEND_SERVER", api.url)
    for user in ({"token": team.token}, {"exec": plugin}):
        monkeypatch.setenv("KUBECONFIG", kubeconfig_with(cluster.sandbox, tmp_path, user))
        assert Client().submit(ours.name, "cordon").requested_by == team.name

    with pytest.raises(InvalidInputError, match="in the clear"):
        Client(server="http://192.0.2.1:8480")
    certificate = {"client-certificate": str(plane.certificate), "client-key": str(plane.folder / "tls.key")}
    for user in (certificate, {"token": team.token, "as": "someone"}):
        kubeconfig_with(cluster.sandbox, tmp_path, user)
        with pytest.raises(InvalidInputError, match="kubectl create token ACCOUNT --audience nodemend"):
            Client().runs()


def test_a_wait_outlasts_a_restart_of_the_api(api, ours):
    ours.behave(platform_acts_in=None)
    changes = api.admin.client.submit(ours.name, "reboot").watch(60)
    next(run for run in changes if run.code == "AwaitingPlatform")

    api.stop()
    api.spawn()
    ours.behave(platform_acts_in=0)

    assert list(changes)[-1].state == "succeeded"


def test_up_finds_a_free_port_for_the_api_and_goes_on_without_it(stopped, cluster, tmp_path):
    stopped.configure({"flower": {"enabled": False}})
    command = [*NODEMEND, "up", "--config", stopped.config]
    with ExitStack() as stack:
        with suppress(OSError):  # then someone else has it
            stack.enter_context(socket.create_server(("127.0.0.1", 8480)))
        with Child("up", command, env=stopped.env | {"XDG_STATE_HOME": str(tmp_path)}, log=stopped.log) as up:
            up.wait_until(lambda: stopped.client.report())
            assert not history_service.status(stopped.redis).address.endswith(":8480")
            assert [file.stat().st_mode & 0o777 for file in tmp_path.glob("nodemend/*/history.db")] == [0o600]

        stack.enter_context(socket.create_server(("127.0.0.1", port := free_port())))
        stack.enter_context(Child("up", [*command, f"--set=api.port={port}"], env=stopped.env, log=stopped.log))
        until(lambda: "the API exited with status 1" in stopped.log.read_text())
        assert stopped.submit(cluster.node()).wait(45).state == "succeeded"


@pytest.mark.settings(http={"token": "shared"})
def test_a_pods_token_publishes_for_its_own_node_only(api, engine, cluster, ours, theirs):
    relay, tenant = api.account(cluster).allow("publish", resource="nodes"), api.account(cluster)

    def token(account, audience="nodemend", *, bound=True):
        spec = {"audiences": [audience]}
        if bound:
            pod = ours.pod(serviceAccountName=account.account)
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": pod.name}
        path = f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts/{account.account}/token"
        return cluster.objects.create(path, {"spec": spec})["status"]["token"]

    def post(bearer, *nodes, route="health-events"):
        events = [xid(node.name, recommendedAction="CONTACT_SUPPORT") for node in nodes]
        url, headers = f"http://127.0.0.1:{engine.port}/v1/{route}", {"Authorization": f"Bearer {bearer}"}
        return urllib3.request("POST", url, json=events, headers=headers, retries=False).status

    own = token(relay)
    assert [post(own, theirs), post(own, ours, theirs), post(own, ours, route="alertmanager")] == [403, 403, 401]
    assert [post(token(tenant), ours), post(token(relay, bound=False), ours)] == [403, 403]
    assert [post(token(relay, "sandbox"), ours), post("a.b.c", ours)] == [401, 401]
    relay.token = own
    assert relay.request("POST", "/health-events", xid(theirs.name)).status == 403
    engine.await_intake()
    assert engine.client.runs() == []

    assert [post(own, ours), post("shared", theirs)] == [202, 202]
    until(lambda: ours.cordoned and theirs.cordoned)


def test_a_token_that_is_empty_or_has_no_server_is_not_passed_over_in_silence(api, engine):
    empty = forks.run(["status", "--server", api.url], engine.env | {"NODEMEND_TOKEN": ""})
    unused = forks.run(["history", "--pool", "aa"], engine.env | {"NODEMEND_TOKEN": api.admin.token})

    assert (empty.returncode, "NODEMEND_TOKEN is empty" in empty.stderr) == (2, True)
    assert ("NODEMEND_TOKEN has no effect" in unused.stderr, "did you mean a?" in unused.stderr) == (True, True)


def test_a_command_that_a_proxy_answers_with_503_is_not_sent_again():
    posts = []

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(503)
            self.send_header("Retry-After", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        with pytest.raises(UnavailableError):
            Client(server=f"http://127.0.0.1:{server.server_port}", token="x").extend("gpu-1", "1h")
        server.shutdown()

    assert len(posts) == 1


def test_a_replica_that_stops_takes_only_its_own_heartbeat_along(stopped):
    history_service.post_status(stopped.redis, ApiStatus("here", replica="a"), 60)

    history_service.retire(stopped.redis, "b")
    assert history_service.status(stopped.redis)
    history_service.retire(stopped.redis, "a")
    assert history_service.status(stopped.redis) is None


def test_every_command_takes_a_reason_into_the_audit(api, ours):
    ours.behave(platform_acts_in=None)
    api.admin.client.submit(ours.name, "reboot")
    until(lambda: api.admin.client.status(ours.name).code == "AwaitingPlatform")
    commands = [["extend", ours.name, "1h"], ["cancel", ours.name], ["retry", ours.name], ["release", ours.name]]

    for command in (*commands, ["resume"]):
        api.admin.cli(*command, "--reason", f"{command[0]} for {ours.name}")

    given = [entry for entry in api.admin.client.audit() if entry.reason == f"{entry.action} for {ours.name}"]
    assert {entry.action for entry in given} == {"extend", "cancel", "retry", "release", "resume"}
