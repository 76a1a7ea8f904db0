"""`nodemend sandbox`, run as a user with a cluster of their own runs it."""

import json
import os
import re
import select
import shlex
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import urllib3
from platformdirs import user_cache_path

from nodemend._programs import child, installer
from tests.harness.engine import NODEMEND, cli, xid
from tests.harness.sandbox_command import usual_ports_taken
from tests.harness.waiting import until


class Terminal:
    """The command as a foreground job, with a home and a temporary folder of its own."""

    def __init__(self, folder, users_port):
        self.folder, self.temp, self.output = folder, folder / "tmp", folder / "output"
        self.kubeconfigs = [folder / ".kube/config", folder / ".kube/named"]
        self.temp.mkdir()
        (folder / ".kube").mkdir()
        config = {
            "current-context": "own",
            "clusters": [{"name": "own", "cluster": {"server": f"http://127.0.0.1:{users_port}"}}],
            "contexts": [{"name": "own", "context": {"cluster": "own"}}],
        }
        for file in self.kubeconfigs:
            file.write_text(json.dumps(config))
        self.env = os.environ | {
            "HOME": str(folder),
            "TMPDIR": str(self.temp),
            "XDG_CACHE_HOME": str(user_cache_path()),
            "KUBECONFIG": str(self.kubeconfigs[1]),
            "NODEMEND_REDIS_URL": f"redis://127.0.0.1:{users_port}",
        }

    def start(self, *arguments):
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                [*NODEMEND, "sandbox", *arguments],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                # A test run in the background ignores SIGINT, and would pass that on.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def wait_for(self, condition):
        until(lambda: self.process.poll() is not None or condition(), self.output.read_text, seconds=120)
        assert self.process.poll() is None, self.output.read_text()

    def processes(self):
        """Found by their working directory, which an orphan keeps."""
        return [
            found
            for found in psutil.process_iter(["cwd"])
            if Path(found.info["cwd"] or "/").is_relative_to(self.folder)
        ]

    def runs(self, program):
        """Whether the program, or the nodemend command of that name, has been started."""
        with suppress(psutil.Error):
            children = psutil.Process(self.process.pid).children(recursive=True)
            return any(one.name() == program or program in one.cmdline() for one in children)

    def kubeconfig_states(self):
        return [(file.read_bytes(), file.stat().st_mtime_ns) for file in self.kubeconfigs]

    def press_ctrl_c_and_find_nothing_left(self):
        os.killpg(self.process.pid, signal.SIGINT)
        until(lambda: self.process.poll() is not None, self.output.read_text)
        until(lambda: not self.processes(), self.processes)
        assert list(self.temp.iterdir()) == []
        assert self.process.returncode == 130
        assert "Traceback" not in self.output.read_text()


@pytest.fixture
def users_server():
    """Stands where the user's own API server and Redis are."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture
def terminal(tmp_path, users_server):
    installer.install(installer.CONTROL_PLANE)
    terminal = Terminal(tmp_path, users_server.getsockname()[1])
    with usual_ports_taken():
        yield terminal
        for process in terminal.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        terminal.process.wait()


def test_it_works_on_loopback_apart_from_the_users_cluster_until_ctrl_c(terminal, users_server):
    before = terminal.kubeconfig_states()
    terminal.start()
    terminal.wait_for(lambda: "The console is at" in terminal.output.read_text())
    said = terminal.output.read_text()
    env = terminal.env | dict(shlex.split(line)[0].split("=", 1) for line in re.findall(r"export (.*)", said))

    kubectl = shlex.split(re.search(r"(?m)^ +(.*kubectl.* get nodes)$", said)[1])
    nodes = subprocess.run(kubectl, env=env, capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"(?m)^gpu-\d+", nodes)) == {f"gpu-{number}" for number in range(1, 97)}
    reboot = cli(*re.search(r"nodemend (reboot .*)", said)[1].split(), env=env)
    assert reboot.returncode == 0, reboot.stdout + reboot.stderr
    assert "rebooted, verified and back in service" in reboot.stdout
    intake = re.search(r"Health events go to (\S+)", said)[1]
    assert urllib3.request("POST", intake, json=xid("gpu-3", isFatal=False)).json() == {"accepted": 1}
    flower = re.search(r"Flower is at (\S+)", said)[1]
    assert urllib3.request("GET", flower, retries=urllib3.Retry(45, backoff_factor=0.1, backoff_max=1)).status == 200
    api, code = re.search(r"The console is at (\S+)/#(\S+)", said).groups()
    assert urllib3.request("POST", f"{api}/api/v1/sign-in", headers={"Authorization": f"Bearer {code}"}).status == 200
    terminal.wait_for(lambda: f"The next link to the console is {api}/#nodemend-link-" in terminal.output.read_text())

    listening = [
        (process.name(), connection.laddr)
        for process in terminal.processes()
        for connection in process.net_connections("inet")
        if connection.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)
    ]
    assert {"etcd", "kube-apiserver", "redis-server"} < {name for name, _ in listening}
    assert {address.ip for _, address in listening} == {"127.0.0.1"}, listening
    assert list(terminal.temp.iterdir())

    terminal.press_ctrl_c_and_find_nothing_left()
    assert terminal.kubeconfig_states() == before
    assert select.select([users_server], [], [], 0)[0] == [], "something connected to the user's own servers"


@pytest.mark.parametrize("starting", ["redis-server", "kube-apiserver", "controller"])
def test_ctrl_c_during_start_up_leaves_nothing(terminal, starting):
    terminal.start()
    terminal.wait_for(lambda: terminal.runs(starting))

    terminal.press_ctrl_c_and_find_nothing_left()


def test_ctrl_c_while_a_program_is_being_started_leaves_no_process(monkeypatch):
    monkeypatch.setattr(child, "_dying_with_us", lambda: lambda: os.kill(os.getppid(), signal.SIGINT))
    before, handler = set(psutil.Process().children()), signal.signal(signal.SIGINT, signal.default_int_handler)

    try:
        with pytest.raises(KeyboardInterrupt):
            child.Child("sleep", ["sleep", "60"])
    finally:
        signal.signal(signal.SIGINT, handler)

    assert set(psutil.Process().children()) <= before


def test_kill_9_leaves_no_process(terminal):
    terminal.start("--nodes", "6")
    terminal.wait_for(lambda: "The console is at" in terminal.output.read_text())
    assert set(terminal.processes()) > set(psutil.Process(terminal.process.pid).children(recursive=True)) != set()

    terminal.process.kill()

    until(lambda: not terminal.processes(), terminal.processes)
