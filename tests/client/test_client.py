from datetime import timedelta

import pytest

from nodemend import Client, InvalidInputError, RefusedError, WaitTimeoutError
from nodemend._records.status import Status
from nodemend._store import status_store
from tests.harness.cluster import MARKED


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"node": "gpu 7"}, "node: 'gpu 7' is not a node name"),
        ({"node": "gpu-7\n"}, "not a node name"),
        ({"node": None}, "node: expected text"),
        ({"action": "rebot"}, "action: 'rebot' is not one of cordon, drain, reboot, terminate; did you mean reboot"),
        ({"policy": {"budget": {}}}, "policy: unknown key 'budget'"),
        ({"policy": ["drain"]}, "policy: expected a mapping"),
        ({"policy": {"drain": {"timeout": 0}}}, "policy.drain.timeout: must be longer than 0s"),
        ({"policy": {"drain": {"on_timeout": "wait"}}}, "'fail', 'force' or 'continue'"),
        ({"policy": {"drain": {"wait_for": [{"selector": "a in b"}]}}}, r"policy.drain.wait_for\[0\].selector"),
        ({"policy": {"verify": {"allocatable": {"cpu": "lots"}}}}, "not a quantity"),
        ({"params": {"blob": "x" * 5000}}, "4096 bytes"),
        ({"params": {"a": [[[[[[[[[]]]]]]]]]}}, "8 levels"),
        ({"params": {"when": object()}}, "params.when"),
    ],
)
def test_a_malformed_request_is_refused_before_anything_is_queued(stopped, arguments, said):
    with pytest.raises(InvalidInputError, match=said):
        stopped.client.submit(**{"node": "gpu-7", "action": "reboot"} | arguments)

    assert stopped.keys() == []


@pytest.mark.parametrize("timeout", ["5", timedelta(seconds=5), float("nan"), True], ids=repr)
@pytest.mark.parametrize("method", ["wait", "watch"])
def test_a_malformed_timeout_is_refused(stopped, method, timeout):
    batch = stopped.client.submit_batch(["gpu-7"], "reboot")

    for followed in (batch, batch.runs[0]):
        with pytest.raises(InvalidInputError, match="timeout: expected a number of seconds"):
            getattr(followed, method)(timeout)


@pytest.mark.parametrize("limit", [None, "5", 1.5, -1], ids=repr)
def test_a_malformed_limit_is_refused(stopped, limit):
    with pytest.raises(InvalidInputError, match="limit: expected a whole number"):
        stopped.client.history(limit=limit)


def test_a_limit_may_be_of_any_size(stopped):
    assert stopped.client.history(limit=10**30) == []


def test_wait_gives_up_with_the_reason_and_the_request_stays(stopped):
    run = stopped.client.submit("gpu-7", "reboot", policy={"drain": {"timeout": timedelta(minutes=5)}})

    with pytest.raises(WaitTimeoutError, match="waiting for the controller"):
        run.wait(timeout=0.1)

    assert stopped.client.status("gpu-7") == run
    assert stopped.client.status("gpu-8") is None


@pytest.mark.through_redis
def test_the_client_reads_the_url_from_the_settings_file(stopped, tmp_path, monkeypatch):
    (tmp_path / "nodemend.yaml").write_text(f"redis_url: {stopped.sandbox.redis_url}")
    monkeypatch.setenv("NODEMEND_CONFIG", str(tmp_path / "nodemend.yaml"))

    with Client() as client:
        assert client.submit("gpu-7", "cordon") == stopped.client.status("gpu-7")


def test_the_board_keeps_a_bounded_number_of_ended_runs(stopped, monkeypatch):
    monkeypatch.setattr(status_store, "ENDED_KEPT", 3)

    for n in range(1, 11):
        fields = {"action": "reboot", "state": "skipped", "code": "", "message": "", "created": n, "ended": n}
        status_store.post(stopped.redis, Status(id=f"run-{n}", node=f"gpu-{n}", requests=[f"joined-{n}"], **fields))

    assert [stopped.redis.hlen(f"nodemend:v1:{name}") for name in ("runs", "latest", "joined")] == [3, 3, 3]
    assert [bool(stopped.client.status(f"gpu-{n}")) for n in (7, 8)] == [False, True]


def test_steer_answers_for_each_node_and_refresh_follows_many_runs(engine, cluster):
    held, idle = cluster.node(), cluster.node()
    run = engine.submit(held, "cordon").wait(45)

    refusal, released = engine.client.steer("release", [idle.name, held.name])

    assert (type(refusal), released.code) == (RefusedError, "Released")
    assert engine.client.refresh([run, run]) == [released, released]
    assert engine.client.refresh([]) == engine.client.steer("cancel", []) == []


@pytest.mark.parametrize(
    ("command", "nodes", "said"),
    [("pause", ["gpu-7"], "is not one"), ("park", "gpu-7", "list"), ("park", [""], "node")],
)
def test_a_malformed_command_is_refused_before_anything_is_queued(stopped, command, nodes, said):
    with pytest.raises(InvalidInputError, match=said):
        stopped.client.steer(command, nodes)

    assert stopped.keys() == []


def test_a_run_has_the_parts_of_its_message_and_its_json_has_the_whole(engine, cluster):
    node = cluster.node()
    pod = node.pod(metadata=MARKED)

    run = engine.submit(node, drain={"timeout": "1s"}).wait(45)

    assert (run.summary.startswith("drain timed out"), run.details) == (
        True,
        (f"{pod.full_name}: marked do-not-disrupt",),
    )
    assert run.message == f"{node.name}: {run.summary}\n  {run.details[0]}"
    assert (run.timeline[-1].summary, run.timeline[-1].details) == (run.summary, run.details)
    assert not {"summary", "details"} & {*run.to_dict(), *run.to_dict()["timeline"][-1]}
