"""compose.yaml as Docker Compose renders it, and its services run without containers."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import urllib3
from redis import AuthenticationError, Redis

from nodemend import Client
from nodemend._programs import installer
from nodemend._programs.child import Child, free_port
from tests.harness.paths import ROOT
from tests.harness.waiting import until

REQUIRED = {
    "KUBECONFIG_FILE": "./kubeconfig",
    "REDIS_PASSWORD": "0redis1secret",
    "NODEMEND_HTTP__TOKEN": "intake-secret",
    "NODEMEND_FLOWER__BASIC_AUTH": "operator:flower-secret",
}


@pytest.fixture
def compose(tmp_path):
    """Fills in .env.example as a user does, and runs `docker-compose config`."""
    program = installer.install(["docker-compose=5.5.1"]) / "docker-compose"
    shutil.copy(ROOT / "compose.yaml", tmp_path)

    def config(**values):
        text = (ROOT / ".env.example").read_text()
        for name, value in (REQUIRED | values).items():
            text, found = re.subn(rf"(?m)^#?{name}=.*$", f"{name}={value}", text)
            assert found == 1, f".env.example lacks {name}"
        (tmp_path / ".env").write_text(text)
        command = [program, "config", "--format", "json"]
        return subprocess.run(command, cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True, text=True)

    return config


def services_of(result):
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


class Service:
    """A rendered service on this machine. Only its addresses and the paths of its mounts are changed."""

    def __init__(self, name, rendered, addresses, folder, programs):
        self.name, self.rendered, self.log = name, rendered, folder / f"{name}.log"
        self.changes = dict(addresses)
        for mount in rendered.get("volumes", []):
            if mount["type"] == "volume":
                (folder / mount["source"]).mkdir()
            self.changes[mount["target"]] = str(folder / mount["source"])
        self.env = {key: self.local(value) for key, value in rendered["environment"].items()}
        self.env |= {"PATH": os.pathsep.join([str(Path(sys.executable).parent), str(programs)]), "HOME": str(folder)}

    def local(self, text):
        return re.sub("|".join(map(re.escape, self.changes)), lambda found: self.changes[found[0]], text)

    def start(self):
        entrypoint = json.loads(re.search(r"(?m)^ENTRYPOINT (.*)$", (ROOT / "Dockerfile").read_text())[1])
        command = [*(entrypoint if "build" in self.rendered else []), *map(self.local, self.rendered["command"])]
        self.child = Child(self.name, command, env=self.env, log=self.log, grace=0)
        return self.child

    def execute(self, *command):
        return subprocess.run(command, env=self.env, capture_output=True, text=True)

    def healthy(self):
        form, *command = self.rendered["healthcheck"]["test"]
        assert form == "CMD"
        return self.execute(*map(self.local, command)).returncode == 0


@pytest.mark.parametrize("name", REQUIRED)
def test_a_missing_value_is_named(compose, name):
    result = compose(**{name: ""})

    assert result.returncode != 0
    assert re.search(rf"{name} is missing a value: .* in \.env, as \.env\.example shows", result.stderr)


def test_the_documented_override_gives_files_to_the_workers_alone(compose, tmp_path):
    override = re.search(
        r"(?s)```yaml\n(# compose.override.yaml\n.*?)```", (ROOT / "docs/how-to/compose.md").read_text()
    )[1]
    (tmp_path / "compose.override.yaml").write_text(override)

    services = services_of(compose())

    controller, worker = ({one["target"] for one in services[name]["volumes"]} for name in ("controller", "worker"))
    assert controller < worker == controller | {"/etc/nodemend/notify"}


def test_the_documented_override_publishes_the_api_with_tls(compose, tmp_path):
    overrides = re.findall(
        r"(?s)```yaml\n(# compose.override.yaml\n.*?)```", (ROOT / "docs/how-to/compose.md").read_text()
    )
    (tmp_path / "compose.override.yaml").write_text(overrides[1])

    api = Service("api", services_of(compose())["api"], {}, tmp_path, tmp_path)

    assert api.rendered["ports"][0]["target"] == 8480
    assert json.loads(api.execute("nodemend", "config", "check", "-o", "json").stdout)["api"]["tls_key"]


def test_services_are_confined_and_published_on_loopback(compose):
    services = services_of(compose())

    assert {name: service["user"] for name, service in services.items()} == {
        "redis": "redis",
        **dict.fromkeys(["controller", "worker", "api", "flower"], "1000:10001"),
    }
    assert all(service["read_only"] and service["cap_drop"] == ["ALL"] for service in services.values())
    published = {
        name: [(port["host_ip"], port["published"], port["target"]) for port in service.get("ports", [])]
        for name, service in services.items()
    }
    assert published == {
        "redis": [("127.0.0.1", "6379", 6379)],
        "controller": [("127.0.0.1", "8470", 8470)],
        "flower": [("127.0.0.1", "5555", 5555)],
        "worker": [],
        "api": [],
    }
    assert all(mount["read_only"] for name in ("controller", "worker") for mount in services[name]["volumes"])
    assert "volumes" not in services["flower"], "it has no need of the kubeconfig"


def test_workers_scale_and_run_as_the_owner_of_the_kubeconfig(compose):
    worker = services_of(compose(WORKERS=5, KUBECONFIG_UID=1234))["worker"]

    assert (worker["deploy"]["replicas"], worker["user"]) == (5, "1234:10001")
    assert not {"container_name", "hostname"} & worker.keys(), "replicas need names of their own"


def test_the_settings_file_is_optional(compose, tmp_path):
    controller = Service("controller", services_of(compose())["controller"], {}, tmp_path, tmp_path)

    result = controller.execute("nodemend", "config", "check")

    assert result.returncode == 0, result.stderr


def test_the_services_reboot_a_node(compose, stopped, cluster, sandbox, tmp_path):
    (tmp_path / "settings.yaml").write_text("drain: {settle: 0s}\nlabel: {reboot: {value: by-compose}}\n")
    kubeconfig = sandbox.control_plane.kubeconfig("nodemend")
    rendered = services_of(compose(KUBECONFIG_FILE=kubeconfig, SETTINGS_FILE="./settings.yaml"))
    ports = {port: str(free_port()) for port in ("6379", "8470", "8480", "5555")}
    addresses = {"0.0.0.0": "127.0.0.1", "@redis:": "@127.0.0.1:"} | ports
    services = {name: Service(name, one, addresses, tmp_path, sandbox.programs) for name, one in rendered.items()}
    redis, controller, worker, flower = (services[name] for name in ("redis", "controller", "worker", "flower"))
    api = services["api"]
    tasks = f"http://127.0.0.1:{ports['5555']}/api/tasks"
    login = urllib3.make_headers(basic_auth=REQUIRED["NODEMEND_FLOWER__BASIC_AUTH"])
    node = cluster.node()
    pod = node.pod()

    with ExitStack() as stack:
        assert not redis.healthy()
        stack.enter_context(redis.start()).wait_until(redis.healthy)
        with pytest.raises(AuthenticationError):
            Redis("127.0.0.1", int(ports["6379"])).ping()
        memory = Redis.from_url(controller.env["NODEMEND_REDIS_URL"]).info("memory")
        assert (memory["maxmemory"], memory["maxmemory_policy"]) == (512 << 20, "noeviction")
        for service in (flower, controller, worker, api):
            assert not service.healthy()
            stack.enter_context(service.start())
        for service in (flower, controller, worker, api):
            service.child.wait_until(service.healthy)

        result = controller.execute("nodemend", "reboot", node.name, "--wait")

        assert result.returncode == 0, result.stdout + result.stderr
        assert (pod.get(), node.cordoned, len(node.signals())) == (None, False, 1)
        assert "by-compose" in json.dumps(cluster.writes("nodes", node.name)), "the settings file applies"
        api.child.wait_until(lambda: api.execute("nodemend", "report").returncode == 0)
        assert node.name in api.execute("nodemend", "audit", "--server", f"http://127.0.0.1:{ports['8480']}").stdout
        assert list(tmp_path.glob("history/nodemend/*/history.db"))
        assert urllib3.request("GET", tasks).status == 401
        until(lambda: node.name in urllib3.request("GET", tasks, headers=login).data.decode())

        for service in (controller, worker, redis):
            service.child.kill()
        redis.child.start()
        redis.child.wait_until(redis.healthy)
        assert Client(controller.env["NODEMEND_REDIS_URL"]).status(node.name).state == "succeeded", "Redis persists"

    logs = "".join(service.log.read_text() for service in services.values())
    assert not re.search("0redis1secret|flower-secret", logs)
