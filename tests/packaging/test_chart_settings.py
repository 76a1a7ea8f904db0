"""Helm and the engine agree on which settings are good."""

import subprocess
import textwrap

import pytest

from nodemend import InvalidInputError
from nodemend.config.loading import load_settings
from tests.harness.paths import ROOT
from tests.packaging.chart import CHART, Helm

RULE, GATE = "name: a, action: reboot", "name: a, conditions: {type: A}"
GOOD = [
    *(file.read_text() for file in sorted((ROOT / "examples").glob("*.yaml"))),
    "drain:\nrules:\nwindows: []\nprotect_selector:\nnode_selector: ''",
    "drain: {timeout: 1H 30m, settle: 0, on_timeout: Force, respect_do_not_disrupt: 'no', wait_for: {namespace: a*}}",
    "drain: '{timeout: 1h}'\nrules: '[{RULE, event: {agent: a}}]'\ngates: {GATE, taint: '{key: a}'}",
    "budget: {max_concurrent: '2.5 %, 4', max_unhealthy: 100%, max_quarantined: 0, per_label: {example.com/rack: 1}}",
    "budget: {max_concurrent: [5%, 1000000]}\nrequests_per_second: 2.5\nrepeats: {limit: '5', then: TERMINATE}",
    "dry_run: yes\nignore_labels: a=b, example.com/c\nnode_selector: 'a in (b, c), !d,e != f,g>1'",
    "verify: {allocatable: {cpu: 0.5, memory: 64Gi, nvidia.com/gpu: 8}, labels: {a: true, b: 1.5, c: ''}}",
    "remediate: {params: {a: [1, {b: null}], title: x}}\nlabel: {reboot: {value: 'why-{reason}'}, completion: Boot_ID}",
    "windows: [{days: 'Weekdays, Sat.', start: 9am, end: 17:30}, {days: [thurs-su], timezone: america/new york}]",
    "rules: {name: 7, action: Reboot, condition: {type: Ready, status: [False, unknown], for: 1m}}",
    "rules: [{RULE, condition: {type: Ready, status: True}}, {name: b, action: drain, condition: {type: Ready}}]",
    "rules: [{RULE, event: {errorCode: [79, '4*'], recommendedAction: 'restart_vm, NONE', metadata: {gpu: 0}}}]",
    "rules: [{name: a, action: Ignore, event: {}, condition: null, cancel_on_recovery: null, policy: null}]",
    "gates: {GATE, mode: Continuous, taint: {key: a, value: true, effect: noexecute}}",
]
BAD = [
    ("drian: {}", "'drian' not allowed"),
    ("drain: 5m", "a mapping"),
    ("drain: {timeout: 30}", "a duration with a unit"),
    ("drain: {timeout: 0s}", "longer than 0s"),
    ("drain: {settle: 5 minutes}", "a duration with a unit"),
    ("drain: {on_timeout: kill}", "one of fail, force, continue"),
    ("drain: {wait_for: [{namespaces: a}]}", "'namespaces' not allowed"),
    ("dry_run: maybe", "true or false"),
    ("node_selector: {pool: a}", "a selector"),
    ("node_selector: pool=a b", "a selector"),
    ("protect_selector: ''", "/settings/protect_selector"),
    ("budget: {max_concurrent: 120%}", "a percentage"),
    ("budget: {max_concurrent: []}", "/settings/budget/max_concurrent"),
    ("budget: {max_unhealthy: 0.3}", "a percentage"),
    ("budget: {per_label: {rack: two}}", "a percentage"),
    ("budget: {per_label: {a/b/c: 1}}", "a label key"),
    ("repeats: {limit: 0}", "/settings/repeats/limit"),
    ("verify: {allocatable: {memory: 64GB}}", "a quantity"),
    ("windows: {days: funday}", "mon-fri"),
    ("windows: {start: 25:00}", "a time of day"),
    ("windows: {timezone: PST}", "America/Los_Angeles"),
    ("rules: [{RULE}]", "missing property 'event'"),
    ("rules: [{RULE, event: {}}]", "/settings/rules/0/event"),
    ("rules: [{RULE, event: {errorCode: []}}]", "would match every event"),
    ("rules: [{RULE, event: {recommendedAction: RESTART}}]", "RESTART_VM"),
    ("rules: [{RULE, event: {agent: a}, policy: {drain: {timout: 1h}}}]", "'timout' not allowed"),
    ("rules: [{RULE, condition: {type: Ready, for: 1m}}]", "[False, Unknown]"),
    ("rules: {name: a, action: restart, condition: {type: A}}", "one of ignore"),
    ("gates: [{GATE}]", "missing property 'taint'"),
    ("gates: [{GATE, taint: {key: node.kubernetes.io/not-ready}}]", "outside node.kubernetes.io/"),
]


@pytest.fixture
def helm(tmp_path):
    """Writes the settings as a file of their own, and runs Helm with them as part of the values."""
    program = Helm(tmp_path)

    def run(text, *arguments):
        text = text.replace("RULE", RULE).replace("GATE", GATE)
        (tmp_path / "settings.yaml").write_text(text)
        values = "image: {repository: nodemend}\nsettings:\n" + textwrap.indent(text, "  ")
        command = [program.program, *arguments, CHART, "--values=-"]
        return subprocess.run(command, input=values, env=program.env, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("text", GOOD, ids=lambda text: text[:30])
def test_what_the_engine_takes_reaches_it_unchanged(helm, tmp_path, text):
    result = helm(text, "template", "--show-only=templates/settings.yaml")

    assert result.returncode == 0, result.stderr
    (tmp_path / "rendered.yaml").write_text(textwrap.dedent(result.stdout.partition("settings.yaml: |\n")[2]))
    written, rendered = (load_settings(tmp_path / name) for name in ("settings.yaml", "rendered.yaml"))
    assert rendered.model_dump(exclude={"namespace"}) == written.model_dump(exclude={"namespace"})


@pytest.mark.parametrize(("text", "said"), BAD)
def test_lint_refuses_what_the_engine_refuses(helm, tmp_path, text, said):
    result = helm(text, "lint")

    assert result.returncode != 0
    assert said in result.stdout
    with pytest.raises(InvalidInputError):
        load_settings(tmp_path / "settings.yaml")
