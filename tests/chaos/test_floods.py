"""The servers under floods, slow senders and a Redis that hangs. benchmarks/publishers.py has the times."""

import gzip
import json
import signal
import socket
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest
import urllib3

from nodemend._errors import InvalidInputError
from nodemend._intake.documents import BODY_BYTES
from nodemend._store import intake
from nodemend._store.publishing import BACKLOG_BYTES
from nodemend.workers.intake.bodies import Body
from nodemend.workers.sockets import addresses, raise_file_limit
from tests.harness.engine import xid
from tests.harness.publishers import ALERTS, BEARER, EVENTS, TOKEN, alert, post, webhook
from tests.harness.waiting import freeze, until

pytestmark = pytest.mark.settings(http={"token": TOKEN})

HEAD = f"POST {EVENTS} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n".encode()


def peak_megabytes(engine):
    status = Path(f"/proc/{engine.controller.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000


def connect(engine, stack, sent):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", engine.port), timeout=45))
    connection.sendall(sent)
    return connection


def test_large_bodies_at_once_are_answered_within_the_memory_limit(engine):
    lists = b"[" + b"[]," * (BODY_BYTES // 3 - 2) + b"[]]"
    valid = json.dumps([{"nodeName": "a", "ignored": "x" * 4000}] * 1000).encode()
    bomb = gzip.compress(b" " * (32 << 20), 1)
    sent = [(lists, BEARER)] * 6 + [(valid, BEARER)] * 60 + [(bomb, BEARER | {"Content-Encoding": "gzip"})] * 6

    with ThreadPoolExecutor(len(sent)) as pool:
        statuses = list(pool.map(lambda one: post(engine.port, EVENTS, *one).status, sent))

    assert {*statuses[:6], *statuses[-6:]} <= {413, 503}
    assert set(statuses[6:-6]) <= {202, 503}
    assert peak_megabytes(engine) < 300
    assert post(engine.port, EVENTS, valid).status == 202


def test_slow_senders_hold_up_nobody(engine, cluster):
    node = cluster.node()
    with ExitStack() as stack:
        for start in (b"Content-Length: 4000000\r\n\r\n[", b"Content-Length: 100\r\n\r\n[", b"Content-Le"):
            for _ in range(20):
                connect(engine, stack, HEAD + start)

        assert post(engine.port, EVENTS, xid(node.name)).status == 202
        until(lambda: post(engine.port, EVENTS, "[]".ljust(1 << 20)).status == 202)

    engine.reaches(node, state="succeeded")


def test_a_body_may_be_compressed_or_chunked(engine):
    body = json.dumps([{"nodeName": "a"}] * 2).ljust(100_000).encode()

    for content, headers in ((gzip.compress(body), {"Content-Encoding": "gzip"}), (iter([body[:9], body[9:]]), {})):
        assert post(engine.port, EVENTS, content, BEARER | headers).json() == {"accepted": 2}


def test_malformed_requests_neither_flood_the_log_nor_put_the_token_in_it(engine):
    with ExitStack() as stack:
        for _ in range(50):
            assert b" 400 " in connect(engine, stack, HEAD[:-2] + b"\0\r\n\r\n").recv(100)

    log = engine.log.read_text()
    assert (log.count("not valid HTTP"), TOKEN in log) == (1, False)


def test_a_full_backlog_gets_the_status_that_each_routes_senders_retry(stopped):
    stopped.configure({})
    stopped.sandbox.objects.create(
        "/apis/coordination.k8s.io/v1/namespaces/default/leases",
        {"metadata": {"name": "nodemend"}, "spec": {"holderIdentity": "another", "leaseDurationSeconds": 600}},
    )
    stopped.spawn("controller").wait_until(lambda: post(stopped.port, EVENTS, xid("a")).status == 202)
    stopped.redis.hset(intake.BACKLOG, "*", 2 * BACKLOG_BYTES)

    replies = post(stopped.port, EVENTS, xid("a")), post(stopped.port, ALERTS, webhook(alert("A", node="a")))

    assert [(reply.status, "backlog" in reply.json()["error"]) for reply in replies] == [(429, True), (503, True)]


def test_while_redis_hangs_every_request_is_answered(engine):
    def ask(request):
        return request().status

    requests = [lambda: post(engine.port, EVENTS, xid("a"))] * 60
    requests += [lambda path=path: engine.get(path) for path in ("/readyz", "/metrics")]
    freeze(engine.sandbox.redis)
    try:
        with ThreadPoolExecutor(len(requests)) as pool:
            answers = [pool.submit(ask, request) for request in requests]
            threads = psutil.Process(engine.controller.process.pid).num_threads
            assert engine.get("/healthz").status == 200
            assert {answer.result() for answer in answers} == {503}
            assert threads() < 60
    finally:
        engine.sandbox.redis.process.send_signal(signal.SIGCONT)

    until(lambda: post(engine.port, EVENTS, xid("a")).status == 202)
    until(lambda: engine.get("/readyz").status == 200)


def test_more_idle_publishers_than_files_stop_neither_intake_nor_the_probes(engine, cluster):
    node, engine.tampered = cluster.node(), True
    raise_file_limit()
    psutil.Process(engine.controller.process.pid).rlimit(psutil.RLIMIT_NOFILE, (1024, 1024))
    with ExitStack() as stack:
        for _ in range(1100):
            stack.callback((publisher := HTTPConnection("127.0.0.1", engine.port, timeout=10)).close)
            publisher.request("POST", EVENTS, "[]", BEARER)
            assert publisher.getresponse().status == 202

        assert urllib3.PoolManager().request("GET", f"http://127.0.0.1:{engine.port}/healthz").status == 200
        assert post(engine.port, EVENTS, xid(node.name)).status == 202
        engine.reaches(node, state="succeeded")

    assert engine.log.read_text().count("too many connections") == 1


def raw_deflate(content):
    return zlib.compress(content, wbits=-zlib.MAX_WBITS)


def two_members(content):
    return gzip.compress(content[:1]) + gzip.compress(content[1:])


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("gzip", two_members), ("deflate", zlib.compress), ("deflate", raw_deflate)],
)
def test_a_compressed_body_counts_by_its_content_and_is_inflated_only_to_the_limit(encoding, compress):
    small, large = (Body(compress(b" " * size), encoding) for size in (1000, 2 * BODY_BYTES))

    assert (small.size(), small.content()) == (1000, b" " * 1000)
    assert (large.size(), len(large.content())) == (BODY_BYTES, BODY_BYTES + 1)
    with pytest.raises(InvalidInputError, match=f"not valid {encoding}"):
        Body(small.sent[:-3], encoding).content()


def test_the_unspecified_ipv6_address_means_both_families():
    assert {address[0] for address in addresses("::", 1)} == {"::", "0.0.0.0"}
    assert list(addresses("::1", 1).values()) == [socket.AF_INET6]
