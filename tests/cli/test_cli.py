import json
import os
import pty
import subprocess
import sys

import pytest

from nodemend._programs.child import free_port
from tests.harness.engine import NODEMEND, cli
from tests.harness.waiting import until


def test_wait_prints_plain_lines_in_a_pipe(engine, cluster):
    node = cluster.node(pods_stop_in=0.3)
    node.pod()

    result = engine.cli("reboot", f"node/{node.name}", "--wait", "--param", "power=cycle")

    assert (result.returncode, result.stderr) == (0, "")
    assert "\x1b" not in result.stdout
    assert result.stdout.splitlines()[-1].endswith(f"succeeded {node.name}: rebooted, verified and back in service")
    assert node.signals()[0]["params"] == {"power": "cycle"}


def test_wait_redraws_a_table_on_a_terminal(engine, cluster):
    node = cluster.node(platform_acts_in=0.3)
    ours, theirs = pty.openpty()
    env = {key: value for key, value in engine.env.items() if key != "NO_COLOR"} | {"TERM": "xterm", "COLUMNS": "80"}

    with subprocess.Popen([*NODEMEND, "reboot", node.name, "--wait"], env=env, stdout=theirs) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"), os.fdopen(ours, "rb", 0) as terminal:  # noqa: PT012
            while True:
                shown += terminal.read(4096)

    assert process.returncode == 0
    assert b"\x1b[2K" in shown
    assert b"succeeded" in shown.rpartition(b"NODE")[2]


def test_a_failed_run_exits_1_and_json_is_one_document(engine, cluster):
    good, bad = cluster.node(), cluster.node(platform_acts_in=None)

    result = engine.cli("reboot", good.name, bad.name, "--wait", "-o", "json", "--policy", "remediate.timeout=2s")

    assert result.returncode == 1
    assert [(run["node"], run["state"]) for run in json.loads(result.stdout)] == [
        (good.name, "succeeded"),
        (bad.name, "failed"),
    ]
    assert [run["node"] for run in json.loads(engine.cli("status", "-o", "json").stdout)["runs"]] == [bad.name]
    assert json.loads(engine.cli("park", bad.name, "-o", "json").stdout)[0]["state"] == "parked"
    bad.behave(platform_acts_in=0)
    assert engine.cli("retry", bad.name, "--wait").returncode == 0


def test_an_unknown_node_exits_1_even_without_wait(engine):
    result = engine.cli("drain", "nowhere")

    assert result.returncode == 1
    assert "the cluster has no such node" in result.stdout


def test_one_refusal_does_not_stop_a_command_for_the_other_nodes(engine, cluster):
    idle, held = cluster.node(), cluster.node()
    engine.submit(held, "cordon").wait(45)

    result = engine.cli("release", idle.name, held.name)

    assert (result.returncode, result.stderr) == (1, f"nodemend: {idle.name}: it has no run to release\n")
    assert not held.cordoned


def test_a_reason_stays_text_in_the_status(engine, cluster):
    node = cluster.node()
    engine.submit(node, "cordon", reason="[bold]hot[/] \x1b[2J :fire:").wait(45)

    assert r"[bold]hot[/] \x1b[2J :fire:" in engine.cli("status", node.name).stdout


def test_status_watch_prints_each_change_in_a_pipe(engine, cluster, tmp_path):
    node, shown = cluster.node(platform_acts_in=None), tmp_path / "shown"
    engine.submit(node)

    with (
        shown.open("w") as file,
        subprocess.Popen([*NODEMEND, "status", "-w"], env=engine.env, stdout=file) as watching,
    ):
        try:
            until(lambda: "has not picked up" in shown.read_text())
            node.reboot()
            until(lambda: "back in service" in shown.read_text())
        finally:
            watching.kill()

    assert shown.read_text().count("reboot requested") == 1


def test_commands_say_that_no_controller_is_running_and_lose_nothing(stopped, cluster):
    node = cluster.node()

    results = [stopped.cli(*command) for command in (["cordon", node.name], ["status"], ["release", node.name])]

    assert [result.returncode for result in results] == [0, 0, 1]
    assert all("no controller is running" in result.stderr for result in results)
    stopped.restart({})
    assert stopped.reaches(node, code="Released")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["reboot", "gpu-1", "GPU_7"], "node: 'GPU_7' is not a node name"),
        (["reboot", "gpu-1", "--policy", "drain.timeout=30"], "policy.drain.timeout: '30' is not a duration"),
        (["reboot", "gpu-1", "--policy", "drain.timout=3m"], "did you mean timeout?"),
        (["reboot", "gpu-1", "--policy", "verify.labels.a b=c"], "is not a label key"),
        (["reboot", "gpu-1", "--param", "cycle"], "is not KEY=VALUE"),
        (["reboot", "gpu-1", "--reason", "x" * 600], "reason: 600 characters are too many"),
        (["reboot"], "name a node, or give --selector"),
        (["reboot", "-l", "", "--yes"], "would match every node"),
        (["cancel", "-l", "a b"], "not a selector term"),
        (["history", "--since", "yesterday"], "neither a duration"),
        (["history", "--outcome", "faild"], "did you mean failed?"),
        (["status", "--redis-url", "redis://:secret@host:port"], "not a Redis URL"),
        (["status", "--context", "elsewhere"], "elsewhere"),
        (["up", "--set", "node_selector=a=b=c"], "node_selector: 'a=b=c' is not a selector term"),
        (["config", "check", "--set", "drain.timeout=1h", "--set", "drain={}"], "both whole and key by key"),
        (["config", "check", "--set", "drain={}", "--set", "drain.timeout=1h"], "both whole and key by key"),
        (["config", "check", "missing.yaml"], "missing.yaml: No such file"),
        (["config", "check", "--set", "remediate.provider=labl"], "did you mean label?"),
    ],
)
def test_bad_input_exits_2_with_one_sentence_and_queues_nothing(stopped, arguments, said):
    result = stopped.cli(*arguments)

    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
    assert said in result.stderr
    assert "secret" not in result.stderr
    assert stopped.keys() == []


def test_redis_out_of_reach_is_one_sentence_without_the_password():
    result = cli("status", env=os.environ | {"NODEMEND_REDIS_URL": f"redis://:hunter2@127.0.0.1:{free_port()}"})

    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "cannot use Redis at 127.0.0.1" in result.stderr
    assert "hunter2" not in result.stderr


def test_the_api_server_out_of_reach_is_one_sentence(sandbox, tmp_path):
    config = json.loads(sandbox.control_plane.kubeconfig("admin").read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{free_port()}"
    (tmp_path / "config").write_text(json.dumps(config))

    result = cli("up", env=os.environ | {"KUBECONFIG": str(tmp_path / "config")})

    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "cannot reach the API server at 127.0.0.1" in result.stderr


@pytest.mark.parametrize(("enabled", "status"), [("true", 2), ("false", 0)])
def test_config_check_asks_for_flowers_password_only_if_it_is_enabled(enabled, status):
    flags = ["--set", "flower.host=192.0.2.1", "--set", f"flower.enabled={enabled}"]

    assert cli("config", "check", *flags, env=os.environ).returncode == status


def test_a_workers_check_takes_the_flags_that_the_worker_takes(engine):
    flags = ["--set", f"redis_url={engine.sandbox.redis_url}"]

    assert cli("worker", "--check", *flags, env=os.environ).returncode == 0


@pytest.mark.parametrize(
    ("rows", "status", "said"),
    [("a,bmc-a\n", 0, ""), ("a,bmc-a\na,bmc-b\n", 2, "line 3"), (None, 0, "cannot read inventory")],
)
def test_config_check_reads_an_inventory_if_it_is_here(tmp_path, rows, status, said):
    inventory, file = tmp_path / "machines.csv", tmp_path / "settings.json"
    if rows:
        inventory.write_text(f"node,address\n{rows}")
    file.write_text(json.dumps({"providers": {"bmc": {"type": "redfish", "inventory": str(inventory)}}}))

    result = cli("config", "check", file, env=os.environ)

    assert (result.returncode, said in result.stderr, bool(result.stderr)) == (status, True, bool(said))


def test_config_check_hides_secrets_and_schema_is_json():
    env = os.environ | {"NODEMEND_REDIS_URL": "redis://:hunter2@redis", "NODEMEND_DRAIN__TIMEOUT": "90m"}

    checked, schema = cli("config", "check", "-o", "json", env=env), cli("config", "schema", env=env)

    assert json.loads(checked.stdout)["drain"]["timeout"] == "1h30m"
    assert "hunter2" not in checked.stdout
    assert json.loads(schema.stdout)["$defs"]["Drain"]["properties"]["timeout"]["default"] == "30m"


def test_the_client_and_status_load_neither_celery_nor_kubernetes(stopped):
    command = [sys.executable, "-X", "importtime", "-m", "nodemend", "status"]

    imports = subprocess.run(command, env=stopped.env, capture_output=True, text=True, check=True).stderr

    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in imports.splitlines()}
    assert "redis" in loaded
    assert not loaded & {"celery", "kubernetes"}


def test_text_that_the_locale_lacks_is_spelled_out(tmp_path):
    (file := tmp_path / "nodemend.yaml").write_text("remediate: {params: {site: Z\u00fcrich}}", encoding="utf-8")
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    done = subprocess.run([*NODEMEND, "config", "check", file], env=env, capture_output=True, check=False)

    assert (done.returncode, b"Z\\xfcrich" in done.stdout) == (0, True)
