"""`nodemend up` with nothing but a kubeconfig, and what Flower shows of it."""

import json
import re
import stat
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from nodemend import Client, UnavailableError
from nodemend._programs.child import Child, free_port
from tests.harness.engine import NODEMEND, cli
from tests.harness.waiting import until


@pytest.fixture
def up(stopped, monkeypatch):
    with tempfile.TemporaryDirectory(prefix="state-") as state:
        monkeypatch.setenv("XDG_STATE_HOME", state)
        env = {key: value for key, value in stopped.env.items() if key != "NODEMEND_REDIS_URL"} | {
            "XDG_STATE_HOME": state
        }
        port = free_port()
        flags = [f"--set={flag}" for flag in (f"flower.port={port}", f"http.port={free_port()}", "drain.settle=0s")]
        with Child("up", [*NODEMEND, "up", *flags, "--set=budget.max_concurrent=5"], env=env, log=stopped.log) as child:
            child.wait_until(lambda: Client().engine().workers and Client().engine().controller)
            yield SimpleNamespace(child=child, env=env, state=Path(state), flower=f"http://127.0.0.1:{port}")


def rows(up, run):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError):
        tasks = json.load(opener.open(f"{up.flower}/api/tasks"))
        return {task["name"]: task for uuid, task in tasks.items() if uuid.startswith(run.id)}
    return None


def states(up, run):
    return {name.removeprefix("nodemend."): row["state"] for name, row in rows(up, run).items() if name}


def test_up_runs_a_private_redis_that_the_client_and_the_commands_find(up, cluster):
    first, second = cluster.node(), cluster.node()

    assert Client().submit(first.name, "reboot").wait(45).state == "succeeded"
    assert cli("reboot", second.name, "--wait", "--context", "sandbox", env=up.env).returncode == 0

    [socket] = up.state.glob("nodemend/*/redis.sock")
    assert stat.S_IMODE(socket.stat().st_mode) == 0o600
    again = cli("up", env=up.env)
    assert (again.returncode, again.stderr) == (1, "nodemend: `nodemend up` is already running for this cluster\n")
    up.child.stop()
    assert up.child.exit_code == 0
    with pytest.raises(UnavailableError, match="start `nodemend up`"):
        Client()


def test_flower_has_a_row_for_each_stage_and_one_for_a_timeout(up, cluster):
    node, client = cluster.node(), Client()
    pod = node.guarded_pod()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    up.child.wait_until(lambda: json.load(opener.open(f"{up.flower}/api/workers?status=1")))  # it hears events now

    run = client.submit(node.name, "reboot")
    until(lambda: states(up, run) == {"drain": "RETRY"}, lambda: rows(up, run))
    until(lambda: pod.full_name in rows(up, run)["nodemend.drain"]["exception"])
    assert rows(up, run)["nodemend.drain"]["exception"].startswith(f"DrainBlocked: {node.name}: drain blocked")
    client.cancel(node.name)
    until(lambda: states(up, run) == {"drain": "REVOKED"}, lambda: rows(up, run))

    run = client.submit(node.name, "reboot", policy={"drain": {"timeout": "2s"}})
    until(lambda: states(up, run) == {"drain": "FAILURE", "timeout": "SUCCESS"}, lambda: rows(up, run))
    assert "drain timed out" in rows(up, run)["nodemend.timeout"]["result"]

    cluster.open_budget()
    run = client.retry(node.name)
    stages = ["drain", "detach_volumes", "remediate", "verify", "restore"]
    until(lambda: states(up, run) == dict.fromkeys(stages, "SUCCESS"), lambda: rows(up, run))
    assert {(row["args"], row["worker"].partition("@")[0]) for row in rows(up, run).values()} == {
        (f"{node.name} reboot", "nodemend")
    }


def test_up_names_the_machines_that_it_leaves_off(stopped, cluster, rack, monkeypatch):
    off, on = rack.node(cluster), rack.node(cluster, hung=True)
    monkeypatch.setattr(rack.bmcs, "powers_off_in", 3600)
    stopped.configure({"providers": {"bmc": rack.provider}, "flower": {"enabled": False}})

    with Child("up", [*NODEMEND, "up", "--config", stopped.config], env=stopped.env, log=stopped.log):
        stopped.submit(off, remediate={"provider": "bmc"})
        stopped.submit(on, remediate={"steps": [{"provider": "bmc", "method": "restart"}]})
        until(lambda: rack.calls(off) and rack.calls(on))

    assert re.findall(r"(\S+): its machine may be off", stopped.log.read_text()) == [off.name]
