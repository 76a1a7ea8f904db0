import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.postgres import Postgres
from tests.harness.proxy import Proxy
from tests.harness.rack import Rack
from tests.harness.receivers import Receivers
from tests.harness.sandboxes import AuditedSandbox
from tests.harness.waiting import until

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--over-http", action="store_true", help="The tests' client and commands go through the API.")


@pytest.fixture(autouse=True)
def _no_settings_of_the_user(monkeypatch):
    for name in os.environ:
        if name.startswith("NODEMEND_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", os.devnull)


@pytest.fixture(scope="session")
def sandbox():
    with ExitStack() as stack:
        # Go then collects garbage less often, which trades memory for CPU.
        yield AuditedSandbox(stack, audit_objects=True, env={"GOGC": "400"})


@pytest.fixture(scope="session")
def _engine(sandbox, pytestconfig):
    engine = Engine(sandbox, over_http=pytestconfig.getoption("over_http"))
    yield engine
    engine.stop()
    if engine.api:
        engine.api.stop()
    engine.far_end.close()


@pytest.fixture
def cluster(sandbox):
    cluster = Cluster(sandbox)
    yield cluster
    cluster.clear()


@pytest.fixture
def stopped(_engine, cluster, request):
    """An engine that is not running, on an empty Redis: for tests that start the processes themselves."""
    _engine.clear()
    _engine.far_end.reset()
    yield _engine
    print(_engine.log.read_text())
    try:
        if not request.node.get_closest_marker("breaks_promises"):
            _engine.assert_promises(cluster)
    finally:
        _engine.not_promised = ()
        _engine.stop()


@pytest.fixture(scope="session")
def rack(sandbox):
    rack = Rack(sandbox)
    with rack.bmcs:
        yield rack


@pytest.fixture(scope="session")
def _receivers():
    receivers = Receivers()
    yield receivers
    receivers.close()


@pytest.fixture
def receivers(_receivers):
    """Its address outlasts a test, so that tests with the same settings can share an engine."""
    _receivers.answers.clear()
    _receivers.posts.clear()
    return _receivers


@pytest.fixture(name="settings")
def _settings():
    """For a module whose settings depend on other fixtures to replace."""
    return {}


@pytest.fixture
def engine(_engine, cluster, request, settings):
    """A controller and a worker, with the settings that the test's `settings` mark adds to that fixture's."""
    mark = request.node.get_closest_marker("settings")
    wanted = settings | (mark.kwargs if mark else {})
    if _engine.tampered or _engine.settings != wanted or any(c.exit_code is not None for c in _engine.children):
        _engine.start(wanted)
        cluster.begin_audit()  # so that a test sees the same requests whether or not it started the engine
    else:
        _engine.await_ready()  # the last test may have emptied Redis of the heartbeats
    _engine.tampered = False
    _engine.log.write_text("")
    _engine.client.accepted.clear()
    _engine.far_end.reset()
    yield _engine
    print(log := _engine.log.read_text())
    _engine.assert_promises(cluster)
    cluster.clear()
    if not _engine.tampered and all(child.exit_code is None for child in _engine.children):
        until(lambda: not _engine.client.runs(), _engine.client.runs)
        # A terminated node's place outlasts its test, and the next one must not count it.
        _engine.tampered = cluster.awaits_replacement() or ("budget" in wanted and bool(cluster.places()))
    assert "Traceback" not in log or request.node.get_closest_marker("logs_traceback")


@pytest.fixture(scope="session")
def postgres():
    with ExitStack() as stack:
        yield Postgres(stack)


@pytest.fixture
def proxy(sandbox):
    proxy = Proxy(sandbox)
    yield proxy
    proxy.close()
