"""examples/gpu-fleet.yaml: its rules against NVIDIA's guidance, its scripts with stand-ins, and whole repairs."""

import re
import shutil
import subprocess

import pytest
import yaml

from nodemend._decisions.faults.event_rules import judge
from nodemend._intake.alerts import parse_alerts
from nodemend._intake.events import parse_batch
from nodemend._kube import pod_specs
from nodemend.config.loading import load_settings
from tests.decisions.one_node import HEALTHY
from tests.harness import jobs
from tests.harness.engine import xid
from tests.harness.paths import ROOT
from tests.harness.publishers import alert, webhook
from tests.harness.rack import OFF_AND_ON
from tests.harness.waiting import until

EXAMPLE = ROOT / "examples/gpu-fleet.yaml"
SETTINGS = load_settings(EXAMPLE)
GPU_NODE = {"nvidia.com/gpu.present": "true"}


def numbers(text):
    ranges = (part.split("-") for part in re.findall(r"\d+(?:-\d+)?", text))
    return [number for ends in ranges for number in range(int(ends[0]), int(ends[-1]) + 1)]


# The Immediate Action in NVIDIA's Xid catalog, and what it comes to here. Every other XID is CONTACT_SUPPORT.
CATALOG = [
    ("RESTART_APP", "8 11 13 25 31 32 39-41 60 68-72 75-77 80 82-86 88 89 94 96-105 126-135 139", None),
    ("IGNORE", "14 37 38 43 44 63 66 67 92 93 106-108 121 137 141 152 153 157 160 161", None),
    ("WORKFLOW_XID_45", "45", None),
    ("RESET_GPU", "46 62 64 95 109 110 119 120 136 140 143 155 156 158", "reboot"),
    ("RESTART_BM", "79", "reboot"),
    ("RESTART_VM", "151", "reboot"),
    ("WORKFLOW_XID_48", "48", "reboot"),
    ("WORKFLOW_NVLINK_ERR", "74", "reboot"),
    ("CHECK_UVM", "159", "reboot"),
    ("CHECK_MECHANICALS", "54", "drain"),
    ("UPDATE_SWFW", "78", "drain"),
    ("", "162 163", None),
    ("", "171 172", "reboot"),
    ("", "164-170", "drain"),
]
DECODED = numbers("144-150 154")
GUIDANCE = dict.fromkeys(set(range(1, 200)) - set(DECODED), ("CONTACT_SUPPORT", "drain")) | {
    code: (bucket, action) for bucket, codes, action in CATALOG for code in numbers(codes)
}
# What NVSentinel recommends for each. It has CONTACT_SUPPORT for the rest, even for 45.
RECOMMENDED = {"RESTART_APP": "NONE", "IGNORE": "NONE", "RESTART_BM": "RESTART_BM", "RESTART_VM": "RESTART_VM"}
RECOMMENDED |= {"RESET_GPU": "COMPONENT_RESET", "WORKFLOW_XID_48": "COMPONENT_RESET"}
SYSLOG, DCGM, NIC = "syslog-health-monitor", "gpu-health-monitor", "nic-health-monitor"


def fields(agent, check, code, recommended):
    codes = [str(code)] if code else []
    about = {"agent": agent, "checkName": check, "errorCode": codes}
    return about | {"recommendedAction": recommended, "isFatal": recommended != "NONE"}


def for_event(*given):
    [event] = parse_batch(xid("gpu-7", **fields(*given)))
    return judge(event, GPU_NODE, SETTINGS)[0]


def for_alert(name, **labels):
    document = webhook(alert(name, Hostname="gpu-7", gpu="3", **labels))
    [event] = parse_alerts(document, SETTINGS.alertmanager.node_labels)
    return judge(event, GPU_NODE, SETTINGS)[0]


def test_each_xid_gets_what_nvidias_catalog_says_from_either_source():
    wanted = {code: action for code, (_, action) in GUIDANCE.items()}

    logged = {
        code: for_event(SYSLOG, "SysLogsXIDError", code, RECOMMENDED.get(bucket, "CONTACT_SUPPORT"))
        for code, (bucket, _) in GUIDANCE.items()
    }

    assert logged == wanted
    assert {code: for_alert("GpuXid", err_code=str(code)) for code in GUIDANCE} == wanted


def test_an_application_error_starts_nothing_whatever_its_monitor_recommends():
    assert {for_event(SYSLOG, "SysLogsXIDError", code, "RESTART_BM") for code in (13, 31, 43, 45, 68, 94)} == {None}


def test_the_manual_has_the_same_table():
    rows = re.findall(
        r"(?m)^\| ([\d, -]+) \|.+\| (Nothing|Reboot|Park) \|$", (ROOT / "docs/reference/gpu-fleet.md").read_text()
    )
    actions = {"Nothing": None, "Reboot": "reboot", "Park": "drain"}

    listed = {code: actions[word] for codes, word in rows for code in numbers(codes)}

    assert listed == {code: action for _, codes, action in CATALOG for code in numbers(codes)}


@pytest.mark.parametrize(
    ("agent", "check", "code", "recommended", "action"),
    [
        (SYSLOG, "SysLogsXIDError", "145.RLW_REMAP", "NONE", None),
        (SYSLOG, "SysLogsXIDError", "149.NETIR_LINK_EVT", "COMPONENT_RESET", "reboot"),
        (SYSLOG, "SysLogsXIDError", "149", "CONTACT_SUPPORT", "drain"),
        (SYSLOG, "SysLogsXIDError", "154", "NONE", None),
        (SYSLOG, "SysLogsXIDError", "154", "RESTART_BM", "reboot"),
        (SYSLOG, "SysLogsXIDError", "154", "CONTACT_SUPPORT", "drain"),
        (SYSLOG, "SysLogsGPUFallenOff", "GPU_FALLEN_OFF_BUS", "RESTART_BM", "reboot"),
        (SYSLOG, "SysLogsSXIDError", "20034", "CONTACT_SUPPORT", "reboot"),
        (SYSLOG, "SysLogsSXIDError", "22013", "NONE", None),
        (SYSLOG, "SysLogsNICDriverError", "health_poll_failed", "REPLACE_VM", "reboot"),
        (SYSLOG, "SysLogsNICDriverError", "netdev_watchdog", "NONE", None),
        (DCGM, "GpuMemWatch", "DCGM_FR_PENDING_ROW_REMAP", "COMPONENT_RESET", "reboot"),
        (DCGM, "GpuMemWatch", "DCGM_FR_ROW_REMAP_FAILURE", "CONTACT_SUPPORT", "drain"),
        (DCGM, "GpuNvlinkWatch", "DCGM_FR_NVLINK_DOWN", "RESTART_VM", "reboot"),
        (DCGM, "GpuPowerWatch", "DCGM_FR_CLOCK_THROTTLE_POWER", "NONE", None),
        (DCGM, "GpuDcgmConnectivityFailure", "", "CONTACT_SUPPORT", None),
        (NIC, "InfiniBandStateCheck", "", "REPLACE_VM", "drain"),
        (NIC, "EthernetStateCheck", "", "REPLACE_VM", "drain"),
        (NIC, "InfiniBandDegradationCheck", "", "NONE", None),
    ],
)
def test_other_events(agent, check, code, recommended, action):
    assert for_event(agent, check, code, recommended) == action


def test_other_alerts():
    assert [for_alert(name) for name in ("GpuRowRemapFailed", "GpuTooHot", "GpuIdle")] == ["drain", "cordon", None]
    assert {for_alert("GpuXid", err_code=str(code)) for code in (0, *DECODED)} == {None}
    assert for_alert("GpuXid") is None, "an old exporter does not say which, and most XIDs are an application's"


TOOLS = ["awk", "cat", "cp", "grep", "mkdir", "mktemp", "mv", "rmdir", "tail", "tee", "timeout"]
GPUS = "".join(
    f"{n}, 00000000:{n}B:00.0, GPU-{str(n) * 8}-5e1f-4c4c-9d2a-179bcfa61660, 165292200{n}\n" for n in range(8)
)
TESTS = ["software", "memory", "diagnostic", "nvbandwidth", "pcie", "memory_bandwidth", "targeted_power"]
MISMATCH = "A memory mismatch was detected on GPU 3, but no error was reported by CUDA or NVML."
STAND_INS = {
    "nvidia-smi": 'case "$1" in --query-gpu=*) printf %s "$GPUS" ;; esac',
    "nv-hostengine": ": > started",
    "dcgmi": '[ -e started ] || exit 255; [ "$1" = diag ] || exit 0; printf %s "$TABLE"; exit "$CODE"',
    "chroot": 'ROOT="$1"; export ROOT; program="$2"; shift 2; exec "$ROOT/usr/bin/$program" "$@"',
    "dmesg": "echo 'NVRM: Xid (PCI:0000:3b:00): 79'",
    "sleep": "",
    "sync": "",
}
REPORT = 'echo "report $3" > "$ROOT$2.gz"'


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def container(job):
    return pod_specs.checked(SETTINGS.jobs[job].pod)["containers"][0]


def run_script(folder, job, programs=None, **variables):
    """Returns the exit code and the termination message. Its PATH has only stand-ins and the tools above."""
    spec = container(job)
    for name, script in (STAND_INS | (programs or {})).items():
        if script is not None:
            program(folder / "bin" / name, script)
    for name in TOOLS:
        (folder / "bin" / name).symlink_to(shutil.which(name))
    env = {one["name"]: one["value"] for one in spec["env"]}
    env |= {name: f"{folder}{value}" for name, value in env.items() if value.startswith("/")}
    env |= {"NODEMEND_NODE": "gpu-7", "NODEMEND_RUN": "62a21ad571e8", "NODEMEND_FAULT": "XID 79", "GPUS": GPUS}
    for name in ("dev", "work", "host/tmp"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    env |= variables | {"PATH": str(folder / "bin")}
    done = subprocess.run(["/bin/sh", *spec["command"][1:]], cwd=folder / "work", env=env, timeout=30)
    return done.returncode, (folder / "dev/termination-log").read_text()


def table(warning=MISMATCH, **results):
    """As DCGM 4 prints it. Each keyword is a test, with the GPUs that did not pass it."""
    rows = [("Diagnostic", "Result"), ("DCGM Version", "4.5.2")]
    for test in TESTS:
        odd = results.get(test, {})
        rows.append((test, "Fail" if "Fail" in odd.values() else "Skip" if len(odd) == 8 else "Pass"))
        for gpu in range(8):
            rows.append(("", f"GPU{gpu}: {odd.get(gpu, 'Pass')}"))
            if odd.get(gpu) == "Fail":
                rows += [
                    ("" if at else f"Warning: GPU{gpu}", warning[at : at + 45]) for at in range(0, len(warning), 45)
                ]
    lines = [f"| {name:<25} | {result:<46} |" for name, result in rows]
    lines.insert(1, f"|{'-----  Metadata  ':-<27}+{'':-<48}|")
    return "\n".join(["Successfully ran diagnostic for group.", *lines, f"+{'':-<27}+{'':-<48}+\n"])


def everywhere(result):
    return dict.fromkeys(range(8), result)


@pytest.mark.parametrize("job", ["logs", "burn-in"])
def test_the_kubelet_leaves_a_script_as_it_is_and_its_paths_are_rooted(job):
    spec = container(job)
    script = spec["command"][-1]

    assert re.findall(r"\$\$|\$\(\w+\)", script) == []
    assert set(re.findall(r"""(?:[\s=>]["']?)(/\w[\w/]*)""", script)) <= {"/var/log/nodemend/"}  # which gets $HOST


def test_a_burn_in_that_passes_names_what_was_skipped(tmp_path):
    said = run_script(tmp_path, "burn-in", TABLE=table(nvbandwidth=everywhere("Skip")), CODE="0")

    assert said == (0, "DCGM skipped nvbandwidth\nThe burn-in passed on 8 GPUs\n")


@pytest.mark.parametrize(("test", "code"), [("memory", "226"), ("memory", "205"), ("pcie", "0"), ("software", "205")])
def test_a_failed_test_blames_the_machine_and_names_the_gpu(tmp_path, test, code):
    status, summary = run_script(tmp_path, "burn-in", TABLE=table(**{test: {3: "Fail"}}), CODE=code)

    assert status == 1
    assert summary.splitlines() == [
        f"{test}, Warning: GPU3: {MISMATCH}",
        "GPU3 is 00000000:3B:00.0, GPU-33333333-5e1f-4c4c-9d2a-179bcfa61660, 1652922003",
        f"The burn-in failed: {test} GPU3",
    ]


def test_the_summary_of_a_broken_board_fits_into_a_ticket(tmp_path):
    broken = table(MISMATCH * 6, memory=everywhere("Fail"), pcie=everywhere("Fail"))

    status, summary = run_script(tmp_path, "burn-in", TABLE=broken, CODE="226")

    assert (status, len(summary) < 1500, len(summary.splitlines()) <= 20) == (1, True, True)


def test_a_gpu_that_is_off_the_bus_blames_the_machine(tmp_path):
    status, summary = run_script(tmp_path, "burn-in", {"nvidia-smi": "echo 'GPU 0000:3B:00.0 is lost'; exit 15"})

    assert (status, summary.splitlines()[0]) == (1, "GPU 0000:3B:00.0 is lost")


@pytest.mark.parametrize(
    ("programs", "variables", "why"),
    [
        ({"nvidia-smi": None}, {}, "nvidia-smi exited with 127"),
        ({"nvidia-smi": "exit 12"}, {}, "nvidia-smi exited with 12"),
        ({}, {"GPUS": ""}, "sees no GPU"),
        ({"nv-hostengine": "echo 'no libdcgm'; exit 1"}, {}, "no libdcgm"),
        ({"nv-hostengine": ""}, {}, "does not answer"),
        ({"dcgmi": None}, {}, "not found"),
        ({}, {"TABLE": "Error: Detected unsupported Cuda version\n", "CODE": "226"}, "unsupported Cuda version"),
        ({}, {"CODE": "139"}, "dcgmi exited with 139"),
        ({}, {"TABLE": table("No permission", software=everywhere("Fail")), "CODE": "226"}, "No permission"),
        ({}, {"TABLE": table(memory=everywhere("Skip"))}, "memory passed on only 0 of 8"),
        ({}, {"TABLE": table(diagnostic={5: "Skip"})}, "diagnostic passed on only 7 of 8"),
        ({}, {"TABLE": "| GPU Memory | Pass - All |\n"}, "software passed on only 0 of 8"),  # DCGM 3
    ],
)
def test_a_dcgm_that_could_not_test_neither_passes_nor_blames_the_machine(tmp_path, programs, variables, why):
    status, summary = run_script(tmp_path, "burn-in", programs, **{"TABLE": table(), "CODE": "0"} | variables)

    assert status == 126
    assert why in summary


def saved(folder):
    return {file.name: file.read_text() for file in (folder / "host/var/log/nodemend/62a21ad571e8").iterdir()}


@pytest.mark.parametrize("driver", ["host", "host/run/nvidia/driver"])
def test_logs_are_saved_on_the_hosts_disk_and_a_faults_text_is_never_run(tmp_path, driver):
    program(tmp_path / driver / "usr/bin/nvidia-bug-report.sh", REPORT)
    (tmp_path / driver / "tmp").mkdir()
    hostile = """$(mkdir a) `mkdir b`"; mkdir c; '; mkdir d\n%s \\c * $$"""

    said = run_script(tmp_path, "logs", NODEMEND_FAULT=hostile)

    assert said == (0, "The bug report and the kernel's log are in gpu-7:/var/log/nodemend/62a21ad571e8\n")
    assert saved(tmp_path) == {
        "fault.txt": f"{hostile}\n",
        "dmesg.txt": "NVRM: Xid (PCI:0000:3b:00): 79\n",
        "nvidia-bug-report.log.gz": "report \n",
    }
    assert [*(tmp_path / "work").iterdir(), *(tmp_path / driver / "tmp").iterdir()] == []


@pytest.mark.parametrize(
    ("script", "status", "reports"),
    [
        (f'[ "$3" = --safe-mode ] || exit 137; {REPORT}', 0, ["nvidia-bug-report-safe-mode.log.gz"]),
        ("exit 1", 1, []),
        ("exit 0", 1, []),
        (None, 1, []),
    ],
    ids=["is killed", "fails", "writes nothing", "is absent"],
)
def test_the_kernels_log_is_saved_whatever_the_bug_report_does(tmp_path, script, status, reports):
    if script:
        program(tmp_path / "host/usr/bin/nvidia-bug-report.sh", script)

    code, summary = run_script(tmp_path, "logs")

    assert (code, sorted(saved(tmp_path))) == (status, ["dmesg.txt", "fault.txt", *reports])
    assert summary.endswith("gpu-7:/var/log/nodemend/62a21ad571e8\n")


@pytest.fixture
def settings(sandbox, rack, receivers):
    """The example, with the sandbox's addresses and files."""
    example = yaml.safe_load(EXAMPLE.read_text())
    (ca_file := sandbox.folder / "gpu-fleet-ca.pem").write_bytes(sandbox.control_plane.certificate.read_bytes())
    ours = {key: rack.provider[key] for key in ("address", "password_file")}
    example["providers"]["bmc"] |= ours | {"ca_file": str(ca_file)}
    for receiver, key, scheme in zip(example["notify"], ("url_file", "apprise_file"), ("http", "json"), strict=True):
        file = sandbox.folder / f"gpu-fleet-{receiver['name']}"
        file.write_text(f"{scheme}://{receivers.address}/{receiver['name']}")
        receiver[key] = str(file)
    return example


@pytest.fixture
def runtime_class(cluster):
    """The GPU Operator's."""
    path = "/apis/node.k8s.io/v1/runtimeclasses"
    cluster.objects.create(path, {"metadata": {"name": "nvidia"}, "handler": "nvidia"})
    yield
    cluster.api.request("DELETE", f"{path}/nvidia")


@pytest.mark.usefixtures("runtime_class")
def test_a_gpu_that_no_step_mends_is_one_ticket_and_verify_returns_it(engine, cluster, rack, receivers, tmp_path):
    _, summary = run_script(tmp_path, "burn-in", TABLE=table(memory={3: "Fail"}), CODE="226")
    node = rack.node(cluster, GPU_NODE)
    workload = node.pod()
    jobs.fails(node, output=summary)

    engine.publish(node, **fields(SYSLOG, "SysLogsXIDError", 45, "CONTACT_SUPPORT"))
    assert engine.client.status(node.name) is None
    engine.publish(node)
    until(
        lambda: [pod for pod in cluster.objects.items(jobs.PODS) if "nodemend.io/restart" in pod["metadata"]["labels"]]
    )
    assert (workload.get(), jobs.created(node), rack.calls(node)) == (None, ["logs"], [])
    node.reboot()  # the simulated kubelet runs no pod

    ticket = receivers.await_event("tickets", node, "parked")["data"]
    assert [(step["method"], step["result"]) for step in ticket["run"]["steps"]] == [
        ("restart", "failed_verify"),
        ("power_cycle", "failed_verify"),
    ]
    assert [job["output"] for job in ticket["run"]["jobs"]] == ["logs: done", summary.strip(), summary.strip()]
    assert (rack.calls(node), node.cordoned) == (OFF_AND_ON, True)
    until(lambda: not cluster.places())

    jobs.fails(node, output=None)
    assert engine.cli("verify", node.name, "--wait").returncode == 0
    assert (node.cordoned, jobs.created(node)) == (False, ["logs", *["burn-in"] * 3])
    assert len(receivers.taken("tickets", node)) == 1


def test_a_link_that_is_down_is_parked_without_a_reboot_until_its_monitor_clears_it(engine, cluster, rack, receivers):
    node, link = rack.node(cluster, GPU_NODE), fields(NIC, "InfiniBandStateCheck", "", "REPLACE_VM")
    engine.publish(node, **link)
    receivers.await_event("tickets", node, "parked")

    engine.publish(node, **link | HEALTHY)

    until(lambda: not node.cordoned)
    assert (rack.calls(node), jobs.created(node), len(receivers.taken("tickets", node))) == ([], [], 1)


@pytest.mark.usefixtures("runtime_class")
class TestDeadNodes:
    @pytest.fixture
    def settings(self, settings):
        """Without the ten minutes' wait."""
        settings["rules"][-1]["condition"]["for"] = "0s"
        return settings

    def test_a_parked_one_stays_off_and_returns_only_by_a_burn_in(self, engine, cluster, rack, receivers):
        node = rack.node(cluster, GPU_NODE)
        engine.publish(node, **fields(SYSLOG, "SysLogsXIDError", 54, "CONTACT_SUPPORT"))
        receivers.await_event("tickets", node, "parked")

        node.die()
        engine.catch_up(cluster)
        assert (engine.client.status(node.name).state, rack.calls(node)) == ("parked", [])
        node.reboot()
        engine.publish(node, **HEALTHY)  # as the syslog monitor does after any boot
        engine.catch_up(cluster)
        assert (engine.client.status(node.name).state, node.cordoned) == ("parked", True)

        assert engine.client.verify(node.name).wait(45).state == "succeeded"
        assert (jobs.created(node), node.cordoned) == (["burn-in"], False)

    def test_any_other_is_fenced_and_must_pass_the_burn_in(self, engine, cluster, rack, receivers):
        node = rack.node(cluster, GPU_NODE)
        jobs.fails(node)

        node.die()

        receivers.await_event("tickets", node, "parked")
        engine.catch_up(cluster)
        assert (rack.calls(node), jobs.created(node), node.cordoned) == (OFF_AND_ON, ["burn-in"], True)
