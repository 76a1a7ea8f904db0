"""Who may do and see what, by the real API server's TokenReview, SubjectAccessReview and RBAC."""

import json
import re
import time
from itertools import islice

import pytest
from fastapi.routing import iter_route_contexts

from nodemend import ForbiddenError
from nodemend._kube.api import Api, ApiError
from nodemend.workers.api import app
from tests.harness.api import Caller
from tests.harness.engine import xid
from tests.harness.waiting import until

ALL = ["get", "cordon", "drain", "reboot", "terminate", "fence", "steer", "override", "pause", "publish"]
# Every route, with the verb that opens it and a body.
ROUTES = {
    "POST /runs": ("cordon", {"node": "{node}", "action": "cordon"}),
    "POST /batches": ("cordon", {"nodes": ["{node}"], "action": "cordon"}),
    "POST /previews": ("get", {"nodes": ["{node}"], "action": "reboot"}),
    "POST /nodes/{node}/commands/{command}": ("steer", {}),
    "POST /commands": ("steer", {"nodes": ["{node}"], "command": "cancel"}),
    "POST /pause": ("pause", {}),
    "POST /resume": ("pause", {}),
    "POST /health-events": ("publish", {"nodeName": "{node}", "isHealthy": True}),
    "POST /runs/lookup": ("get", {"ids": []}),
    **{
        f"GET /{path}": ("get", None)
        for path in (
            *("runs", "runs/{id}", "rolls", "nodes", "nodes/{node}", "nodes/{node}/events", "fleet", "engine"),
            *("history", "audit", "report", "gaps", "changes"),
            *("about", "labels", "runs/{id}/stages", "nodes/{node}/actions"),
        )
    },
}
ABOUT_THE_CALLER = ("GET /me", "POST /sign-in", "POST /sign-out")  # they need a token, and no verb


def error(response, status=403):
    assert response.status == status, response.data
    return response.json()["error"]


def test_every_route_needs_a_token_and_its_own_verb(api, cluster, ours):
    served = {
        f"{method} {route.path}"
        for route in iter_route_contexts(app.create(lambda: None).routes)
        for method in route.methods
    }
    public = {"GET /healthz", "GET /openapi.json", "GET /api/v1/openapi.json"}
    assert served - public == {route.replace(" ", " /api/v1") for route in (*ROUTES, *ABOUT_THE_CALLER)}
    verbs = {verb for verb, _ in ROUTES.values()}
    with_it = {verb: api.account(cluster, verb) for verb in verbs}
    without = {verb: api.account(cluster, " ".join(one for one in ALL if one != verb)) for verb in verbs}
    strangers = [Caller(api, "no-such-token"), Caller(api, "x")]
    strangers[1].token = None
    run = api.admin.client.submit(ours.name, "cordon").wait(45)

    for route in ABOUT_THE_CALLER:
        assert [one.request(*route.split()).status for one in strangers] == [401, 401], route
    for route, (verb, body) in ROUTES.items():
        method, path = route.format(node=ours.name, command="cancel", id=run.id).split()
        path += "?seconds=0" * (path == "/changes")
        sent = None if body is None else json.dumps(body).replace("{node}", ours.name).encode()
        assert [one.request(method, path, sent).status for one in strangers] == [401, 401], route
        assert f"`{verb}`" in error(without[verb].request(method, path, sent)), route
        assert with_it[verb].request(method, path, sent).status in (200, 202, 409), route


def test_a_route_with_no_rule_is_refused_even_to_an_admin(engine, apis, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from nodemend.workers.api.routes.status import router\nrouter.get('/forgotten')(lambda: 'secret')\n"
    )
    api = apis()
    flags = ["--set", f"api.port={api.port}", "--set", f"history.url={api.database}"]
    api.child = engine.spawn("api", *flags, env={"PYTHONPATH": str(tmp_path)})
    api.child.wait_until(lambda: api.admin.get("/engine"))

    assert "no rule" in error(api.admin.request("GET", "/forgotten"))


def test_a_team_reboots_its_own_pool_under_its_real_name_and_is_refused_elsewhere(api, cluster, ours, theirs):
    team = api.account(cluster, "get reboot", "a", audiences=["nodemend"])

    done, refused = team.cli("reboot", ours.name, "--wait", "--reason", "BIOS"), team.cli("reboot", theirs.name)

    assert (done.returncode, done.stderr, refused.returncode) == (0, "", 1)
    assert f"lacks the verb `reboot` on the pool b (for {theirs.name})" in refused.stderr
    assert (team.client.status(ours.name).requested_by, theirs.marks) == (team.name, [])
    told = [
        (one.node, one.pool, one.answer, one.verified, one.reason) for one in api.admin.client.audit(user=team.name)
    ]
    assert told == [(theirs.name, "b", "forbidden", True, ""), (ours.name, "a", "accepted", True, "BIOS")]
    plane = cluster.sandbox.control_plane
    with pytest.raises(ApiError, match="401"):
        Api.connect(kubeconfig=plane.write_kubeconfig("team", team.token)).request("GET", "/version")


def test_a_batch_is_allowed_whole_or_not_at_all(api, engine, cluster, ours, theirs):
    team = api.account(cluster, "get reboot steer", "a")

    with pytest.raises(ForbiddenError, match="`reboot` on the pool b"):
        team.client.submit_batch([ours.name, theirs.name], "reboot")
    held = api.admin.client.submit_batch([ours.name, theirs.name], "cordon").wait(45)
    with pytest.raises(ForbiddenError, match="`steer` on the pool b"):
        team.client.steer("release", [ours.name, theirs.name])

    assert (held.refresh().counts, engine.client.history(ours.name)) == ({"held": 2}, [held.runs[0]])
    assert (team.client.roll(held.id), api.admin.client.roll(held.id).pools) == (None, ("a", "b"))
    assert [run.node for run in team.client.batch(held.id).runs] == [ours.name]


@pytest.mark.settings(budget={"max_concurrent": 1}, lemons={"faults": 1})
def test_nothing_that_a_team_reads_names_another_pools_node(api, engine, cluster, ours, theirs):
    team = api.account(cluster, "get reboot", "a")
    events = team.stream()
    assert next(events) == ("reset", {})
    engine.publish(theirs, recommendedAction="CONTACT_SUPPORT")
    other = engine.reaches(theirs, state="held")
    api.admin.client.submit(theirs.name, "cordon")
    until(lambda: api.admin.client.fleet().lemons)
    run = team.client.submit(ours.name, "reboot")
    assert theirs.name in engine.reaches(ours, code="BudgetFull").message
    rolled = api.admin.client.submit_batch([cluster.node({"pool": "b"}).name], "reboot", canary=1)
    assert (until(lambda: api.admin.get("/rolls")["items"])[0]["batch"], team.get("/rolls")["items"]) == (rolled.id, [])

    paths = ("runs", "runs?full=true", f"runs/{run.id}", "nodes", f"nodes/{ours.name}", "fleet", "history", "audit")
    for path in (*paths, "report", "history?format=csv", "report?format=csv&table=machines"):
        assert theirs.name in api.admin.request("GET", f"/{path}").data.decode(), path
        assert theirs.name not in team.request("GET", f"/{path}").data.decode(), path
    assert "at a time, now another pool's node (held)" in team.client.status(ours.name).message
    assert (team.client.fleet().places, "1 of 1 place in use" in team.cli("status").stdout) == ({}, True)
    assert theirs.name not in str(team.client.preview([ours.name], "reboot"))
    assert (team.client.select("pool"), [one.pool for one in team.client.report().pools]) == ([ours.name], ["a"])
    for path in (f"nodes/{theirs.name}", f"nodes/{theirs.name}/events", f"runs/{other.id}", "report?pool=b"):
        assert "`get` on the pool b" in error(team.request("GET", f"/{path}"))
    assert team.get(f"/nodes?node={theirs.name}")["items"] == []
    assert ({one["values"] for one in team.get("/labels")["items"]}, team.get("/about")["pools"]) == ({1}, ["a"])
    for path in (f"nodes/{theirs.name}/actions", f"runs/{other.id}/stages"):
        assert "`get` on the pool b" in error(team.request("GET", f"/{path}"))
    assert "pool b" in error(team.post("/previews", nodes=[ours.name, theirs.name], action="reboot"))
    refused = api.admin.client.audit(theirs.name, answers=["forbidden"], pools=["b"])
    assert f"GET /api/v1/nodes/{theirs.name}" in [entry.action for entry in refused]
    seen = []
    until(lambda: seen.append(next(events)) or (seen[-1][0] == "run" and seen[-1][1]["code"] == "BudgetFull"))
    assert theirs.name not in str(seen)


@pytest.mark.settings(budget={"max_concurrent": 2})
def test_the_name_of_another_pools_deleted_node_is_left_out_too(api, engine, cluster, ours, theirs):
    team, waiting = api.account(cluster, "get reboot", "a"), cluster.node({"pool": "a"})
    for node in (ours, theirs):
        assert engine.submit(node, "terminate").wait(45).state == "succeeded"
    run = team.client.submit(waiting.name, "reboot")
    assert theirs.name in engine.reaches(waiting, code="BudgetFull").message

    shown = team.request("GET", f"/runs/{run.id}?full=true").data.decode()

    assert (theirs.name in shown, ours.name in shown, "node (terminated, not yet" in shown) == (False, True, True)


@pytest.mark.parametrize("steps", ["admin:cordon team:drain", "team:drain admin:drain", "team:drain admin:cordon"])
def test_someone_elses_hold_needs_steer_whatever_has_joined_it(api, engine, cluster, ours, steps):
    callers = {"admin": api.admin, "team": api.account(cluster, "get drain reboot", "a")}
    for who, action in (step.split(":") for step in steps.split()):
        assert callers[who].client.submit(ours.name, action).wait(45).state == "held"

    assert "someone else's" in error(callers["team"].post("/runs", node=ours.name, action="reboot"))


def test_someone_elses_drain_stands_when_a_change_of_pool_ends_the_reboot_over_it(api, engine, cluster, ours):
    team = api.account(cluster, "get reboot steer", "a")
    api.admin.client.submit(ours.name, "drain").wait(45)
    engine.client.pause()
    try:
        team.client.submit(ours.name, "reboot")
        engine.reaches(ours, code="Paused")
        ours.label({"pool": "b"})
        engine.reaches(ours, action="drain")
    finally:
        engine.client.resume()

    assert (engine.reaches(ours, state="held").requested_by, ours.cordoned, ours.signals()) == ("admin", True, [])


def test_a_join_a_retry_and_a_policy_need_the_verbs_of_what_they_would_do(api, engine, cluster, ours):
    team = api.account(cluster, "get cordon reboot steer override", "a")
    ours.behave(platform_acts_in=None)
    steps = {"remediate": {"steps": [{"provider": "label"}, {"provider": "label", "method": "Terminate"}]}}

    assert "`terminate` on the pool a" in error(team.post("/runs", node=ours.name, action="reboot", policy=steps))
    engine.submit(ours, "terminate", remediate={"timeout": "1s"})
    engine.reaches(ours, state="failed")

    assert "would join a terminate" in error(team.post("/runs", node=ours.name, action="cordon"))
    assert "`terminate`" in error(team.post(f"/nodes/{ours.name}/commands/retry"))
    assert team.client.release(ours.name).code == "Released"
    assert len(ours.signals()) == 1


@pytest.mark.parametrize("change", ["pool", "run"])
def test_the_controller_checks_again_what_has_changed_while_a_request_waited(api, engine, cluster, ours, change):
    team = api.account(cluster, "get drain", "a")
    engine.stop()
    if change == "run":
        ours.behave(platform_acts_in=None)
        engine.submit(ours, "reboot")
    run = team.client.submit(ours.name, "drain")
    if change == "pool":
        ours.label({"pool": "b"})

    engine.restart()

    assert until(lambda: engine.client.refresh([run])[0].ended and engine.client.refresh([run])[0]).code == "Forbidden"
    assert (ours.cordoned, api.admin.client.audit(user=team.name)[0].answer) == (change == "run", "skipped")


@pytest.mark.parametrize("options", [None, {"max_concurrent": 1}], ids=["alone", "in a batch"])
def test_a_queued_run_ends_when_its_node_leaves_the_pool_that_allowed_it(api, engine, cluster, ours, options):
    team, other, kept = api.account(cluster, "get reboot", "a"), api.account(cluster, "reboot", "b"), cluster.node()
    engine.client.pause()
    try:
        team.client.submit_batch([ours.name], "reboot", **options) if options else team.client.submit(
            ours.name, "reboot"
        )
        unbound = api.admin.client.submit(kept.name, "reboot")
        engine.reaches(ours, code="Paused")
        ours.label({"pool": "b"})
        kept.label({"pool": "b"})
        assert "allowed this only in a" in engine.reaches(ours, state="cancelled").message
    finally:
        engine.client.resume()

    assert (unbound.wait(45).state, ours.signals()) == ("succeeded", [])
    assert "on the pool b" in error(team.post("/runs", node=ours.name, action="reboot"))
    accepted = other.cli("reboot", ours.name)
    assert (accepted.returncode, "cannot be followed" in accepted.stderr) == (0, True)
    engine.reaches(ours, state="succeeded")


def test_an_api_with_other_pools_than_the_controller_serves_no_team(engine, apis, cluster, theirs):
    api = apis().start("pools=[]")
    team = api.account(cluster, "get reboot", "default")

    for answer in (team.request("GET", f"/nodes/{theirs.name}"), team.post("/runs", node=theirs.name, action="reboot")):
        assert "other `pools` than the controller" in error(answer, 503)
    assert api.admin.get(f"/nodes/{theirs.name}")
    until(lambda: "other `pools`" in engine.cli("doctor", "-o", "json").stdout)


def test_a_revoked_right_ends_within_ten_seconds_on_open_streams_too(api, engine, cluster, ours, theirs):
    team = api.account(cluster, "get", "a").allow("get", "b")
    whole, one = team.stream(), team.stream(f"?node={theirs.name}")
    assert next(whole) == next(one) == ("reset", {})

    team.revoke()
    revoked = time.monotonic()

    *_, (last, problem) = one
    assert (last, problem["code"], time.monotonic() - revoked < 10) == ("error", "forbidden", True)
    assert ("reset", {}) in islice(whole, 30)
    assert team.request("GET", f"/nodes/{theirs.name}").status == 403
    for node in (theirs, ours):
        engine.submit(node, "cordon").wait(45)
    assert next(data["node"] for name, data in whole if name == "run") == ours.name


def test_if_the_api_server_cannot_be_asked_the_answer_is_503_and_nothing_is_done(engine, apis, proxy, cluster, ours):
    api = apis().start(env=proxy.env)
    events = api.admin.stream()
    team = api.account(cluster, "reboot")

    proxy.refuse = lambda request: 500 if "reviews" in request.path else None

    assert "tokenreviews got 500" in error(team.post("/runs", node=ours.name, action="reboot"), 503)
    assert list(events)[-1][1]["code"] == "unavailable"
    assert (api.admin.request("GET", "/fleet").status, engine.client.status(ours.name)) == (503, None)
    proxy.refuse = lambda request: 403 if "subjectaccessreviews" in request.path else None
    assert team.post("/runs", node=ours.name, action="reboot").status == 503


def test_no_token_is_logged_or_stored(api, engine, cluster, ours):
    team, bad = api.account(cluster, "get reboot publish"), Caller(api, "expired-0123456789abcdef")
    team.client.submit(ours.name, "reboot").wait(45)
    team.client.publish(xid(ours.name, isHealthy=True))
    answers = [team.post("/pause").data, bad.post("/pause").data, bad.request("GET", f"/fleet?token={team.token}").data]
    assert {"unauthenticated", "forbidden"} <= {entry.answer for entry in team.client.audit()}

    files = [api.log, engine.log, *api.file.parent.glob(f"{api.file.name}*")]
    engine.redis.config_set("rdbcompression", "no")
    engine.redis.save()
    (dump := engine.sandbox.folder / "dump.rdb").replace(saved := dump.with_suffix(".saved"))
    everything = b"".join([*answers, *(file.read_bytes() for file in (*files, saved))])
    assert team.name.encode() in everything
    assert not re.search(f"{team.token[-40:]}|{bad.token}".encode(), everything)
