"""How health events get in: files, HTTP and Alertmanager, their limits, and the settings for them."""

import json
import socket
from datetime import UTC, datetime

import pytest
from msgspec import to_builtins

from nodemend import InvalidInputError
from nodemend._cli.publishing import _documents
from nodemend._errors import TooLargeError
from nodemend._intake import documents
from nodemend._intake.alerts import parse_alerts
from nodemend._intake.events import parse_batch
from nodemend._programs.child import free_port
from nodemend._store import faults, set_aside
from nodemend.config.listeners import Grpc, Http, require_token
from nodemend.config.loading import load_settings
from tests.harness.engine import xid
from tests.harness.publishers import ALERTS, BEARER, EVENTS, TOKEN, alert, post, webhook
from tests.harness.waiting import until

RULES = [{"name": "lost", "event": {"agent": "alertmanager", "checkName": "GpuLost"}, "action": "reboot"}]
pytestmark = pytest.mark.settings(http={"token": TOKEN}, rules=RULES)

CLOUD_TYPE = "com.nvidia.nvsentinel.health.v1"
TWO = [xid("gpu-7", message="tombé du bus"), xid("gpu-8", message="tombé du bus")]
TYPED = """\
# à vérifier
nodeName: gpu-7
agent: syslog-health-monitor
componentClass: GPU
checkName: SysLogsXIDError

isFatal: True
errorCode: 79
recommendedAction: restart_bm
message: tombé du bus
entitiesImpacted: {entityType: PCI, entityValue: 0000:3b:00}
"""
FILES = {
    "list.json": json.dumps(TWO, indent=2, ensure_ascii=False),
    "batch.json": json.dumps({"version": 1, "events": TWO}, ensure_ascii=False),
    "lines.jsonl": "".join(json.dumps(event, ensure_ascii=False) + "\n\n" for event in TWO),
    "documents.yaml": f"---\n{TYPED}---\n{TYPED.replace('gpu-7', 'gpu-8')}---\n",
    "no-suffix": f"events:\n- {json.dumps(TWO[0])}\n- {json.dumps(TWO[1])}\n",
}


def cloud_event(event):
    return {"specversion": "1.0", "type": CLOUD_TYPE, "source": "monitor", "id": "1", "data": {"healthEvent": event}}


def nested(depth):
    return b"[" * depth + b"]" * depth


def refusal(reply):
    return reply.status, reply.json()["error"]


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (file := tmp_path / name).write_bytes(content)
        return parse_batch(documents.items(_documents(str(file))))

    return read


@pytest.fixture
def load(tmp_path):
    def load(text):
        (file := tmp_path / "nodemend.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        return load_settings(file)

    return load


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_file_of_events_reads_the_same_however_it_was_typed_and_saved(read, name, encoding, newline):
    events = read(name, FILES[name].replace("\n", newline).encode(encoding))

    assert events == parse_batch(TWO)
    assert (events[1].node_name, events[1].is_fatal, events[1].message) == ("gpu-8", True, "tombé du bus")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.jsonl", b'{"nodeName": "a"}\n{"nodeName": }\n', "not JSON: .* line 2"),
        ("a.json", '{"message": "é"}'.encode("cp1252"), "not UTF-8 text"),
        ("a.yaml", b"nodeName: a\nnodeName: b", "line 2: 'nodeName' is given twice"),
        ("a.yaml", b"just words", "event 0: expected an object"),
        ("a.yaml", b"&loop [*loop]", "nested more than 32"),
        ("a.json", nested(32), "event 0: expected an object"),
        ("a.json", nested(33), "nested more than 32"),
        pytest.param("a.json", nested(200_000), "nested more than 32", id="very deep"),
        pytest.param("a.json", b"[" + b"[]," * 250_000 + b"0]", "more than 250,000 objects and lists", id="many lists"),
        pytest.param("a.jsonl", b"0\n" * 2_000_000, "at most 5000 events", id="many lines"),
        pytest.param("a.yaml", b" " * ((4 << 20) + 1), "larger than 4 MiB", id="too large"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, name, content, said):
    with pytest.raises(InvalidInputError, match=said):
        read(name, content)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"nodeName": None}, "nodeName"),
        ({"nodeName": "../gpu-7"}, "nodeName"),
        ({"isFatal": "perhaps"}, "isFatal"),
        ({"agent": ["a"]}, "agent: expected text"),
        ({"metadata": {"a": {}}}, "metadata.a: expected text"),
        ({"entitiesImpacted": ["GPU 3"]}, "entitiesImpacted: expected objects"),
        ({"recommendedAction": "RESTART_B"}, "recommendedAction: .* did you mean RESTART_BM"),
        ({"processingStrategy": "STORE"}, "processingStrategy"),
        ({"generatedTimestamp": "yesterday"}, "generatedTimestamp"),
        ({"generatedTimestamp": "2026-01-02T03:04:05"}, "generatedTimestamp: it has no time zone"),
        ({"generatedTimestamp": {"seconds": 1e30}}, "generatedTimestamp: not a time"),
        ({"drainOverrides": True}, "drainOverrides: expected an object"),
        ({"quarantineOverrides": {"skip": "perhaps"}}, "quarantineOverrides: expected an object"),
        ({"specversion": "1.0", "type": "other"}, f"type: a CloudEvent must be a {CLOUD_TYPE}"),
    ],
)
def test_an_invalid_event_is_named_by_index_and_field(fields, said):
    with pytest.raises(InvalidInputError, match=f"^event 1: .*{said}"):
        parse_batch([xid("gpu-7"), xid("gpu-8", **fields)])


@pytest.mark.parametrize(
    ("field", "limit", "of_size"),
    [
        ("checkName", 1024, lambda size: "x" * size),
        ("errorCode", 1024, lambda size: "x" * size),
        ("message", 32_768, lambda size: "x" * size),
        ("metadata", 32_768, lambda size: {"key": "x" * size}),
        ("metadata", 256, lambda size: dict.fromkeys(range(size), "x")),
        ("errorCode", 128, lambda size: list(range(size))),
        ("entitiesImpacted", 128, lambda size: [{"entityValue": number} for number in range(size)]),
    ],
)
def test_a_field_may_reach_its_limit_but_not_pass_it(field, limit, of_size):
    assert parse_batch(xid("gpu-7", **{field: of_size(limit)}))
    with pytest.raises(InvalidInputError, match=f"event 0: {field}.* than {limit} "):
        parse_batch(xid("gpu-7", **{field: of_size(limit + 1)}))


def test_a_batch_and_the_faults_of_one_event_are_limited():
    assert len(parse_batch([{"nodeName": "a"}] * 5000)) == 5000
    with pytest.raises(TooLargeError, match="at most 5000"):
        list(parse_alerts(webhook(*[alert("A")] * 5001), ["node"]))
    with pytest.raises(InvalidInputError, match="more than 128 faults"):
        parse_batch(xid("a", errorCode=list(range(65)), entitiesImpacted=[{"entityValue": 0}, {"entityValue": 1}]))


def test_an_event_may_be_written_as_go_and_protobuf_write_it():
    fields = {"recommendedAction": 24, "processingStrategy": 7, "errorCode": None, "later": {"field": 1}}

    [event] = parse_batch(xid("a", generatedTimestamp={"seconds": 1767225600}, **fields))

    assert (event.recommended_action, event.processing_strategy, event.error_code) == ("RESTART_BM", "STORE_ONLY", [])
    assert event.generated_timestamp == datetime(2026, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("field", ["drainOverrides", "quarantineOverrides"])
@pytest.mark.parametrize(
    ("given", "skips"),
    [
        ({"skip": True}, True),
        ({"skip": "true", "force": True, "later": 1}, True),
        ({"skip": False, "force": True}, False),
        ({"skip": None}, False),
        ({}, False),
        (None, False),
    ],
)
def test_an_override_is_either_skip_or_nothing(field, given, skips):
    event = xid("a", **{field: given})
    expected = {field: {"skip": True}} if skips else {}

    for parsed in (*parse_batch([event, cloud_event(event)]), *parse_batch(parse_batch(event))):
        assert {key: value for key, value in to_builtins(parsed).items() if "Overrides" in key} == expected


@pytest.mark.parametrize("inside", ["[" * 300_000, "{" * 40, '"[' * 40, "\\", '\\"[' * 40], ids=range(5))
def test_brackets_in_a_string_are_not_structure(inside):
    document = [{inside: ""}, "", inside, "[" * 40]

    assert documents.parse_json(json.dumps(document).encode()) == [document]


def test_publish_sends_a_file_or_standard_input(engine, cluster, tmp_path):
    first, second = cluster.node(), cluster.node()
    (file := tmp_path / "événement.yaml").write_text(TYPED.replace("gpu-7", first.name), "utf-8-sig", newline="\r\n")

    from_file = engine.cli("publish", file)
    piped = engine.cli("publish", "-", "-o", "json", stdin=f"{json.dumps(xid(second.name))}\n" * 2)

    assert (from_file.stdout, json.loads(piped.stdout)) == ("accepted 1 event for 1 node\n", {"accepted": 2})
    assert engine.reaches(first, state="succeeded").reason.endswith("79 on PCI 0000:3b:00: tombé du bus")
    engine.reaches(second, action="reboot", state="succeeded")


def test_publish_sends_nothing_of_a_bad_file(engine, cluster, tmp_path):
    node = cluster.node()
    for file, stdin, said in (
        ("-", json.dumps([xid(node.name), {"agent": "x"}]), "standard input: event 1: "),
        ("-", "\n", "standard input: it holds no events"),
        (tmp_path / "missing.json", None, "missing.json: No such file"),
    ):
        done = engine.cli("publish", file, stdin=stdin)
        assert (done.returncode, said in done.stderr) == (2, True), done.stderr

    engine.await_intake()
    assert faults.history(engine.redis, node.name) == []


def test_http_takes_plain_events_and_cloud_events(engine, cluster):
    binary = {"ce-specversion": "1.0", "ce-type": CLOUD_TYPE, "ce-source": "monitor", "ce-id": "1"}
    forms = [
        (lambda event: event, {"Content-Type": "application/json"}),
        (lambda event: {"events": [event]}, {"Content-Type": "application/x-www-form-urlencoded"}),  # curl's default
        (cloud_event, {"Content-Type": "application/cloudevents+json"}),
        (lambda event: [cloud_event(event)], {"Content-Type": "application/cloudevents-batch+json"}),
        (lambda event: {"healthEvent": event}, {"Content-Type": "application/json", **binary}),
    ]
    nodes = [cluster.node() for _ in forms]

    for node, (wrapped, headers) in zip(nodes, forms, strict=True):
        reply = post(engine.port, EVENTS, wrapped(xid(node.name)), BEARER | headers)
        assert (reply.status, reply.json()) == (202, {"accepted": 1})

    for node in nodes:
        engine.reaches(node, action="reboot", state="succeeded")


def test_an_alert_acts_only_through_a_rule_and_one_without_a_node_is_counted(engine, cluster):
    ruled, unruled = cluster.node(), cluster.node()
    before = engine.metrics().get(("nodemend_alerts_without_node_total",), 0)
    alerts = [alert("GpuLost", node=ruled.name), alert("Other", node=unruled.name), alert("GpuLost", job="dcgm")]

    reply = post(engine.port, ALERTS, webhook(*alerts))

    assert (reply.status, reply.json()) == (202, {"accepted": 2, "skipped": 1})
    assert engine.reaches(ruled, state="succeeded").requested_by == "rule lost"
    assert engine.metrics()["nodemend_alerts_without_node_total",] == before + 1

    post(engine.port, ALERTS, webhook(*alerts))  # Alertmanager repeats what still fires
    engine.await_intake()
    assert (ruled.marks, len(ruled.signals()), engine.client.status(unruled.name)) == ([], 1, None)


def test_a_resolved_alert_clears_its_fault_but_does_not_cancel_the_run(engine, cluster):
    node = cluster.node()
    node.guarded_pod()
    post(engine.port, ALERTS, webhook(alert("GpuLost", node=node.name)))
    run = engine.reaches(node, code="DrainBlocked")

    post(engine.port, ALERTS, webhook(alert("GpuLost", "resolved", node=node.name)))
    engine.await_intake()

    assert (engine.client.faults(node.name), run.refresh().state) == ([], "running")
    cluster.open_budget()
    assert (run.wait(45).state, len(node.signals())) == ("succeeded", 1)


def test_without_the_token_or_from_a_web_page_nothing_is_taken_and_no_token_is_logged(engine, cluster):
    node, before = cluster.node(), engine.metrics().get(("nodemend_intake_refused_total", "401"), 0)
    for path, content in ((EVENTS, xid(node.name)), (ALERTS, webhook(alert("GpuLost", node=node.name)))):
        for given in ("", "Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é"):
            reply = post(engine.port, path, content, {"Authorization": given} if given else {})
            assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert post(engine.port, path, content, BEARER | {"Origin": "null"}).status == 403

    engine.await_intake()
    assert faults.history(engine.redis, node.name) == []
    assert engine.metrics()["nodemend_intake_refused_total", "401"] == before + 12
    assert TOKEN[:-1] not in engine.log.read_text() + engine.cli("config", "check", engine.config).stdout


def test_http_refuses_a_bad_request_whole_and_says_why(engine, cluster):
    node = cluster.node()
    good, limit = xid(node.name), 4 << 20
    for path, content, status, said in (
        (EVENTS, [good, xid(node.name, isFatal="perhaps")], 400, "event 1: Expected `bool`, got `str` - at `isFatal`"),
        (EVENTS, b"", 400, "the body is empty"),
        (EVENTS, json.dumps(good)[:-1], 400, "not JSON"),
        (EVENTS, nested(33), 400, "nested more than 32"),
        (EVENTS, [{"nodeName": node.name}] * 5001, 413, "at most 5000 events"),
        (EVENTS, json.dumps(good).ljust(limit + 1), 413, "larger than 4 MiB"),
        (EVENTS, iter([json.dumps(good).encode(), b" " * limit]), 413, "larger than 4 MiB"),
        (ALERTS, good, 400, "not an Alertmanager webhook"),
        (ALERTS, {"alerts": {}}, 400, "not an Alertmanager webhook"),
    ):
        reply = post(engine.port, path, content)
        assert (reply.status, said in reply.data.decode()) == (status, True), reply.data

    assert post(engine.port, EVENTS, "[]".ljust(limit)).json() == {"accepted": 0}
    engine.await_intake()
    assert faults.history(engine.redis, node.name) == []


def test_a_node_with_all_its_faults_open_gets_429_for_another(engine, cluster):
    node = cluster.node()
    engine.publish(node, errorCode=list(range(128)), recommendedAction="CONTACT_SUPPORT")

    reply = post(engine.port, EVENTS, xid(node.name, errorCode="new"))

    assert (reply.status, "128 open faults" in reply.json()["error"], reply.headers["Retry-After"]) == (429, True, "5")
    assert post(engine.port, EVENTS, xid(node.name, isHealthy=True, errorCode=[])).status == 202
    until(lambda: not node.marks)


def test_a_bad_alert_costs_only_itself_and_what_is_lost_is_reported(engine, cluster):
    node, before = cluster.node(), engine.metrics()
    alerts = [alert("x" * 1025, node="a"), alert("Nameless", job="dcgm"), alert("GpuLost", node=node.name)]

    reply = post(engine.port, ALERTS, webhook(*alerts) | {"truncatedAlerts": 7})

    assert (reply.status, reply.json()) == (202, {"accepted": 1, "skipped": 2})
    engine.reaches(node, state="succeeded")
    after, notes = engine.metrics(), set_aside.recent(engine.redis)
    assert after["nodemend_alerts_truncated_total",] == before["nodemend_alerts_truncated_total",] + 7
    assert after["nodemend_intake_refused_total", "400"] == before["nodemend_intake_refused_total", "400"] + 1
    assert "none of the labels in alertmanager.node_labels" in notes["alert Nameless"]
    assert "truncatedAlerts" in notes["alerts past max_alerts"]
    assert "checkName: longer than 1024" in notes[f"alert {'x' * 80} for a"]
    assert all(said in engine.log.read_text() for said in ("alert Nameless", "truncatedAlerts"))


def test_a_publishers_text_stays_text(engine, cluster):
    node, text = cluster.node(), "\x1b[2J[bold]x[/red]<b>y</b>\nforged\u202e\ud800"
    shown = r"\x1b[2J[bold]x[/red]<b>y</b>\nforged\u202e\ud800"

    assert post(engine.port, EVENTS, json.dumps(xid(node.name, message=text, agent=text))).status == 202

    engine.reaches(node, state="succeeded")
    node.event("RemediationSucceeded")
    notes = "\n".join(event["note"] for event in node.events())
    for output in (engine.cli("status", node.name).stdout, notes, engine.log.read_text()):
        assert shown in "".join(output.split())
        assert not {"\x1b", "\u202e"} & set(output)
        assert "\nforged" not in output


def test_a_standby_takes_events_and_with_redis_away_nobody_does(engine, cluster):
    node, port, leader = cluster.node(), free_port(), engine.client.engine().controller
    standby = engine.spawn("controller", "--set", f"http.port={port}")
    standby.wait_until(lambda: post(port, EVENTS, []).status == 202)

    assert post(port, EVENTS, xid(node.name)).status == 202

    engine.reaches(node, state="succeeded")
    assert engine.client.engine().controller == leader

    engine.worker.kill()
    engine.sandbox.redis.kill()
    try:
        for path, content in ((EVENTS, xid(node.name)), (ALERTS, webhook(alert("GpuLost", node=node.name)))):
            reply = post(engine.port, path, content)
            assert refusal(reply) == (503, "the events could not be stored; try again")
            assert reply.headers["Retry-After"] == "1"
        done = engine.cli("publish", "-", stdin=json.dumps(xid(node.name)))
        assert (done.returncode, done.stdout) == (1, "")
    finally:
        engine.lose_redis()
    until(lambda: post(port, EVENTS, xid(node.name, isFatal=False)).status == 202)
    engine.stop()


@pytest.mark.parametrize(
    ("command", "assignment", "said"),
    [
        ("controller", "http.host=0.0.0.0", "http.host is off loopback"),
        ("controller", "grpc.address=0.0.0.0:{port}", "grpc.address is off loopback"),
        ("flower", "flower.host=0.0.0.0", "set flower.basic_auth"),
        ("up", "flower.host=0.0.0.0", "set flower.basic_auth"),
    ],
)
def test_nothing_listens_off_loopback_without_a_secret(stopped, command, assignment, said):
    with socket.create_server(("127.0.0.1", 0)) as taken:  # an attempt to bind would fail, with another message
        port = taken.getsockname()[1]
        assignments = [f"http.port={port}", f"flower.port={port}", assignment.format(port=port)]
        done = stopped.cli(command, *(f"--set={one}" for one in assignments))

    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("host", ["", "::", "0.0.0.0", "nodemend.example"])
def test_only_a_real_token_opens_a_host_that_is_not_loopback(host):
    require_token(Http(host="::1"), Grpc(address="localhost:1"))
    require_token(Http(host=host, token=f"{TOKEN}\n"), Grpc())
    with pytest.raises(InvalidInputError, match="off loopback"):
        require_token(Http(host=host, token=" \n"), Grpc())


def test_rules_and_gates_read_as_people_type_them(load):
    settings = load("""
ignore_labels: a=b, c=d
rules:
  - name: down  # en dépannage
    condition: {type: Ready, status: [False, unknown], for: 1h30m}
    action: terminate

  - name: xid
    event: {errorCode: 79, isFatal: True, recommendedAction: restart_bm, checkName: "A, B*", metadata: {gpu: 0}}
    action: reboot
    wait_for_recovery: yes
    policy: {drain: {timeout: 90s}}
gates:
  name: driver
  conditions: {type: DriverReady, status: True}
  taint: {key: example.com/driver, value: true}
""")

    (down, rule), [gate] = settings.rules, settings.gates
    assert settings.ignore_labels == ["a=b", "c=d"]
    assert (down.condition.status, down.condition.lasting) == (["False", "Unknown"], 5400)
    assert (rule.event.error_code, rule.event.is_fatal, rule.event.check_name) == (["79"], True, ["A", "B*"])
    assert (rule.event.recommended_action, rule.event.metadata) == (["RESTART_BM"], {"gpu": ["0"]})
    assert (rule.wait_for_recovery, rule.policy.drain.timeout) == (True, 90)
    assert (gate.conditions[0].status, gate.taint.value, gate.taint.effect) == (["True"], "true", "NoSchedule")


RULE, GATE = "name: a, action: reboot", "name: a, conditions: {type: A}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("rules: [{RULE}]", r"rules\[0\]: a rule needs either `event` or `condition`"),
        ("rules: [{RULE, event: {agent: a}, condition: {type: A}}]", "either `event` or `condition`"),
        ("rules: [{RULE, event: {}}]", "would match every event"),
        ("rules: [{RULE, event: {errorCode: }}]", "would match every event"),
        ("rules: [{RULE, event: {check_name: a}}]", "did you mean checkName"),
        ("rules: [{RULE, event: {recommendedAction: RESTART}}]", "did you mean RESTART_"),
        ("rules: [{RULE, condition: {type: A, status: Ture}}]", r"rules\[0\].condition.status\[0\]: should be"),
        ("rules: [{RULE, condition: {type: A, for: 5}}]", "condition.for: 5 is not a duration"),
        ("rules: [{RULE, condition: {type: A}, nodes: {pool: a}}]", "write a selector as kubectl takes it"),
        ("rules: [{RULE, condition: {type: A}, policy: {drain: {settle: 1h}}}]", "in a, drain.settle is longer"),
        ("rules: [{RULE, condition: {type: A}}, {RULE, condition: {type: B}}]", "the name a is used 2 times"),
        ("rules: [{name: a, action: restart, condition: {type: A}}]", r"rules\[0\].action: should be"),
        ("gates: [{GATE}]", r"gates\[0\].taint"),
        ("gates: [{name: a, conditions: [], taint: {key: a}}]", r"gates\[0\].conditions"),
        ("gates: [{GATE, taint: {key: node.kubernetes.io/not-ready}}]", "choose another key"),
        ("gates: [{GATE, taint: {key: a, effect: Never}}]", "taint.effect: should be"),
        ("gates: [{GATE, taint: {key: a}}, {name: b, conditions: {type: B}, taint: {key: a}}]", "a:NoSchedule is used"),
        ("http: {tls_cert: a.pem}", "both tls_cert and tls_key"),
        ("http: {token: clé}", "printable ASCII"),
        ("grpc: {address: /run/a.sock}", "write host:port or unix:///path"),
        ("flower: {basic_auth: secret}", "user:password"),
    ],
)
def test_a_mistake_in_the_settings_is_named(load, text, said):
    with pytest.raises(InvalidInputError, match=said):
        load(text.replace("RULE", RULE).replace("GATE", GATE))
