"""A request that may stand can be sent again safely."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodemend import Client, InvalidInputError, UnavailableError
from nodemend._store import connection
from tests.harness.waiting import freeze, until


@pytest.mark.through_redis
def test_a_submit_that_stalls_says_that_it_may_stand_and_its_retry_reboots_nothing_again(engine, cluster, monkeypatch):
    node, redis = cluster.node(), engine.sandbox.redis
    monkeypatch.setattr(connection, "SOCKET_SECONDS", 0.3)
    monkeypatch.setattr("nodemend._store.intake.require_room", lambda *_: freeze(redis))  # just before the write

    try:
        with pytest.raises(UnavailableError, match="may stand") as stalled:
            Client(engine.sandbox.redis_url).submit(node.name, "reboot")
    finally:
        redis.process.send_signal(signal.SIGCONT)
    monkeypatch.undo()
    first = engine.reaches(node, state="succeeded")
    request_id = re.search(r"request id (\w+)", str(stalled.value))[1]
    again = engine.cli("reboot", node.name, "--request-id", request_id, "--wait")

    assert (again.returncode, engine.client.status(node.name).id, len(node.signals())) == (0, first.id, 1)


def test_requests_with_one_id_are_one_request_however_they_race_and_whatever_redis_loses(engine, cluster):
    names = [cluster.node().name for _ in range(2)]

    def send(_=None):
        return engine.client.submit_batch(names, "reboot", request_id="CHG-1042 é")

    with ThreadPoolExecutor(4) as pool:
        batches = [batch.wait(45) for batch in pool.map(send, range(4))]
    with pytest.raises(InvalidInputError, match="other nodes, another action or other options"):
        engine.client.submit_batch(names, "terminate", request_id="CHG-1042 é")
    engine.redis.flushall()
    batches.append(send().wait(45))
    engine.await_intake()

    assert len({(batch.id, *(run.id for run in batch.runs)) for batch in batches}) == 1
    until(lambda: batches[-1].refresh().counts == {"succeeded": 2}, lambda: batches[-1].refresh().runs)
    signals = [write for write in cluster.writes("nodes") if "runId" in str(write["requestObject"])]
    assert len(signals) == 2


@pytest.mark.parametrize("request_id", ["", " ", "a\nb", "x" * 257, 7])
def test_a_request_id_that_cannot_be_one_is_refused(request_id):
    with pytest.raises(InvalidInputError, match="request_id"):
        Client("redis://127.0.0.1:1").submit("gpu-7", "reboot", request_id=request_id)
