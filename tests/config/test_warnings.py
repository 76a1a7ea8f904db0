"""Settings that load, but can hardly mean what was written."""

import json
import os

import msgspec
import pytest

from nodemend._records.objects import Node
from nodemend.config import lint
from nodemend.config.documents import parse_document
from nodemend.config.loading import load_settings
from nodemend.config.settings import Settings
from nodemend.workers.checks import settings as against_nodes
from tests.harness.engine import cli
from tests.harness.paths import ROOT


def rules(*texts):
    """Named r0, r1 and so on. The action is reboot unless one is given."""
    made = [{"name": f"r{n}", "action": "reboot"} | parse_document(f"{{{text}}}") for n, text in enumerate(texts)]
    return f"rules: {json.dumps(made)}\n"


def gate(conditions):
    return f"gates: {{name: g, taint: {{key: g}}, conditions: {conditions}}}"


def assert_says(warnings, said):
    """One warning that contains `said`, or none."""
    lines = list(map(str, warnings))
    assert len(lines) == bool(said), lines
    assert not said or said in lines[0]


CONDITIONS = [
    (rules("condition: {type: NotReady}"), "type: Ready, status: [False, Unknown]"),
    (rules("condition: {type: node.kubernetes.io/unreachable}"), "type: Ready, status: Unknown"),
    (rules("condition: {type: ready}"), "Write Ready, with a `status`"),
    (rules("condition: {type: PidPressure}"), "Write PIDPressure"),
    (rules("condition: {type: KernalDeadlock}"), "Write KernelDeadlock"),
    (rules("condition: {type: 'GpuLost,NicDown'}"), "Give one type"),
    (rules("condition: {type: 'Gpu*'}"), "Give one type"),
    (rules("condition: {type: Ready=False}"), "Give one type"),
    (rules("condition: {type: Ready, status: True}"), "would reboot healthy nodes"),
    (rules("condition: {type: Ready}, action: drain"), "would drain healthy nodes"),
    (rules("condition: {type: AcceleratedHardwareReady}"), "status: [False, Unknown]"),
    (rules("condition: {type: DiskPressure, status: False}"), "Write `status: True`"),
    (gate("{type: NetworkUnavailable}"), "healthy nodes would keep the taint"),
    (gate("[{type: A}, {type: A, status: False}]"), "two statuses at once"),
    (rules("condition: {type: Ready}, action: ignore"), None),
    (rules("condition: {type: Ready, status: [False, Unknown]}", "condition: {type: GPUMemoryPressure}"), None),
    (rules("condition: {type: example.com/DriverNotReady}"), None),
    (gate("[{type: DriverReady}, {type: NetworkAvailable}, {type: DiskPressure, status: False}]"), None),
]
VALUES = [
    *(
        (rules(f"event: {{errorCode: ['{value}']}}"), said)
        for values, said in {
            ("48|79", "^79$", "7.*", "[0-9]+", r"\d+", "{48,79}", "=~79"): "regular expression",
            ("48,79", "48, 79", "48;79", "48 79", "48 or 79"): "list inside one value",
            ("48-79", "48..79", ">48"): "range",
            ("079", "0x4F", "79.0", "7.9e1", "+79"): "another notation",
            ("XID 79", "Xid79"): "prefix",
            ("!79",): "negation",
            ("", "79 "): "space",
            ("79", "0", "14?", "DCGM_FR_*", "145.RLW_SRC_TRACK"): None,
        }.items()
        for value in values
    ),
    (rules("event: {errorCode: '48,79', metadata: {gpu: '00', pci: '0000:3b:00'}}"), None),
    (rules("event: {metadata: {severity: critical|page}}"), "event.metadata.severity: 'critical|page'"),
    (rules("event: {agent: Alertmanager}"), "Write alertmanager"),
    (rules("event: {agent: alertmanager, isFatal: true}"), "never matches"),
    (rules("event: {checkName: '*'}"), "harmless ones too"),
    (rules("event: {isFatal: false}"), "harmless ones too"),
    ("alertmanager: {node_labels: node|instance}", "regular expression"),
    ("drain: {wait_for: {namespace: 'train,eval'}}", "matches no namespace"),
    (rules("event: {agent: a}, policy: {drain: {skip: {namespace: 'rook-.*'}}}"), "r0: policy.drain.skip"),
    ("drain: {wait_for: {namespace: 'train-*'}}", None),
]
SHADOWING = [
    (rules("event: {isFatal: true}", "event: {isFatal: true, errorCode: 79}"), "rule r1: it never counts, since r0"),
    (rules("event: {checkName: Sys*}", "event: {checkName: SysLogs*}"), "never counts"),
    (rules("event: {errorCode: 48}", "event: {errorCode: 79}", "event: {errorCode: [48, 79]}"), "r0 and r1"),
    (rules("event: {}, action: ignore", "event: {agent: a}"), "never counts"),
    (rules("event: {agent: a}, nodes: 'pool in (a,b)'", "event: {agent: a}, nodes: 'pool=a,gpu'"), "never counts"),
    (rules("event: {errorCode: [13, 31]}, action: ignore", "event: {errorCode: [31, 79]}"), "'31' never counts"),
    (rules("condition: {type: A}, action: drain", "condition: {type: A, for: 1h}"), "longest `for` first"),
    (rules("condition: {type: A, for: 1h}", "condition: {type: A}, action: drain"), None),
    (rules("condition: {type: A}", "condition: {type: A, status: [True, Unknown]}", "condition: {type: B}"), None),
    (rules("event: {isFatal: true, errorCode: 79}", "event: {isFatal: true}"), None),
    (rules("event: {isFatal: true}", "event: {errorCode: 79}"), None),
    (rules("event: {errorCode: '7?'}", "event: {errorCode: 7*}"), None),
    (rules("event: {agent: a, errorCode: '*'}", "event: {agent: a}"), None),
    (rules("event: {agent: a}, nodes: pool=a", "event: {agent: a}"), None),
]
OTHERS = [
    ("node_selector: pool=a,pool=b", "A comma means and"),
    ("protect_selector: None", "a label named None"),
    ("node_selector: pool=a\n" + rules("event: {agent: a}, nodes: pool=b"), "no managed node can match"),
    ("ignore_labels: nfs\nprotect_selector: nfs=true", "no managed node can match"),
    (rules("event: {agent: a}, action: drain, policy: {verify: {timeout: 1h}}"), "policy.verify has no effect"),
    (rules("event: {agent: a}, action: drain, policy: {verify: {jobs: []}}"), None),
    (rules("event: {agent: a}, action: reboot, policy: {fence: {timeout: 1m}}"), None),
    ("budget: {per_label: {rack: 25%}}", "of all managed nodes"),
    ("budget: {max_concurrent: 2, per_label: {rack: 3}}", "never applies"),
    ("budget: {max_concurrent: '1,000'}", "admits no run"),
    ("budget: {max_unhealthy: 0}", "opens the breaker"),
    ("volumes: {timeout: 10ms}", "less than a second"),
    ("fence: {timeout: 5ms}", "less than a second"),
    ("verify: {allocatable: {memory: 64}}", "means 64 bytes"),
    ("verify: {allocatable: {nvidia.com/gpu: 8m}}", "means 0.008 of them"),
    ("windows: {start: 9:00, end: 5:00}", "`end: 17:00`"),
    ("windows: {timezone: EST}", "America/New_York"),
    ("windows: {timezone: Etc/GMT+2}", "is UTC-2"),
    ("windows: [{start: 22:00, end: 6:00}, {start: 9:00, end: 0:00}]\nbudget: {per_label: {rack: 1}}", None),
    ("verify: {allocatable: {cpu: 500m, memory: 1.9Ti, hugepages-2Mi: 1Gi}}", None),
]


@pytest.mark.parametrize(("text", "said"), CONDITIONS + VALUES + SHADOWING + OTHERS)
def test_what_the_settings_alone_show(text, said):
    assert_says(lint.warnings(Settings(**parse_document(text))), said)


@pytest.mark.parametrize("file", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda file: file.name)
def test_the_examples_get_no_warning(file):
    assert lint.warnings(load_settings(file)) == []


def a_node(number):
    conditions = [{"type": "Ready", "status": "True"}, {"type": "GpuOk", "status": "True"}]
    status = {"conditions": conditions, "allocatable": {"nvidia.com/gpu": "8"}}
    labels = {"rack": f"r{number // 4}", "host": str(number)}
    return msgspec.convert({"metadata": {"name": f"n{number}", "labels": labels}, "status": status}, Node)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("budget: {per_label: {rack: 25%}}", "25% allows 5 nodes at a time, and rack=r4 has only 4"),
        ("budget: {per_label: {rack: 4}}", "whole group"),
        ("budget: {per_label: {rakc: 1}}", "did you mean rack?"),
        ("budget: {per_label: {rack: 3, host: 1}}", None),
        ("node_selector: rack=R1", "no node matches"),
        ("ignore_labels: [rack=r0, role=nfs]", "no node has role=nfs"),
        ("ignore_labels: rack=r0\nprotect_selector: host=0", "no managed node matches"),
        (rules("event: {agent: a}, nodes: 'rack=r0,r1'"), "rule r0: nodes: no managed node matches"),
        (gate("{type: GPUOk}"), "did you mean GpuOk?"),
        (rules("condition: {type: GpuOk}"), "matches 20 of 20 nodes now"),
        (rules("condition: {type: GpuOk, status: False}", "condition: {type: NotReady}"), None),
        ("verify: {allocatable: {nvidia.com/gpus: 8}}", "20 of 20 nodes offer less"),
        ("verify: {allocatable: {nvidia.com/gpu: 8}, labels: {driver: 1.1}}", "no managed node has driver=1.1"),
    ],
)
def test_what_the_nodes_show(text, said):
    assert_says(against_nodes.warnings(Settings(**parse_document(text)), list(map(a_node, range(20)))), said)


def check(tmp_path, text, *flags):
    (file := tmp_path / "settings.yaml").write_text(text)
    return cli("config", "check", str(file), *flags, env=os.environ)


def test_config_check_warns_on_stderr_and_succeeds(tmp_path):
    result = check(tmp_path, rules("event: {errorCode: 48|79}"), "-o", "JSON")

    assert (result.returncode, json.loads(result.stdout)["rules"][0]["name"]) == (0, "r0")
    assert result.stderr.startswith("nodemend: warning: rule r0: event.errorCode: '48|79' looks like")


def test_config_check_names_providers_and_missing_secrets_with_the_other_mistakes(tmp_path):
    result = check(tmp_path, "leas: 1s\nremediate: {provider: lable}\nhttp: {host: '::'}\nflower: {host: '::'}")

    assert result.returncode == 2
    for said in ("did you mean lease?", "did you mean label?", "set http.token", "set flower.basic_auth"):
        assert said in result.stderr


def test_doctor_warns_of_the_settings_and_of_how_they_fit_the_nodes(engine, cluster):
    for _ in range(2):
        cluster.node({"rack": "a"})
    flags = ["--set=budget={max_concurrent: 100%, per_label: {rack: 100%}}"]
    flags += ["--set=rules={name: a, action: drain, condition: {type: NotReady}}"]

    found = json.loads(engine.cli("doctor", "-o", "json", *flags).stdout)

    of_rack, of_rule = (one for one in found if one["check"] == "settings")
    assert (of_rack["level"], of_rule["level"]) == ("warning", "warning")
    assert "rack=a has only 2" in of_rack["message"]
    assert "type: Ready" in of_rule["fix"]


def test_the_controller_logs_the_warnings(stopped):
    stopped.start({"rules": [{"name": "a", "action": "drain", "condition": {"type": "NotReady"}}]})

    assert "settings: rule a: 'NotReady' is not a type" in stopped.log.read_text()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("history: {url: 'sqlite:///var/h.db'}", "the path var/h.db is relative"),
        ("history: {url: 'sqlite:////var/h.db', keep: 28d}", ""),
        ("history: {keep: 30m}", "deleted after 30m"),
        ("{api: {enabled: false}, lemons: {then: drain}}", "only the API finds lemons"),
        ("api: {enabled: false}", ""),
    ],
)
def test_a_history_that_would_be_lost_or_go_unused(text, said):
    assert_says(lint.warnings(Settings.model_validate(parse_document(text))), said)
