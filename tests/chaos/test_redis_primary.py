"""Connections follow the primary. `tests/chaos/test_failover.py` has the same with the whole engine."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import redis

from nodemend import Client, UnavailableError
from nodemend._programs.child import free_port
from nodemend._store import connection
from nodemend._store.primary import primary_at
from nodemend.workers.checks import standby as standby_check
from nodemend.workers.controller.probes import Probes
from nodemend.workers.startup import Connections
from tests.harness.engine import cli
from tests.harness.redis_servers import SERVICE, Servers, sentinel_url
from tests.harness.waiting import freeze, until


@pytest.fixture
def servers(sandbox):
    with ExitStack() as stack:
        yield Servers(sandbox.programs, stack)


@pytest.fixture
def pair(servers):
    """Two primaries, which tell a reader their names."""
    old, new = servers.redis(), servers.redis()
    old.client.set("name", "old")
    new.client.set("name", "new")
    return old, new


@pytest.mark.parametrize("rights", ["+@all", "+@all -@dangerous"])
def test_a_write_that_a_demoted_primary_refuses_goes_to_the_new_one(rights, servers, pair):
    old, new = pair
    for server in pair:
        server.client.execute_command("ACL", "SETUSER", "engine", "on", ">secret", "~*", *rights.split())
    address = servers.address(old)
    client = connection.connect(address.url.replace("//", "//engine:secret@"))
    client.ping()

    old.follow(new)
    address.target = new

    with client.pipeline() as transaction:
        transaction.eval("return redis.call('INCR', KEYS[1])", 1, "count").execute()
    assert new.client.get("count") == "1"


def test_a_client_that_only_reads_leaves_a_primary_that_has_not_noticed(servers, pair, monkeypatch):
    monkeypatch.setattr("nodemend._store.primary.LOOK_SECONDS", 0)
    old, new = pair
    address = servers.address(old)
    client = connection.connect(address.url)
    assert client.get("name") == "old"
    before = connection.server(client)

    address.target = new

    until(lambda: client.get("name") == "new")
    assert connection.server(client) != before


def test_a_look_moves_a_blocked_read_off_a_frozen_primary(servers, pair):
    old, new = pair
    address = servers.address(old)
    new.client.rpush("queue", "message")
    with ThreadPoolExecutor(1) as pool:
        popping = pool.submit(connection.connect(address.url).blpop, "queue")
        until(lambda: old.client.info("clients")["blocked_clients"])

        freeze(old)
        address.target = new
        primary_at(address.url).look()

        assert popping.result() == ("queue", "message")


@pytest.mark.parametrize("leads_to", ["the same primary", "a replica", "nothing"])
def test_a_look_that_finds_no_other_primary_keeps_the_connections(leads_to, servers):
    primary, replica = servers.pair()
    address = servers.address(primary)
    client = connection.connect(address.url)
    before = client.client_id()
    if leads_to != "the same primary":
        address.target = replica
    if leads_to == "nothing":
        replica.kill()

    primary_at(address.url).look()

    assert client.client_id() == before


def test_a_replica_is_read_only_while_it_has_a_primary(servers):
    _, replica = servers.pair()
    assert Client(replica.url).runs() == []
    with pytest.raises(UnavailableError, match="is a read-only replica"):
        Client(replica.url).submit("gpu-1", "reboot")

    replica.client.replicaof("127.0.0.1", free_port())

    with pytest.raises(UnavailableError, match="has lost its primary"):
        Client(replica.url).runs()


def test_the_sentinel_that_knows_of_the_latest_failover_is_believed_even_once_it_is_gone(servers, pair, monkeypatch):
    monkeypatch.setattr("nodemend._store.sentinels._FRESH_SECONDS", 0)
    old, new = pair
    behind, ahead = servers.sentinel(old), servers.sentinel(new, f"sentinel config-epoch {SERVICE} 1")
    client = connection.connect(sentinel_url([behind, ahead]))
    assert client.get("name") == "new"

    for sentinel in (ahead, behind):
        sentinel.kill()
        client.connection_pool.disconnect()
        assert client.get("name") == "new"


def test_sentinels_that_were_set_up_anew_are_believed(servers, pair, monkeypatch):
    monkeypatch.setattr("nodemend._store.primary.LOOK_SECONDS", 0)
    old, new = pair
    sentinel = servers.sentinel(old, f"sentinel config-epoch {SERVICE} 7")
    client = connection.connect(sentinel_url([sentinel]))
    assert client.get("name") == "old"

    sentinel.client.sentinel_remove(SERVICE)
    sentinel.client.sentinel_monitor(SERVICE, "127.0.0.1", new.port, 1)

    until(lambda: client.get("name") == "new")


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("/other?sentinel_password=hunter2", "No such master with that name"),
        (f"/{SERVICE}?sentinel_password=hunter3", "needs the right sentinel_password"),
        (f"/{SERVICE}", "needs the right sentinel_password"),
    ],
)
def test_a_sentinels_refusal_is_named(rest, words, servers):
    sentinel = servers.sentinel(servers.redis(), "requirepass hunter2", password="hunter2")

    with pytest.raises(UnavailableError, match=words) as error:
        Client(f"redis+sentinel://:hunter4@127.0.0.1:{sentinel.port}{rest}").runs()

    assert "hunter" not in str(error.value)


def test_a_standby_is_used_only_while_it_is_a_primary_even_if_the_main_redis_answers(servers, monkeypatch):
    monkeypatch.setattr("nodemend._store.primary.LOOK_SECONDS", 0)
    main, standby = servers.pair()
    client = connection.connect(f"{main.url}?standby=127.0.0.1:{standby.port}")
    assert client.info("server")["tcp_port"] == main.port

    standby.promote()
    assert client.info("server")["tcp_port"] == standby.port

    standby.follow(main)
    assert client.info("server")["tcp_port"] == main.port


def test_only_a_look_waits_for_a_standby_that_hangs(servers, monkeypatch):
    monkeypatch.setattr("nodemend._store.standby._SILENT_SECONDS", 3600)
    main, standby = servers.pair()
    primary = primary_at(url := f"{main.url}?standby=127.0.0.1:{standby.port}")
    primary.followed = True
    standby.promote()
    freeze(standby)
    assert connection.connect(url).info("server")["tcp_port"] == main.port
    assert "cannot ask" in standby_check.finding(primary.standby).message

    standby.process.send_signal(signal.SIGCONT)

    assert (client := connection.connect(url)).info("server")["tcp_port"] == main.port
    primary.look()
    assert client.info("server")["tcp_port"] == standby.port


def test_a_standby_is_asked_over_tls_with_the_main_rediss_login(servers):
    certificate, lines = servers.certificate()
    login = {"ssl": True, "ssl_ca_certs": str(certificate), "password": "secret"}
    standby = servers.redis(*lines, "requirepass secret", **login)
    url = f"rediss://:secret@127.0.0.1:{free_port()}/3?ssl_ca_certs={certificate}&standby=127.0.0.1:{standby.port}"

    connection.connect(url).set("key", "value")

    assert list(standby.client.info("keyspace")) == ["db3"]


def test_doctor_warns_of_a_standby_without_a_copy(servers):
    standby = servers.redis(f"replicaof 127.0.0.1 {(nowhere := free_port())}")

    found = standby_check.finding(primary_at(f"redis://127.0.0.1:{nowhere}?standby=127.0.0.1:{standby.port}").standby)

    assert (found.level, found.message) == (
        "warning",
        f"127.0.0.1:{standby.port} has no current copy of the main Redis",
    )


@pytest.mark.parametrize("command", ["worker", "up", "status"])
def test_a_redis_before_6_2_is_refused_at_the_start(command, servers, sandbox):
    address = servers.address(servers.redis())
    address.rewrite = lambda data: re.sub(rb"redis_version:\d\.\d\.\d", b"redis_version:6.0.9", data)

    result = cli(command, env=sandbox.environment() | {"NODEMEND_REDIS_URL": address.url})

    assert result.returncode == 1
    assert "it is version 6.0.9, and nodemend needs Redis 6.2 or later" in " ".join(result.stderr.split())
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("CONFIG SET min-replicas-to-write 1", "NOREPLICAS"),
        ("REPLICAOF 127.0.0.1 {nowhere}", "is a replica"),
        ("CLIENT PAUSE 60000 WRITE", "has not answered"),
    ],
)
def test_a_controller_is_ready_on_a_full_redis_but_not_on_one_that_takes_no_writes(command, words, servers):
    server = servers.redis("maxmemory 1")
    probes = Probes(15, Connections(None, "", connection.connect(server.url)), api_error="")
    with pytest.raises(redis.exceptions.OutOfMemoryError):
        probes.connections.redis.set("key", "value")
    assert probes.not_ready() is None

    server.client.execute_command(*command.format(nowhere=free_port()).split())

    assert words in probes.not_ready()
    assert probes.not_alive() is None
