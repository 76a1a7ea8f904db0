"""The history, the audit, reports and lemons, with the real engine, on SQLite and on PostgreSQL."""

import json
import os
import resource
import sqlite3
import time
import uuid
from contextlib import closing

import psycopg
import pytest

from nodemend import UnavailableError
from nodemend._arguments import caller
from nodemend._store import journal
from tests.api.conftest import POOLS
from tests.harness.paths import RELEASED
from tests.harness.postgres import PASSWORD
from tests.harness.waiting import until


@pytest.fixture
def fresh(stopped, settings):
    """An engine on an empty Redis, so that the history holds only this test's."""
    stopped.start(settings)
    return stopped


def with_uuid(node, system_uuid):
    node.patch_status(nodeInfo={"systemUUID": system_uuid})
    return node


def fail_and_recover(engine, node):
    """By a reboot."""
    before = engine.client.status(node.name)
    engine.publish(node)
    return until(lambda: (run := engine.client.status(node.name)) != before and not run.under_way and run)


def doctor(engine):
    found = json.loads(engine.cli("doctor", "-o", "json").stdout)
    return {one["check"]: (one["level"], one["message"]) for one in found}


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_the_history_and_the_report_outlive_redis_and_the_node(fresh, apis, cluster, request, kind):
    api = apis(url=request.getfixturevalue("postgres").new_database() if kind == "postgresql" else None).start()
    client, system_uuid = api.admin.client, str(uuid.uuid4())
    node = with_uuid(cluster.node({"pool": "a"}, platform_acts_in=0.5), system_uuid)
    planned, repair = client.submit(node.name, "reboot").wait(45), fail_and_recover(fresh, node)
    assert client.history(node.name) == [repair, planned]

    node.remove()
    fresh.catch_up(cluster)
    client.report()
    fresh.redis.flushall()
    until(lambda: journal.is_whole(fresh.redis))
    api.start()

    assert client.history(node.name) == until(lambda: fresh.client.history(node.name)) == [repair, planned]
    assert planned.refresh() == planned
    report = fresh.client.report(pools=["a"])
    [pool], [machine] = report.pools, report.machines
    assert (pool.runs, pool.faults, pool.repairs, pool.repaired_unattended) == ({"succeeded": 2}, 1, 1, 1)
    for hours, run in ((pool.planned_gpu_hours, planned), (pool.fault_gpu_hours, repair)):
        assert hours * 3600 / 8 == pytest.approx((run.ended - run.created).total_seconds(), abs=0.45)
    assert (machine.node, machine.system_uuid, machine.gpus) == (node.name, system_uuid, 8)
    assert [(one.cause, one.cure) for one in report.cures] == [("SysLogsXIDError 79", "reboot by label")]
    assert [gap.why for gap in report.gaps] == ["Redis has lost or dropped changes that were not yet recorded"]
    for output in ("text", "json", "csv"):
        shown = fresh.cli("report", "--since", "400d", "-o", output)
        assert (shown.returncode, "gap" in shown.stdout + shown.stderr) == (0, True)
    assert "A gap in the history" in fresh.cli("history").stderr


def test_what_happens_while_the_api_is_down_arrives_later_once(fresh, apis, ours):
    api = apis().start()
    api.admin.client.report()
    api.stop()
    with pytest.raises(UnavailableError, match="no API is running"):
        fresh.client.report()
    assert (doctor(fresh)["api"][0], fresh.metrics()["nodemend_history_recording",]) == ("warning", 0)

    runs = [fail_and_recover(fresh, ours), fresh.submit(ours).wait(45)]
    for _ in range(2):
        report = api.start().admin.client.report()

    assert (report.total.faults, report.total.runs, report.gaps) == (1, {"succeeded": 2}, ())
    assert api.admin.client.history() == runs[::-1]
    assert [(one.user, one.verified, one.run) for one in api.admin.client.audit()] == [(caller(), False, runs[1].id)]
    assert f"{caller()} (unverified)" in fresh.cli("audit").stdout


def test_a_lost_database_stops_no_run_and_replicas_record_everything_once(fresh, apis, postgres, cluster, ours, theirs):
    url = postgres.new_database()
    one, other = apis(url=url), apis(url=url)
    for child in [api.spawn() for api in (one, other)]:
        child.wait_until(lambda: one.admin.get("/gaps") == other.admin.get("/gaps") == {"items": [], "next": None})
    team = one.account(cluster, "get reboot", "a")

    postgres.stop()
    try:
        runs = [team.client.submit(ours.name, "reboot").wait(45), fail_and_recover(fresh, theirs)]
        assert team.post("/runs", node=theirs.name, action="reboot").status == 403
        until(lambda: fresh.metrics()["nodemend_history_recording",] == 0)
        assert (doctor(fresh)["history"][0], team.request("GET", "/report").status) == ("error", 503)
        assert fresh.client.history() == runs[::-1]
        until(lambda: "forbidden" in str(fresh.redis.xrange(journal.STREAM)))
        one.stop()
    finally:
        postgres.start()
    one.start()
    fail_and_recover(fresh, ours)

    for api in (one, other):
        until(lambda api=api: api.admin.request("GET", "/gaps").data == b'{"items":[],"next":null}')
        total = api.admin.client.report().total
        assert (total.faults, total.repairs, total.runs, total.machines) == (2, 2, {"succeeded": 3}, 2)
        told = [(entry.user, entry.verified, entry.answer) for entry in api.admin.client.audit()]
        assert told == [(team.name, True, "forbidden"), (team.name, True, "accepted")]
    assert PASSWORD not in one.log.read_text() + other.log.read_text() + str(doctor(fresh))


def test_a_full_disk_stops_no_run_and_is_shown_until_it_has_room(fresh, apis, ours):
    """A limit on the size of the process's files stands in for the disk."""
    api = apis().start()
    api.admin.client.report()
    limit = (api.child.process.pid, resource.RLIMIT_FSIZE)

    resource.prlimit(*limit, (4000, resource.RLIM_INFINITY))  # less than a page of the database, and more than the log
    run = api.admin.client.submit(ours.name, "reboot").wait(45)

    until(lambda: fresh.metrics()["nodemend_history_recording",] == 0)
    assert (run.state, doctor(fresh)["history"][0]) == ("succeeded", "error")
    resource.prlimit(*limit, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    until(lambda: not api.admin.client.gaps())
    assert api.admin.client.history() == [run]
    until(lambda: fresh.metrics()["nodemend_history_recording",] == 1)


def test_a_gap_that_cannot_be_filled_is_shown_and_the_present_is_taken_up(fresh, apis, cluster, ours, theirs):
    api = apis().start()
    theirs.guarded_pod()
    lost = fresh.submit(theirs)
    fresh.reaches(theirs, code="DrainBlocked")
    api.admin.client.report()
    api.stop()
    fresh.stop()

    theirs.remove()
    fresh.clear()
    fresh.restart({"pools": POOLS})
    fresh.publish(ours, recommendedAction="CONTACT_SUPPORT")
    held = fresh.reaches(ours, state="held")
    fresh.redis.xtrim(journal.STREAM, maxlen=1, approximate=False)
    client = api.start().admin.client

    report = client.report()
    assert (len(report.gaps), report.total.faults, report.total.runs) == (1, 1, {"held": 1, "unknown": 1})
    assert {(run.id, run.code) for run in client.history()} == {(held.id, held.code), (lost.id, "HistoryGap")}
    assert client.report(pools=["b"]).total.node_hours == report.pools[1].node_hours


def test_a_deleted_file_becomes_a_new_history_with_a_gap(fresh, apis, ours):
    api = apis().start()
    run = fresh.submit(ours).wait(45)
    api.admin.client.report()
    fresh.redis.set("nodemend:v1:history-began", time.time() - 3600)

    api.file.unlink()

    until(lambda: "was lost" in api.admin.request("GET", "/gaps").data.decode())
    assert api.admin.client.history() == [run]
    until(lambda: fresh.metrics().get(("nodemend_history_gap_timestamp_seconds",)))
    assert doctor(fresh)["history"][0] == "warning"


def test_a_reader_waits_for_the_history_that_replaces_a_deleted_file_to_be_filled(stopped, apis):
    status = json.loads((RELEASED / "v1/status.json").read_text())
    stopped.configure({"history": {"keep": "3650d"}})
    stopped.redis.hset("nodemend:v1:runs", mapping={n: json.dumps(status | {"id": str(n)}) for n in range(2000)})
    stopped.redis.zadd("nodemend:v1:ended", dict.fromkeys(range(2000), status["ended"]))
    api = apis().start()
    api.admin.client.report()
    stopped.redis.set("nodemend:v1:history-began", time.time() - 3600)

    api.file.unlink()

    until(lambda: "was lost" in api.admin.request("GET", "/gaps").data.decode())
    assert len(api.admin.client.history(limit=5000)) == 2000


def test_the_first_start_imports_the_released_history_under_each_nodes_pool(stopped, apis, cluster):
    status = json.loads((RELEASED / "v1/status.json").read_text())
    cluster.node({"pool": "a"}, name=status["node"])
    stopped.configure({"pools": POOLS, "history": {"keep": "3650d"}})
    for number in range(1200):
        stopped.redis.hset("nodemend:v1:runs", number, json.dumps(status | {"id": str(number)}))
        stopped.redis.zadd("nodemend:v1:ended", {number: status["ended"]})
    stopped.redis.hset("nodemend:v1:runs", 7, "{damaged")
    api = apis().start()
    api.admin.client.history()

    stopped.redis.flushall()

    found = api.account(cluster, "get", "a").client.history(limit=5000)
    assert (len(found), {(run.message, run.pool, len(run.timeline)) for run in found}) == (
        1199,
        {(status["message"], "a", len(status["timeline"]))},
    )
    assert len(api.admin.request("GET", "/history?format=csv").data.splitlines()) == 1200


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("UPDATE alembic_version SET version_num = '9999'", "from a newer nodemend"),
        ("UPDATE progress SET cluster = 'another'", "a database of its own"),
    ],
)
def test_a_newer_schema_or_another_clusters_history_is_refused_and_left_alone(either_api, change, said):
    api = either_api
    api.admin.client.report()
    api.stop()
    with closing(sqlite3.connect(api.file) if api.file.exists() else psycopg.connect(api.database)) as database:
        database.execute(change)
        database.commit()
        before = database.execute("SELECT * FROM progress").fetchall()

        child = api.spawn()

        assert (child.process.wait(45), said in api.log.read_text()) == (1, True)
        assert database.execute("SELECT * FROM progress").fetchall() == before


def test_keep_prunes_what_has_ended_and_not_what_lasts(fresh, apis, ours, theirs):
    client = apis().start("history.keep=2s").admin.client
    held = fresh.submit(theirs, "cordon").wait(45)
    fail_and_recover(fresh, ours)

    until(lambda: (client.history(), client.audit(), client.report().total.faults) == ([held], [], 0))


def test_a_name_that_is_written_into_the_journal_stays_unverified(fresh, apis, ours):
    client = apis().start().admin.client
    real = client.submit(ours.name, "cordon").wait(45)
    forged = [{"id": name, "at": time.time(), "user": "alice\x00", "action": "terminate"} for name in ("x", real.id)]

    fresh.redis.xadd(journal.STREAM, {"audit": json.dumps(forged), "signature": "é" * 64})
    for junk in ({"node": "{"}, {"from a later release": ""}, {"audit": "[" * 100_000}):
        fresh.redis.xadd(journal.STREAM, junk)

    told = {(entry.user, entry.verified, entry.action, entry.answer) for entry in client.audit()}
    assert told == {("admin", True, "cordon", "accepted"), (r"alice\x00", False, "terminate", "")}
    assert [gap.why for gap in client.gaps()] == ["an entry of the journal could not be read"]


def test_a_small_redis_keeps_a_short_journal(fresh):
    fresh.redis.config_set("maxmemory", "20mb")
    try:
        for _ in range(300):
            fresh.redis.xadd(journal.STREAM, {"filler": os.urandom(8000).hex()})
        until(lambda: fresh.redis.xlen(journal.STREAM) < 150)
    finally:
        fresh.redis.config_set("maxmemory", 0)


@pytest.mark.parametrize("then", ["report", "drain"])
def test_a_lemon_is_known_across_node_names_and_a_verify_clears_it(stopped, apis, cluster, receivers, then):
    receiver = receivers.cloud_events("tickets", "lemon")
    stopped.start({"pools": POOLS, "lemons": {"then": then}, "notify": [receiver]})
    api, system_uuid = apis().start(), uuid.uuid4()
    old = with_uuid(cluster.node({"pool": "a"}), str(system_uuid))
    twins = [with_uuid(cluster.node(), str(uuid.UUID(int=7))) for _ in range(3)]
    for node in (old, old, *twins):
        fail_and_recover(stopped, node)
    old.remove()
    new = with_uuid(cluster.node({"pool": "a"}), str(uuid.UUID(bytes_le=system_uuid.bytes)).upper())
    assert api.admin.client.report().lemons == ()

    fail_and_recover(stopped, new)

    [lemon] = until(lambda: stopped.client.fleet().lemons)
    assert (lemon.node, lemon.episodes, api.admin.client.report().machines[0].lemon) == (new.name, 3, True)
    assert (stopped.metrics()["nodemend_lemons", "a"], "Lemon" in stopped.cli("status", new.name).stdout) == (1, True)
    [event] = until(lambda: receivers.taken("tickets"))
    assert (event["type"], event["subject"], event["data"]["lemon"]["episodes"]) == ("io.nodemend.lemon", new.name, 3)
    api.start().admin.client.report()
    if then == "report":
        assert not new.cordoned
        stopped.submit(new, "drain")
    stopped.reaches(new, state="held")
    assert (cluster.places(), len(api.admin.client.audit(new.name))) == ([new.name], 1)

    assert api.admin.client.verify(new.name).wait(45).state == "succeeded"

    until(lambda: not stopped.client.fleet().lemons)
    fail_and_recover(stopped, new)
    assert (api.admin.client.report().lemons, len(receivers.taken("tickets"))) == ((), 1)


def test_a_machine_is_known_under_its_new_name_while_its_dead_node_is_still_there(stopped, apis, cluster):
    stopped.start({"lemons": {"faults": 2}})
    api, system_uuid = apis().start(), str(uuid.uuid4())
    old = with_uuid(cluster.node(), system_uuid)
    fail_and_recover(stopped, old)
    old.die()
    new = with_uuid(cluster.node(), system_uuid)

    fail_and_recover(stopped, new)

    assert [(lemon.node, lemon.episodes) for lemon in api.admin.client.report().lemons] == [(new.name, 2)]


@pytest.mark.parametrize("obstacle", ["a person's reboot", "the breaker"])
def test_a_lemons_drain_waits_for_what_it_would_be_lost_in_or_would_pass(stopped, apis, cluster, obstacle):
    budget = {"max_unhealthy": 1} if obstacle == "the breaker" else {}
    stopped.start({"lemons": {"faults": 1, "then": "drain"}, "budget": budget})
    node, others = cluster.node(), [cluster.node() for _ in range(2)]
    fail_and_recover(stopped, node)
    if budget:
        for other in others:
            other.condition("Ready", "False")
        until(lambda: stopped.client.fleet().breaker_open)
    else:
        stopped.client.pause()
        stopped.submit(node)
        stopped.reaches(node, code="Paused")
    api = apis().start()
    until(lambda: stopped.client.fleet().lemons)
    assert api.admin.client.audit(user="lemons.then") == []

    stopped.client.resume()
    for other in others:
        other.condition("Ready", "True")

    assert stopped.reaches(node, state="held").requested_by == "lemons.then"
    assert len(node.signals()) == (1 if budget else 2)
