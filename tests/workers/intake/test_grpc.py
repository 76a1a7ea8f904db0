"""NVSentinel's gRPC method, called by grpcurl with a .proto that shares nothing with ours."""

import json
import os
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
import pytest
import urllib3
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from nodemend import InvalidInputError
from nodemend._intake.events import parse_batch
from nodemend._programs import installer
from nodemend._programs.child import Child, free_port
from nodemend._store import faults, set_aside
from nodemend.workers.intake import messages
from tests.harness.engine import NODEMEND, cli, xid
from tests.harness.paths import ROOT
from tests.harness.publishers import TOKEN, certificate
from tests.harness.waiting import until

METHOD = "datamodels.PlatformConnector/HealthEventOccurredV1"
AUTHORIZED = ("-H", f"authorization: Bearer {TOKEN}")
PROTO = """
syntax = "proto3";
package datamodels;
import "google/protobuf/empty.proto";
import "google/protobuf/timestamp.proto";
service PlatformConnector { rpc HealthEventOccurredV1(HealthEvents) returns (google.protobuf.Empty); }
message HealthEvents { uint32 version = 1; repeated HealthEvent events = 2; }
message Entity { string entityType = 1; string entityValue = 2; }
message BehaviourOverrides { bool force = 1; bool skip = 2; }
enum RecommendedAction {
  NONE = 0; COMPONENT_RESET = 2; CONTACT_SUPPORT = 5; RUN_FIELDDIAG = 6; RESTART_VM = 15; RESTART_BM = 24;
  REPLACE_VM = 25; RUN_DCGMEUD = 26; CUSTOM = 27; UNKNOWN = 99;
  OF_A_LATER_RELEASE = 40;
}
enum ProcessingStrategy { UNSPECIFIED = 0; EXECUTE_REMEDIATION = 1; STORE_ONLY = 2; STORE_AND_ANALYSE = 3; }
message HealthEvent {
  uint32 version = 1; string agent = 2; string componentClass = 3; string checkName = 4; bool isFatal = 5;
  bool isHealthy = 6; string message = 7; RecommendedAction recommendedAction = 8; repeated string errorCode = 9;
  repeated Entity entitiesImpacted = 10; map<string, string> metadata = 11;
  google.protobuf.Timestamp generatedTimestamp = 12; string nodeName = 13; BehaviourOverrides quarantineOverrides = 14;
  BehaviourOverrides drainOverrides = 15; ProcessingStrategy processingStrategy = 16; string id = 17;
  string customRecommendedAction = 18;
  string ofALaterRelease = 50;
}
"""
EVERY_FIELD = {
    "name": "every-field",
    "event": {"componentClass": "GPU", "customRecommendedAction": "reseat", "metadata": {"rack": "é7"}},
    "action": "cordon",
}


@pytest.fixture(scope="module")
def grpcurl(tmp_path_factory):
    program, folder = installer.install(["grpcurl=1.9.3"]) / "grpcurl", tmp_path_factory.mktemp("proto")
    (folder / "theirs.proto").write_text(PROTO)

    def call(target, events, *flags):
        """The status, as in "OK" or "Unavailable: why"."""
        flags += () if "-cacert" in flags else ("-plaintext",)
        address = f"unix://{target}" if isinstance(target, Path) else target
        command = [program, "-import-path", folder, "-proto", "theirs.proto", "-d", "@", *flags, address, METHOD]
        body = json.dumps({"version": 1, "events": events})
        done = subprocess.run(command, input=body, env={}, capture_output=True, text=True)
        said = " ".join(done.stderr.split()).removeprefix("ERROR: Code: ").replace(" Message:", ":")
        return said if done.returncode else "OK"

    return call


@pytest.fixture(scope="module")
def address():
    return f"127.0.0.1:{free_port()}"


@pytest.fixture
def served(request, address):
    """The engine, with gRPC on TCP."""
    request.applymarker(pytest.mark.settings(http={"token": TOKEN}, grpc={"address": address}, rules=[EVERY_FIELD]))
    return request.getfixturevalue("engine")


@pytest.fixture
def folder():
    """With a path that is short enough for a socket."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture
def relay(folder):
    def start(node, url, *flags, token=TOKEN):
        socket, log = (folder / f"{len(list(folder.glob('*.log')))}.{suffix}" for suffix in ("sock", "log"))
        env = {"HOME": str(folder), "NODE_NAME": node, "NODEMEND_HTTP__TOKEN": token, "PYTHONPROFILEIMPORTTIME": "1"}
        command = [*NODEMEND, "relay", "--controller", url, "--socket", socket, *flags]
        child = stack.enter_context(Child("relay", command, env=env, log=log))
        child.wait_until(lambda: "relaying" in log.read_text())
        return socket, child

    with ExitStack() as stack:
        yield start


@contextmanager
def foreign_server(path):
    """As NVSentinel's platform connector does, it replaces the socket, and removes it when it ends."""
    server, bound = grpc.server(ThreadPoolExecutor(1)), path.with_name("foreign")
    server.add_insecure_port(f"unix://{bound}")
    server.start()
    bound.replace(path)
    try:
        yield
    finally:
        path.unlink()
        server.stop(0).wait()


def test_an_event_over_tcp_reboots_the_node_and_needs_the_token(served, cluster, grpcurl, address):
    node = cluster.node()
    for flags in ((), ("-H", "authorization: Bearer wrong")):
        assert grpcurl(address, [xid(node.name)], *flags).startswith("Unauthenticated")
    served.await_intake()
    assert served.client.status(node.name) is None

    assert grpcurl(address, [xid(node.name)], *AUTHORIZED) == "OK"

    run = served.reaches(node, action="reboot", state="succeeded")
    assert run.reason == "SysLogsXIDError 79 on PCI 0000:3b:00: GPU has fallen off the bus"
    assert (run.requested_by, len(node.signals())) == ("syslog-health-monitor", 1)
    assert TOKEN not in served.log.read_text()


@pytest.mark.parametrize(
    ("fields", "action", "effect"),
    [
        ({"recommendedAction": "CUSTOM", "customRecommendedAction": "reseat"}, "cordon", "opened"),
        ({"recommendedAction": "OF_A_LATER_RELEASE", "ofALaterRelease": "x"}, "drain", "opened"),
        ({"quarantineOverrides": {"force": True}, "drainOverrides": {"force": True}, "id": "1"}, "reboot", "opened"),
        ({"processingStrategy": "STORE_ONLY"}, None, "noted"),
        ({"generatedTimestamp": "2020-01-01T00:00:00.123456789Z"}, None, "stale"),
        ({"isHealthy": True}, None, "healthy"),
    ],
)
def test_each_field_arrives(served, cluster, grpcurl, address, fields, action, effect):
    node = cluster.node(platform_acts_in=None)

    assert grpcurl(address, [xid(node.name, metadata={"rack": "é7"}, **fields)], *AUTHORIZED) == "OK"

    served.await_intake()
    assert getattr(served.client.status(node.name), "action", None) == action
    assert [entry.effect for entry, _ in faults.history(served.redis, node.name)] == [effect]


def test_a_batch_with_a_bad_event_is_refused_whole_and_named_in_status(served, cluster, grpcurl, address):
    node = cluster.node()

    said = grpcurl(address, [xid(node.name), xid("Not a name")], *AUTHORIZED)

    assert said.startswith("InvalidArgument: event 1: nodeName")
    until(lambda: "event 1: nodeName" in set_aside.recent(served.redis).get("a batch of health events", ""))
    served.await_intake()
    assert served.client.events(node.name) == []


def test_a_batch_that_is_too_large_or_no_message_is_refused_whole(served, cluster, grpcurl, address):
    node = cluster.node()

    assert "at most 5000 events" in grpcurl(address, [{"nodeName": node.name}] * 5001, *AUTHORIZED)
    said = grpcurl(address, [xid(node.name, message="x" * (4 << 20))], *AUTHORIZED)
    assert said.startswith("InvalidArgument: larger than 4 MiB")
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        with pytest.raises(grpc.RpcError) as refused:
            channel.unary_unary(f"/{METHOD}")(b"\xff\xff", metadata=[("authorization", f"Bearer {TOKEN}")])
        assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT

    served.await_intake()
    assert faults.history(served.redis, node.name) == []


def test_the_relay_forwards_its_own_nodes_events_without_cluster_or_redis(served, cluster, grpcurl, relay):
    own, other = cluster.node(), cluster.node()
    socket, child = relay(own.name, f"http://127.0.0.1:{served.port}")

    assert grpcurl(socket, [xid(own.name), xid(other.name)]).startswith("PermissionDenied: event 1: nodeName")
    said = grpcurl(socket, [xid(own.name, checkName="x" * 1025)])
    assert said == "InvalidArgument: the controller says: event 0: checkName: longer than 1024 characters"
    served.await_intake()
    assert (served.client.status(own.name), served.client.status(other.name)) == (None, None)

    assert grpcurl(socket, [xid(own.name)]) == "OK"

    served.reaches(own, action="reboot", state="succeeded")
    assert stat.S_IMODE(socket.stat().st_mode) == 0o660
    child.stop()
    log = child.log.read_text()
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines() if line.startswith("import time:")}
    assert imported & {"grpc", "celery", "kubernetes"} == {"grpc"}
    assert (child.exit_code, socket.exists(), TOKEN in log) == (0, False, False)


def test_a_relay_fills_in_a_blank_name_and_can_speak_for_the_cluster(served, cluster, grpcurl, relay):
    own, other = cluster.node(), cluster.node()
    socket, _ = relay(own.name, f"http://127.0.0.1:{served.port}", "--any-node")

    grpcurl(socket, [xid(""), xid(other.name)])

    for node in (own, other):
        served.reaches(node, action="reboot", state="succeeded")


def test_a_relay_reads_its_token_file_at_each_use(served, cluster, grpcurl, relay, tmp_path):
    node, file = cluster.node(), tmp_path / "token"
    file.write_text("expired")
    socket, _ = relay(node.name, f"http://127.0.0.1:{served.port}", "--token-file", file)
    assert grpcurl(socket, [xid(node.name)]).startswith("Unavailable")

    file.write_text(f"{TOKEN}\n")

    assert grpcurl(socket, [xid(node.name)]) == "OK"


def test_overload_is_unavailable_and_one_full_node_does_not_hold_up_another(served, cluster, grpcurl, address, relay):
    full, other = cluster.node(), cluster.node()
    socket, _ = relay(full.name, f"http://127.0.0.1:{served.port}")
    served.publish(full, errorCode=list(range(128)), recommendedAction="CONTACT_SUPPORT")
    one_more = xid(full.name, errorCode=["new"])

    for said in (grpcurl(address, [one_more, xid(other.name)], *AUTHORIZED), grpcurl(socket, [one_more])):
        assert (said.startswith("Unavailable"), "128 open faults" in said) == (True, True), said

    served.reaches(other, action="reboot", state="succeeded")


def test_a_relay_notices_that_its_socket_is_taken_and_takes_it_back_once_it_is_free(relay):
    socket, child = relay("gpu-7", f"http://127.0.0.1:{free_port()}")

    def check():
        done = cli("relay", "--check", "--socket", socket, env={})
        return done.returncode, (done.stdout + done.stderr).strip().removeprefix("nodemend: ")

    assert check() == (0, f"a relay serves {socket}")

    with foreign_server(socket):
        until(lambda: "another server is listening" in child.log.read_text())
        assert check() == (1, f"another server, not a nodemend relay, is listening on {socket}")
    until(lambda: check()[0] == 0)

    with foreign_server(socket):
        child.stop()
        assert (child.exit_code, "another server" in check()[1]) == (0, True)
    assert check() == (1, f"no relay answers on {socket}")


def test_a_relay_with_the_wrong_token_has_the_monitor_retry_and_keeps_its_socket(served, grpcurl, relay):
    url = f"http://127.0.0.1:{served.port}"
    socket, child = relay("gpu-7", url, "--socket-mode", "600", token="out-of-date")

    second = cli("relay", "--node", "gpu-7", "--controller", url, "--socket", socket, env=os.environ)

    assert (second.returncode, "another server is listening" in second.stderr) == (1, True)
    assert grpcurl(socket, [xid("gpu-7")]).startswith("Unavailable: the controller says: send the token")
    assert (stat.S_IMODE(socket.stat().st_mode), "out-of-date" in child.log.read_text()) == (0o600, False)


def test_a_unix_socket_needs_no_token_and_nothing_is_acknowledged_unless_stored(
    stopped, cluster, grpcurl, relay, folder
):
    direct, node = folder / "direct.sock", cluster.node()
    stopped.start({"http": {"token": TOKEN}, "grpc": {"address": f"unix://{direct}"}})
    relayed, _ = relay(node.name, f"http://127.0.0.1:{stopped.port}")

    assert grpcurl(direct, [xid(node.name)]) == "OK"
    stopped.reaches(node, action="reboot", state="succeeded")

    assert cli("relay", "--check", "--socket", direct, env={}).returncode == 1
    with foreign_server(direct):
        until(lambda: "another server" in set_aside.recent(stopped.redis).get("the socket of grpc.address", ""))
    until(lambda: grpcurl(direct, [xid(node.name, isFatal=False)]) == "OK")

    stopped.sandbox.redis.kill()
    try:
        for socket in (direct, relayed):
            said = grpcurl(socket, [xid(node.name)])
            assert said.startswith("Unavailable")
            assert "could not be stored" in said
    finally:
        stopped.lose_redis()
    until(lambda: grpcurl(relayed, [xid(node.name, isFatal=False)]) == "OK")

    stopped.stop()
    assert grpcurl(relayed, [xid(node.name)]).startswith("Unavailable: the relay cannot reach the controller")


def test_tls_covers_http_grpc_and_the_relay(stopped, cluster, grpcurl, relay):
    tls, address = certificate(stopped.sandbox), f"127.0.0.1:{free_port()}"
    stopped.configure({"http": {"token": TOKEN, **tls}, "grpc": {"address": address}})
    stopped.spawn("controller").wait_until(lambda: stopped.client.engine().controller)
    url, node = f"https://127.0.0.1:{stopped.port}", cluster.node()
    (trusting, _), (doubting, _) = relay(node.name, url, "--ca-file", tls["tls_cert"]), relay(node.name, url)
    events = [xid(node.name, isFatal=False)]

    assert grpcurl(address, events, "-cacert", tls["tls_cert"], *AUTHORIZED) == "OK"
    assert grpcurl(trusting, [xid(node.name, isFatal=False, errorCode=["31"])]) == "OK"

    assert grpcurl(address, events, "-cacert", tls["tls_cert"]).startswith("Unauthenticated")
    assert grpcurl(address, events, "-connect-timeout", "1", *AUTHORIZED).startswith("Failed to dial")
    assert grpcurl(doubting, events).startswith("Unavailable")
    with pytest.raises(urllib3.exceptions.ProtocolError):
        stopped.get("/healthz")
    stopped.await_intake()
    assert len(faults.history(stopped.redis, node.name)) == 2


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--controller", "localhost:1"], "--controller"),
        (["--controller", "http://127.0.0.1:1", "--socket-mode", "rw"], "not an octal mode"),
        (["--controller", "http://127.0.0.1:1", "--ca-file", __file__], "--ca-file needs an https://"),
    ],
)
def test_the_relay_names_a_mistaken_flag(folder, flags, said):
    done = cli("relay", "--node", "gpu-7", "--socket", folder / "relay.sock", *flags, env=os.environ)

    assert (done.returncode, said in done.stderr) == (2, True)


def field(number, content):
    """A length-delimited field of under 16,384 bytes, as it is on the wire."""
    return bytes([number << 3 | 2, len(content) & 0x7F | 0x80, len(content) >> 7]) + content


def test_the_overrides_arrive():
    skip = b"\x10\x01"

    [event] = parse_batch(list(messages.events(field(2, field(13, b"a") + field(14, skip) + field(15, skip)))))

    assert event.quarantine_overrides == event.drain_overrides == {"skip": True}


def test_a_message_is_counted_before_it_is_decoded():
    with pytest.raises(InvalidInputError, match="at most 5000 events, and this one has 100000"):
        next(messages.events(b"\x12\x00" * 100_000))

    [event] = messages.events(field(2, b"\x52\x00" * 8000 + field(13, b"a")))

    assert (event["nodeName"], len(event["entitiesImpacted"])) == ("a", 257)
    with pytest.raises(InvalidInputError, match="entitiesImpacted: more than 128"):
        parse_batch(event)


def test_the_compiled_descriptor_is_in_step_with_the_proto(tmp_path):
    source, fresh = ROOT / "workers" / "intake", tmp_path / "fresh.binpb"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", "-o", fresh, "health_events.proto"]
    subprocess.run(protoc, cwd=source, check=True)

    built, shipped = (FileDescriptorSet.FromString(f.read_bytes()) for f in (fresh, source / "health_events.binpb"))

    assert built.file[-1] == shipped.file[-1], "run `make proto`"
