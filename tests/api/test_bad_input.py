"""Malformed, oversized and excessive requests."""

import csv
import io
import json
import os
import select
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pytest

from nodemend import Client, InvalidInputError, _csv
from nodemend._decisions.rights import POOL_VERBS
from nodemend.workers.api.subscribers import STREAMS_A_USER
from tests.harness.api import Caller
from tests.harness.waiting import until

RUN = {"node": "gpu-7", "action": "reboot"}
MALFORMED = [
    ("/runs", {"action": "reboot"}, 422, "node: Field required"),
    ("/runs", RUN | {"node": "GPU 7"}, 422, "node: 'GPU 7' is not a node name"),
    ("/runs", RUN | {"node": "../pods"}, 422, "node: "),
    ("/runs", RUN | {"action": "rebot"}, 422, "did you mean reboot"),
    ("/runs", RUN | {"force": "no"}, 422, "force: "),
    ("/runs", RUN | {"by": "someone else"}, 422, "by: "),
    ("/runs", RUN | {"reason": "x" * 600}, 422, "reason: "),
    ("/runs", RUN | {"policy": {"drain": 5}}, 422, "policy.drain"),
    ("/runs", RUN | {"params": {"a": "\ud800"}}, 422, "policy"),
    ("/runs", RUN | {"params": {"a": 10**40, "b": float("nan")}}, 422, "params"),
    ("/runs", RUN | {"\ud800": 1}, 422, ""),
    ("/runs", [RUN], 422, "body: "),
    ("/runs", b"", 422, "body: "),
    ("/runs", b'{"node": ', 400, "body: not JSON"),
    ("/runs", b"{} {}", 400, "body: "),
    ("/runs", b"\xff\xff\xff", 400, "body: not UTF-8"),
    ("/runs", b"[" * 5000 + b"]" * 5000, 400, "nested"),
    ("/runs", b"[" + b"[]," * 300_000 + b"[]]", 413, "objects and lists"),
    ("/batches", {"nodes": [], "action": "reboot"}, 422, "nodes: "),
    ("/batches", {"nodes": ["a"] * 10_001, "action": "reboot"}, 422, "nodes: "),
    ("/batches", {"nodes": ["a"], "action": "reboot", "canary": 2}, 422, "canary: "),
    ("/batches", {"nodes": ["a"], "action": "reboot", "when_idle": 1e300}, 422, "when_idle: "),
    ("/commands", {"nodes": ["a"], "command": "pause"}, 422, "command: "),
    ("/nodes/a/commands/extend", {}, 422, "duration: "),
    ("/nodes/a/commands/release", {"confirm_off": True}, 422, "confirm_off: `release` does not take it"),
    ("/health-events", {"nodeName": "a", "isFatal": "very"}, 422, "isFatal"),
    ("/runs?limit=1001", None, 422, "limit: "),
    ("/runs?limt=5", None, 422, "limt: "),
    ("/runs?cursor=%00", None, 422, "cursor: "),
    ("/history?cursor=WzEsMl0=", None, 422, "cursor: "),
    ("/history?since=yesterday", None, 422, "since: "),
    ("/history?outcome=broken", None, 422, "outcome: "),
    ("/history?pool=a%27%20OR%201", None, 422, "pool: "),
    ("/report?since=1h&until=2h", None, 422, "since: "),
    ("/nodes?selector=a%3Db%3Dc", None, 422, "selector: "),
    ("/nodes/A", None, 422, "node: "),
    ("/runs/%00", None, 404, "id: "),
    ("/nothing", None, 404, "openapi.json"),
]


def test_a_malformed_request_gets_a_4xx_that_names_the_field_and_queues_nothing(api, engine):
    for path, body, status, said in MALFORMED:
        response = api.admin.request("GET" if body is None else "POST", path, body)
        assert (response.status, said in response.json()["error"]) == (status, True), (path, response.data)

    too_long = api.admin.request("POST", "/runs", b"{}", {"Content-Length": str(5 << 20), "Connection": "close"})
    assert (too_long.status, engine.client.runs(), engine.client.history("gpu-7", outcomes=["succeeded"])) == (
        413,
        [],
        [],
    )
    assert "invalid" in {entry.answer for entry in api.admin.client.audit()}


def test_a_body_as_people_send_it_means_the_same(api, ours):
    body = json.dumps({"node": ours.name, "action": " Cordon"})
    form = {"Content-Type": "application/x-www-form-urlencoded", "Idempotency-Key": ours.name}

    answers = [api.admin.request("POST", "/runs", body.encode(code), form) for code in ("utf-8", "utf-8-sig", "utf-16")]

    assert len({(answer.status, answer.json()["id"]) for answer in answers}) == 1
    assert answers[0].json().keys() == api.admin.client.status(ours.name).to_dict().keys()


def test_a_key_makes_a_retry_safe_is_refused_with_another_body_and_is_its_callers_own(api, engine, cluster, ours):
    asked, other = {"node": ours.name, "action": "reboot", "reason": "one"}, api.account(cluster, "get cordon")
    with ThreadPoolExecutor(4) as pool:
        [run_id] = set(pool.map(lambda _: api.admin.post("/runs", ours.name, **asked).json()["id"], range(4)))
    engine.reaches(ours, state="succeeded")

    for change in ({"reason": "two"}, {"action": "drain"}, {"node": "gpu-7"}):
        refused = api.admin.post("/runs", ours.name, **asked | change)
        assert (refused.status, refused.json()["error"].startswith("Idempotency-Key")) == (422, True)
    assert api.admin.post("/pause", ours.name).status == 422
    assert (api.admin.post("/runs", ours.name, **asked).json()["state"], len(ours.signals())) == ("succeeded", 1)
    assert other.post("/runs", ours.name, node=ours.name, action="cordon").json()["id"] != run_id
    assert [one.answer for one in api.admin.client.audit(ours.name, user="admin")] == ["invalid"] * 2 + ["accepted"]


def test_a_command_with_a_key_is_applied_once(api, engine, ours):
    ours.guarded_pod()
    engine.submit(ours)
    before = engine.reaches(ours, code="DrainBlocked").deadline

    for _ in range(2):
        assert api.admin.post(f"/nodes/{ours.name}/commands/extend", ours.name, duration="1h").status == 200

    engine.await_intake()
    assert round((engine.client.status(ours.name).deadline - before).total_seconds()) == 3600


def test_a_resume_that_is_sent_again_does_not_lift_a_later_pause(api, engine, ours):
    assert api.admin.post("/resume", ours.name).json() == {"paused": False}
    engine.client.pause(reason="an incident")
    try:
        until(lambda: engine.client.fleet().paused)

        assert api.admin.post("/resume", ours.name).json() == {"paused": True}

        engine.submit(ours)
        engine.reaches(ours, code="Paused")
    finally:
        engine.client.resume()
    assert [(one.action, one.answer) for one in api.admin.client.audit(user="admin", limit=1)] == [("resume", "done")]


def test_the_audit_has_each_try_under_its_own_action_and_a_declined_command_once(engine, apis, proxy, cluster, ours):
    api = apis().start(env=proxy.env)
    team = api.account(cluster, "cordon drain steer")
    assert team.post(f"/nodes/{ours.name}/commands/cancel").status == 409
    proxy.refuse = lambda request: 500 if "subjectaccessreviews" in request.path else None
    other = api.account(cluster, "cordon drain")
    assert other.post("/runs", "one key", node=ours.name, action="cordon").status == 503
    proxy.refuse = lambda request: None

    assert other.post("/runs", "one key", node=ours.name, action="drain").status == 202

    told = [(one.action, one.answer) for one in api.admin.client.audit(ours.name)]
    assert told == [("drain", "accepted"), ("cordon", "unavailable"), ("cancel", "refused")]


def test_a_caller_whose_large_bodies_stall_holds_up_nobody_else(api, cluster, ours):
    idle, padding = api.account(cluster), b" " * (128 << 10)
    head = f"POST /api/v1/runs HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer {idle.token}\r\nContent-Length: 999999"
    assert idle.request("GET", "/engine").status == 403
    with ExitStack() as stalled:
        for _ in range(20):
            connection = stalled.enter_context(socket.create_connection(("127.0.0.1", api.port)))
            connection.sendall(f"{head}\r\n\r\n".encode() + padding)
        body = padding + json.dumps({"node": ours.name, "action": "cordon"}).encode()

        assert [api.admin.request("POST", "/runs", body).status for _ in range(3)] == [202] * 3
        assert not select.select([connection], [], [], 0)[0], "they went on only once the stalled ones had timed out"


@pytest.mark.parametrize(
    ("text", "cell"),
    [("a;-- b", "a;-- b"), (" =1", "' =1"), ("＝1", "'＝1"), ("fan;=1+1;", "fan;'=1+1;"), ("a\n@B(", "a\n'@B(")],  # noqa: RUF001
)
def test_no_spreadsheet_finds_a_formula_wherever_it_splits_a_line(text, cell):
    written = b"".join(_csv.encode(["a"], [[{"a": text}]])).decode("utf-8-sig")

    assert list(csv.reader(io.StringIO(written, newline=""))) == [["a"], [cell]]


def test_a_callers_rate_and_streams_are_limited_and_others_go_on(engine, apis, cluster):
    api = apis().start("api.requests_per_second=7")
    greedy, quiet = api.account(cluster, "get"), api.account(cluster, "get")
    streams = [greedy.stream() for _ in range(STREAMS_A_USER)]

    assert greedy.request("GET", "/changes").status == 429
    limited = until(lambda: (answer := greedy.request("GET", "/engine")).status == 429 and answer)
    assert (1 <= int(limited.headers["Retry-After"]) <= 10, next(streams[0])[0]) == (True, "reset")
    stranger, began = Caller(api, "bad"), datetime.now(UTC)
    until(lambda: [stranger.request("GET", "/engine") for _ in range(50)][-1].status == 429)
    assert greedy.client.engine().controller  # it waits as it is told to
    assert len(quiet.client.audit(answers=["unauthenticated"], since=began, limit=100)) == 21


def test_users_text_stays_text_in_sql_logs_terminals_and_spreadsheets(either_api, engine, ours):
    api, reason = either_api, '=HYPERLINK("x"),\'; DROP TABLE runs;-- é\x00\x1b[2J\n[red]forged'
    api.admin.client.submit(ours.name, "reboot", reason=reason).wait(45)
    engine.publish(ours, checkName="@SUM(A1)", errorCode=[])
    until(lambda: len(api.admin.client.history(ours.name, outcomes=["succeeded"])) == 2)
    kept = reason.replace("\x00\x1b[2J\n", r"\x00\x1b[2J\n")

    def rows(path):
        data = api.admin.request("GET", path).data
        assert data.startswith(b"\xef\xbb\xbf")
        return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))

    assert api.admin.client.audit(ours.name)[0].reason == kept
    assert rows(f"/audit?format=csv&node={ours.name}")[0]["reason"] == f"'{kept}"
    assert rows(f"/history?format=csv&node={ours.name}")[1]["reason"] == f"'{kept}"
    assert "'@SUM(A1)" in [row["cause"] for row in rows("/report?format=csv&table=causes")]
    assert api.admin.client.audit(user="x' OR '1'='1\x00") == []
    shown = api.admin.cli("audit", ours.name).stdout
    assert ("[red]forged" in shown, "\x1b" in shown + api.log.read_text() + engine.log.read_text()) == (True, False)


def test_pages_hold_each_item_once(api, engine, cluster):
    names = sorted(cluster.node({"paged": ""}).name for _ in range(5))
    api.admin.client.submit_batch(names, "cordon").wait(45)

    for path in ("runs?", "nodes?selector=paged&", "history?since=1m&outcome=held&", "audit?user=admin&"):
        found, cursor = [], ""
        while cursor is not None:
            page = api.admin.get(f"/{path}limit=2{cursor}")
            found += [item["node"] for item in page["items"] if item["node"] in names]
            cursor = page["next"] and f"&cursor={page['next']}"
        assert sorted(found) == names, path


@pytest.mark.parametrize("keywords", [{"token": "Bearer abc"}, {"server": "host:8480"}, {"server": "http://u:p@host"}])
def test_a_client_refuses_what_cannot_be_a_server_or_a_token(keywords):
    with pytest.raises(InvalidInputError, match=f"^{next(iter(keywords))}: "):
        Client(**{"server": "http://127.0.0.1:1", "token": "abc"} | keywords)


@pytest.mark.hypothesis
def test_schemathesis_finds_no_500_and_no_answer_that_the_document_lacks(either_api, engine, cluster, tmp_path):
    api = either_api
    cluster.node(name="gpu-7", platform_acts_in=None)
    engine.tampered = True
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{api.url}/openapi.json", f"--checks={checks}"]
    caller = (
        api.admin if api.database.startswith("postgresql") else api.account(cluster, " ".join(POOL_VERBS), "default")
    )
    command += [f"--header=Authorization: Bearer {caller.token}", "--exclude-path=/api/v1/changes", "--seed=1"]
    command += [f"--max-examples={os.environ.get('EXAMPLES', 20)}", "--phases=examples,coverage,fuzzing", "--no-color"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=engine.env)

    print(done.stdout)
    assert (done.returncode, "Tested: 28" in done.stdout) == (0, True)
