from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodemend import InvalidInputError
from nodemend.config.loading import load_settings, nest
from nodemend.config.policy import parse_overrides
from nodemend.config.settings import Settings

TEXT = """# réglages
node_selector: pool=h100

drain:
  timeout: 1h30m
  respect_do_not_disrupt: False
verify:
  labels: {driver: 1.10, ok: True, on: true}
volumes:
budget: {max_concurrent: 5%}
"""


@pytest.fixture
def load(tmp_path):
    def load(content, *assignments):
        (file := tmp_path / "nodemend.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(file, nest(assignments))

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_as_it_was_typed_however_it_was_saved(load, encoding, newline):
    settings = load(TEXT.replace("\n", newline).encode(encoding))

    assert (settings.drain.timeout, settings.drain.respect_do_not_disrupt) == (5400, False)
    assert settings.verify.labels == {"driver": "1.10", "ok": "True", "on": "true"}
    assert (settings.budget.max_concurrent, settings.volumes.timeout) == (["5%"], 600)


def test_flags_beat_the_environment_which_beats_the_file(load, monkeypatch):
    monkeypatch.setenv("NODEMEND_DRAIN__TIMEOUT", "2h")
    monkeypatch.setenv("NODEMEND_DRAIN__SETTLE", "2s")
    monkeypatch.setenv("NODEMEND_BUDGET__MAX_CONCURRENT", "20%, 4")
    monkeypatch.setenv("NODEMEND_VERIFY__ALLOCATABLE", '{"nvidia.com/gpu": 8}')

    settings = load("drain: {timeout: 1h, settle: 1s, stuck_after: 1s}", "drain.timeout=3h")

    assert (settings.drain.timeout, settings.drain.settle, settings.drain.stuck_after) == (10800, 2, 1)
    assert (settings.budget.max_concurrent, settings.verify.allocatable) == (["20%", "4"], {"nvidia.com/gpu": "8"})


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("drian: {}", "unknown key 'drian'; did you mean drain?"),
        ("label: {reboot: {vale: x}}", "label.reboot: unknown key 'vale'; did you mean value?"),
        ("drain: {timeout: 30}", "drain.timeout: 30 is not a duration"),
        ("drain: 5m", "drain: expected a mapping"),
        ("drain: {}\ndrain: {}", "line 2: 'drain' is given twice"),
        ("drain: {settle: 1h}", "drain.settle is longer than drain.timeout"),
        ("budget: {max_concurrent: -1}", r"budget.max_concurrent\[0\]: '-1' is not a limit"),
        ("budget: {max_concurrent: 120%}", "not a limit"),
        ("label: {reboot: {key: a/b/c}}", "label.reboot.key: 'a/b/c' is not a label key"),
        ("label: {reboot: {value: '{why}'}}", "is not a label value"),
        ("label: {reboot: {key: nodemend.io/state}}", "one of nodemend's own keys"),
        ("label: {annotations: {ack: nodemend.io/gate-gpu}}", "one of nodemend's own keys"),
        ("label: {reboot: {key: x}, terminate: {key: x}}", "could not tell reboot from terminate"),
        ("lease: 0s", "lease: must be at least 1s"),
        ("- a", "expected keys and values"),
        ("lease: 5s\n---\nlease: 6s", "2 YAML documents"),
        ("# é".encode("latin-1"), "not UTF-8"),
        ("redis_url: http://:hunter2@host", "redis_url: not a Redis URL"),
        ("redis_url: 'redis://:hunter2@host\n", "line 2"),
        ("redis_url: redis://host?pasword=hunter2", "an option that is not one of"),
        ("node_selector: {pool: h100}", "as kubectl takes it"),
        ("rules: {name: a, action: terminate, event: {metadata: {gpu: }}}", "metadata.gpu has no value"),
        ("rules: {name: a, action: drain, event: {isFatal: true, errorCode: }}", "errorCode has no value"),
        ("budget: {per_label: {zone: two}}", "budget.per_label.zone: 'two' is not a limit"),
        ("windows: {timezone: Berlin}", "not a time zone; did you mean Europe/Berlin"),
        ("windows: {timezone: PST}", "did you mean America/Los_Angeles"),
        ("windows: {timezone: cest}", "did you mean Europe/Berlin"),
        ("windows: {timezone: Eastern Time}", "did you mean America/New_York"),
        ("windows: {timezone: IST}", "Asia/Kolkata, Europe/Dublin or Asia/Jerusalem"),
        ("windows: {timezone: NST}", "write one such as Europe/Berlin$"),
        ("windows: {timezone: GMT+2}", "or Etc/GMT-2 for that offset"),
        ("windows: {timezone: '+05:30'}", "write one such as Europe/Berlin$"),
        ("windows: {timezone: Europe/Berln}", "did you mean Europe/Berlin"),
        ("windows: {days: wekdays}", "did you mean weekdays"),
        ("rules: {name: a, condition: {type: Ready, for: 1m}, action: reboot}", r"add `status: \[False, Unknown\]`"),
        ("rules: {name: a, condition: {type: Ready}, action: Terminate}", "would terminate healthy nodes"),
        ("windows: {start: 9:00, end: 9am}", "never opens"),
        ("windows: {days: []}", "never opens"),
        ("windows: {days: satruday}", "did you mean saturday"),
        ("windows: {end: 1020}", "not a time of day"),
        ("flower: {basic_auth: hunter2}", "user:password"),
        ("#" * 2**21, "larger than 1 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_and_no_secret_is_quoted(load, content, said):
    with pytest.raises(InvalidInputError, match=said) as caught:
        load(content)

    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("variable", "said"),
    [
        ("NODEMEND_DRAIN_TIMEOUT", "did you mean NODEMEND_DRAIN__TIMEOUT?"),
        ("NODEMEND_HTTP_PORT", "did you mean NODEMEND_HTTP__PORT?"),
        ("NODEMEND_DRAIN__TIMOUT", "did you mean timeout?"),
    ],
)
def test_a_mistyped_variable_suggests_the_nearest(monkeypatch, variable, said):
    monkeypatch.setenv(variable, "1")

    with pytest.raises(InvalidInputError, match=said):
        load_settings()


def test_the_variables_that_kubernetes_sets_for_services_are_no_mistake(monkeypatch):
    monkeypatch.setenv("NODEMEND_FLOWER_PORT", "tcp://10.0.0.1:5555")
    monkeypatch.setenv("NODEMEND_FLOWER_SERVICE_PORT", "1234")
    monkeypatch.setenv("NODEMEND_FLOWER_PORT_5555_TCP_PORT", "5555")

    assert load_settings().flower.port == 5555


def test_a_requests_params_add_to_those_of_the_settings(load):
    policy = load("remediate: {params: {region: eu, power: soft}}").overridden(
        {"remediate": {"params": {"power": "cycle"}}}
    )

    assert policy.remediate.params == {"region": "eu", "power": "cycle"}


@pytest.mark.parametrize("case", [str.upper, str.lower, str.title])
def test_a_choice_is_taken_in_any_letter_case(load, case):
    text = """
    drain: {{on_timeout: {}}}
    volumes: {{on_timeout: {}}}
    remediate: {{provider: {}}}
    label: {{completion: {}}}
    repeats: {{then: {}}}
    rules: {{name: a, action: {}, condition: {{type: A, status: {}}}}}
    gates: {{name: a, conditions: {{type: A}}, mode: {}, taint: {{key: a, effect: {}}}}}
    """
    words = [
        "force",
        "continue",
        "delete",
        "label_removed",
        "terminate",
        "reboot",
        "Unknown",
        "continuous",
        "NoExecute",
    ]

    assert load(text.format(*map(case, words))).model_dump() == load(text.format(*words)).model_dump()
    assert parse_overrides({"drain": {"on_timeout": case("force")}}) == {"drain": {"on_timeout": "force"}}


def refusal(call, *arguments):
    with pytest.raises(InvalidInputError) as caught:
        call(*arguments)
    return str(caught.value).splitlines()


def test_every_mistake_is_named_at_once(load, monkeypatch):
    monkeypatch.setenv("NODEMEND_DRY_RUNN", "true")

    lines = refusal(
        load,
        """
        budgte: {}
        lease: 15
        drain: {setle: 1s, stuck_afterr: 1s, on_timeout: kill, settle: 1h}
        http: {tls_cert: a.pem, port: 0}
        label: {completion: soon, reboot: {key: nodemend.io/run}, annotations: {ack: nodemend.io/error}}
        windows: {days: funday, start: 9:00, end: 9am}
        rules:
          - {name: a, action: reboot, condition: {type: Ready, for: 5}}
          - {name: a, action: restart, event: {agent: , checkName: , isFatal: maybe}}
          - {name: b b, action: drain}
          - {name: c, action: reboot, nodes: a=b=c, event: {agent: a}, policy: {verify: {stable_for: 1h}}}
          - 5
        gates:
          - {name: g, conditions: [], taint: {key: node.kubernetes.io/a}}
          - {name: g, conditions: {type: A}, taint: {key: a}}
        """,
    )

    expected = [
        "unknown key 'budgte'",
        "drain: unknown key 'setle'",
        "drain: unknown key 'stuck_afterr'",
        "drain.on_timeout: should be",
        "lease: 15 is not a duration",
        "windows[0].days: 'funday' is not a day",
        "windows[0]: from 09:00 to 09:00 it never opens",
        "label.completion: should be",
        "label: nodemend.io/run is one of nodemend's own keys",
        "label: the signal, ack and error annotations need three",
        "rules[0].condition.for: 5 is not a duration",
        "rules[0]: this would reboot healthy nodes",
        "rules[1].event.isFatal: should be",
        "rules[1].event: agent has no value",
        "rules[1].event: checkName has no value",
        "rules[1].action: should be",
        "rules[2].name: 'b b' is not a name",
        "rules[2]: a rule needs either",
        "rules[3].nodes: 'a=b=c' is not a selector term",
        "rules[4]: expected a mapping",
        "gates[0].conditions:",
        "gates[0].taint.key: Kubernetes sets",
        "http.port: should be",
        "http: give both tls_cert and tls_key",
        "NODEMEND_DRY_RUNN is not a setting",
        "drain.settle is longer than drain.timeout",
        "rules: in c, verify.stable_for is not shorter",
        "rules: the name a is used 2 times",
        "gates: the name g is used 2 times",
    ]
    assert [line[: len(start)] for line, start in zip(lines, expected, strict=True)] == expected


@pytest.mark.parametrize(
    "content",
    [
        "drain: {timeout: 2 hours, settle: 1h}",
        "drain: {timeout: 2 hours}\nrules: {name: a, action: drain, event: {agent: a}, policy: {drain: {settle: 1h}}}",
        "rules: {name: a, action: drain, event: {check_name: a}}",
        "rules: {name: a, action: drain, event: 5}",
        "rules: {name: a, action: reboot, condition: {type: Ready, status: Flase}}",
        "windows: {start: 0:00, end: 0:60}",
    ],
)
def test_one_mistake_is_not_reported_as_two(load, content):
    assert len(refusal(load, content)) == 1


def test_a_requests_policy_names_every_mistake():
    assert (
        len(refusal(parse_overrides, {"drian": {}, "drain": {"timeout": 5, "a": 1}, "verify": {"timeout": "0s"}})) == 4
    )


scalars = st.sampled_from([None, True, 1.5, float("nan"), "", "1s", "{a", "\ud800", b"a", object()])
keys = st.sampled_from(["timeout", "on_timeout", "skip", "params", "provider", "labels", "selector", "\ud800", 1, None])
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3))


@given(st.dictionaries(st.sampled_from(["drain", "remediate", "verify"]), st.dictionaries(keys, values) | values))
def test_any_value_is_a_policy_or_is_refused(policy):
    with suppress(InvalidInputError):
        assert parse_overrides(policy).keys() == policy.keys()


def test_a_flood_of_mistakes_is_cut_short(load):
    assert refusal(load, f"ignore_labels: [{'a b, ' * 130}]")[100:] == ["and 30 more"]


@pytest.mark.parametrize("key", ["run", "intent", "fenced", "opt-outs", "hold", "stage", "gate-gpu"])
def test_the_contract_cannot_take_a_key_that_nodemend_writes(key):
    with pytest.raises(ValueError, match="one of nodemend's own keys"):
        Settings(label={"annotations": {"signal": f"nodemend.io/{key}"}})


@pytest.mark.parametrize("url", ["javascript:alert(1)", "flower.example.com", "https://user:secret@example.com"])
def test_flowers_address_is_one_that_every_browser_may_be_given(url):
    with pytest.raises(ValueError, match="every user of the console sees it"):
        Settings(flower={"url": url})
