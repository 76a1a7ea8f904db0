import pytest

from tests.harness.api import Api

POOLS = [{"name": name, "nodes": f"pool={name}"} for name in ("a", "b")]


@pytest.fixture(name="settings")
def _settings():
    return {"pools": POOLS}


@pytest.fixture
def apis(_engine, tmp_path):
    """Makes APIs that are not started yet."""
    made = []

    def make(**options):
        made.append(Api(_engine, tmp_path, **options))
        return made[-1]

    yield make
    for api in made:
        api.stop()
        print(log := api.log.read_text() if api.log.exists() else "")
        assert "Traceback" not in log


@pytest.fixture
def api(engine, apis):
    return apis().start("api.requests_per_second=100000")


@pytest.fixture(params=["sqlite", "postgresql"])
def either_api(request, engine, apis):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    return apis(url=url).start("api.requests_per_second=100000")


@pytest.fixture
def ours(cluster):
    return cluster.node({"pool": "a"})


@pytest.fixture
def theirs(cluster):
    return cluster.node({"pool": "b"})
