"""The how-to pages, typed into a sandbox. Only addresses, paths and the longest waits differ from the page."""

import shutil
import subprocess
from pathlib import Path

import pytest
import urllib3
import yaml

from nodemend._programs import installer
from nodemend._programs.child import free_port
from nodemend._sandbox.machines import FAILS
from nodemend._sandbox.rack import Rack
from tests.harness import forks
from tests.harness.api import token_of
from tests.harness.waiting import until
from tests.manual.pages import DOCS, PAGES, blocks
from tests.manual.terminal import Terminal

pytestmark = pytest.mark.xdist_group("sandbox")

HOW_TO = DOCS / "how-to"
_HELM = "It needs an image and real kubelets. tests/packaging/ installs the chart on the sandbox."
NOT_RUN = {
    "compose": "It needs Docker. tests/packaging/test_compose.py runs its services as processes.",
    "extend": "tests/handover/test_newer.py applies its code to a copy of the engine.",
    "gpu-fleet": _HELM,
    "install": _HELM,
    "keep-the-history": _HELM,
    "nvsentinel": _HELM,
    "open-the-api": _HELM,
    "platforms": "Each section needs its own far end. tests/providers/ has those.",
    "redis": "It needs Sentinels and a standby. tests/store/ has those.",
    "report": "test_start.py runs it, since `nodemend sandbox` has a history.",
    "roll-back": "tests/handover/ runs its commands against the last release.",
    "uninstall": _HELM,
    "upgrade": _HELM,
    "write-a-provider": "tests/packaging/test_provider_package.py installs its package, and runs its tests.",
}


class Reader:
    """Someone with six nodes in the pool h100, who follows one page."""

    def __init__(self, page, engine, cluster, rack):
        self.page, self.engine, self.cluster, self.client = page, engine, cluster, engine.client
        self.nodes = {}
        for number in range(1, 7):
            labels = {"pool": "h100", "topology.kubernetes.io/zone": "abc"[(number - 1) % 3]}
            self.nodes[number] = cluster.node(labels, f"gpu-{number}")
            cluster.sandbox.wire(rack, f"gpu-{number}")
        sandbox, self.ports = cluster.sandbox, {"http": free_port(), "api": free_port()}
        env = sandbox.environment() | {"KUBECONFIG": str(sandbox.control_plane.kubeconfig("admin"))}
        env |= {f"NODEMEND_{name.upper()}__PORT": str(port) for name, port in self.ports.items()}
        env |= {"NODEMEND_DRAIN__SETTLE": "0s", "XDG_STATE_HOME": str(Path("state").resolve())}
        self.terminal = Terminal(env, [sandbox.programs, installer.install(["jq=1.8"])])
        self.files, self.api = Path("etc").resolve(), f"http://127.0.0.1:{self.ports['api']}"
        (self.files / "bmc").mkdir(parents=True)
        shutil.copy(rack.password_file, self.files / "bmc/password")
        shutil.copy(sandbox.control_plane.certificate, self.files / "bmc/ca.pem")
        self.terminal.stand_ins = {
            "https://{name}-bmc.mgmt.example.com": rack.bmcs.address,
            "https://nodemend.example.com:8480": self.api,
            "http://127.0.0.1:8480": self.api,
            "127.0.0.1:8470": f"127.0.0.1:{self.ports['http']}",
            "/etc/nodemend": str(self.files),
        }
        self.parts = ["worker", "controller"]

    def follow(self, before=None, instead=None):
        if any(command.line.startswith("nodemend up") for block in blocks(self.page) for command in block.commands):
            instead = {"nodemend up": lambda command: self.up(*command.line.split()[2:])} | (instead or {})
        self.terminal.follow(self.page, before, instead)

    def up(self, *arguments):
        """What `nodemend up` starts and the page needs, but sooner."""
        for part in self.parts:
            child = forks.Forked(part, [part, *arguments], env=self.terminal.env, log=self.engine.log)
            self.engine.children.append(child)
        child.wait_until(lambda: self.client.fleet() and self.client.engine().workers)
        if "api" in self.parts:
            child.wait_until(lambda: urllib3.request("GET", f"{self.api}/healthz", retries=False).status == 200)

    def up_with_settings_of(self, name):
        """For a page that begins with a running engine."""
        Path("nodemend.yaml").write_text(next(b.text for b in blocks(HOW_TO / name) if b.file == "nodemend.yaml"))
        self.up("--config", "nodemend.yaml")

    def add_database(self):
        """As `nodemend sandbox` has it: on gpu-1, with a PodDisruptionBudget that allows no eviction."""
        objects, on_first = self.cluster.objects, {"kubernetes.io/hostname": "gpu-1"}
        self.terminal.stand_ins["-n shop"] = f"-n {self.cluster.namespace}"
        self.terminal.renamed = {self.cluster.namespace: "shop"}
        objects.add_workload("StatefulSet", self.cluster.namespace, "postgres", nodeSelector=on_first)
        self.cluster.budget("postgres", "postgres", 1)

    def answering_yes(self, command):
        self.terminal.check(command._replace(line=f"{command.line} --yes"))

    def awaits(self, node, **wanted):
        return self.engine.reaches(self.nodes[node], **wanted)


@pytest.fixture(scope="module")
def rack(sandbox):
    rack = Rack(sandbox)
    with rack.bmcs:
        yield rack


@pytest.fixture
def reader(_engine, cluster, rack, request, tmp_path, monkeypatch):
    """Of the page that the test is named after."""
    monkeypatch.chdir(tmp_path)
    _engine.clear()
    yield Reader(
        HOW_TO / f"{request.function.__name__.removeprefix('test_').replace('_', '-')}.md", _engine, cluster, rack
    )
    print(_engine.log.read_text())
    _engine.stop()
    cluster.api.request("DELETE", cluster.budgets_path)


def skipped(_):
    """A command that has nothing to act on here."""


def test_every_page_is_run_here_or_says_why_not():
    run = {name.removeprefix("test_").replace("_", "-") for name in globals() if name.startswith("test_")}
    assert {page.stem for page in HOW_TO.glob("*.md")} - run == NOT_RUN.keys()


def test_the_api_server_takes_every_manifest(sandbox):
    manifests = [b.text for page in PAGES for b in blocks(page) if b.language == "yaml" and "apiVersion" in b.text]
    command = [sandbox.programs / "kubectl", "--kubeconfig", sandbox.control_plane.kubeconfig("admin"), "apply"]

    done = subprocess.run([*command, "--dry-run=server", "-f", "-"], input="---\n".join(manifests), text=True)

    assert manifests
    assert done.returncode == 0


def test_run_without_helm(reader):
    separately = (
        "export NODEMEND_REDIS_URL",
        "nodemend controller",
        "nodemend worker",
        "nodemend api",
        "nodemend flower",
    )
    reader.follow(instead=dict.fromkeys(separately, skipped))  # `up` has started such processes


def test_trial_week(reader):
    reader.follow()
    assert not reader.nodes[4].cordoned


def test_monitor(reader):
    reader.up()
    reader.follow()


def test_bmcs(reader, rack):
    reader.follow()
    assert rack.bmcs.effects("gpu-2")[-2:] == ["ForceOff", "On"]


def test_escalate(reader, rack):
    rack.bmcs.systems["gpu-4"].ignores_restart = True
    reader.terminal.stand_ins["timeout: 10m"] = "timeout: 1s"
    reader.follow()


def test_dead_node(reader, rack, monkeypatch):
    monkeypatch.setattr(rack.bmcs, "powers_on_in", 3600)  # the page shows a machine that has yet to boot
    reader.terminal.stand_ins["for: 10s"] = "for: 0s"

    def without_the_rule():
        reader.engine.stop()
        settings = yaml.safe_load(Path("nodemend.yaml").read_text())
        Path("nodemend.yaml").write_text(yaml.safe_dump(settings | {"rules": [], "budget": {"max_concurrent": 3}}))
        reader.nodes[3].die()
        reader.nodes[4].die()
        reader.up("--config", "nodemend.yaml")

    reader.follow(
        before={"nodemend status": reader.nodes[2].die, "nodemend fence gpu-3": without_the_rule},
        instead={"nodemend fence gpu-4": reader.answering_yes},
    )
    assert reader.nodes[3].event("Fenced")
    assert reader.nodes[4].event("OffConfirmed")


def test_burn_in(reader):
    reader.nodes[5].annotate({f"{FAILS}burn-in": "GPU 3: memory test: Fail, 14 uncorrectable ECC errors"})
    reader.follow(instead={"kubectl create namespace": skipped})  # the tests' sandbox has it


def test_repaired_node(reader):
    reader.nodes[5].annotate({f"{FAILS}burn-in": "GPU 3: Fail"})
    reader.up_with_settings_of("burn-in.md")
    reader.client.submit("gpu-5", "reboot")
    reader.awaits(5, state="parked")
    reader.nodes[5].annotate({f"{FAILS}burn-in": None})

    reader.follow()

    assert not reader.nodes[5].cordoned


def test_tickets(reader, receivers):
    (folder := reader.files / "notify").mkdir()
    (folder / "tickets-url").write_text(f"http://{receivers.address}/tickets")
    (folder / "slack-url").write_text(f"json://{receivers.address}/chat")
    (folder / "secret").write_text("a secret")
    reader.terminal.stand_ins |= {
        "-n nodemend ": f"-n {reader.cluster.namespace} ",
        "--from-file=": f"--from-file={folder}/",
    }
    reader.terminal.renamed = {"JSON": "Slack"}

    reader.follow()
    reader.client.submit("gpu-5", "cordon").wait(30)
    reader.client.park("gpu-5")

    assert receivers.await_event("tickets", reader.nodes[5], "parked")["data"]["title"] == "prod: gpu-5 is parked"


def test_health_events(reader):
    Path("event.json").write_text(next(block.text for block in blocks(reader.page) if block.language == "json"))
    reader.follow()


def test_alerts(reader):
    reader.terminal.stand_ins |= {"https://nodemend.example:8470": "http://127.0.0.1:1"}  # no Alertmanager reads it
    reader.follow()


def test_conditions(reader):
    reader.follow()
    assert reader.nodes[6].get() is None


def test_protect_nodes(reader):
    reader.follow(before={"kubectl delete": lambda: until(lambda: reader.nodes[6].finalizers)})
    assert reader.nodes[6].get() is None


def test_gates(reader):
    reader.follow()


def test_limits(reader):
    reader.follow(before={"nodemend pause": lambda: reader.awaits(4, state="held")})


def test_stuck_run(reader):
    reader.add_database()
    reader.up()
    reader.client.submit("gpu-1", "reboot", reason="new BIOS")

    reader.follow()

    assert not reader.nodes[1].cordoned


def test_roll_a_kernel(reader):
    reader.add_database()
    reader.up_with_settings_of("roll-a-kernel.md")
    *steps, preparation = [block.commands for block in blocks(reader.page) if block.commands]
    (plan,), (start,), (watch,), (cancel,) = steps
    reader.terminal.run("kubectl cordon gpu-1 gpu-2 gpu-5 gpu-6")  # so that the job lands where the page has it
    for command in preparation:
        reader.terminal.check(command)
    jobs = "/apis/batch/v1/namespaces/default/jobs"
    until(lambda: reader.cluster.objects.get(f"{jobs}/train")["status"].get("ready") == 2)
    reader.terminal.run("kubectl uncordon gpu-1 gpu-2 gpu-5 gpu-6")

    reader.terminal.check(plan)
    reader.answering_yes(start)
    reader.terminal.stand_ins["eea6d0fe3e72"] = reader.client.status("gpu-2").batch
    reader.terminal.check(watch)
    reader.client.pause()
    reader.terminal.stand_ins["eea6d0fe3e72"] = reader.client.submit_batch(["gpu-2", "gpu-3"], "reboot").id
    reader.awaits(3, code="Paused")
    reader.terminal.check(cancel)

    reader.cluster.api.request("DELETE", jobs, {"propagationPolicy": "Background"})
    assert {node.get()["status"]["nodeInfo"]["kernelVersion"] for node in reader.nodes.values()} == {"6.8.0"}


def test_team_access(reader):
    reader.parts.append("api")
    reader.cluster.node(name="db-1")
    reader.follow()


def test_console(reader):
    """Only its commands. tests/console/ has a browser."""
    reader.terminal.stand_ins["https://flower.example.com"] = "http://127.0.0.1:1"
    reader.follow(instead={"kubectl -n nodemend port-forward": skipped})


def test_script(reader):
    reader.parts.append("api")
    reader.up()
    reader.follow(before={"curl": lambda: reader.terminal.env.update(NODEMEND_TOKEN=token_of(reader.cluster.sandbox))})
    assert reader.awaits(4, state="succeeded").requested_by == "admin"
