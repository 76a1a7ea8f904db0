"""Steps, providers and pools in the settings: how their layers combine, and what `config check` refuses."""

import sys

import pytest
import yaml

from nodemend import InvalidInputError
from nodemend._cli.options import checked_settings
from nodemend._decisions.runs.ladder_plans import steps_for
from nodemend._records.snapshots import Policy
from nodemend._values.uuids import is_uuid, same_uuid
from nodemend.config import lint
from nodemend.config.policy import parse_overrides
from nodemend.config.settings import Settings
from nodemend.providers._installed import catalog

PROVIDERS = """
providers:
  bmc: {type: Redfish, address: "https://{name}.example.com"}
  host: {type: node}
  capi: {type: cluster-api}
"""
LADDER = "remediate: {steps: [{provider: host}, {provider: bmc, timeout: 1m}, {provider: capi, method: terminate}]}\n"
RULE = "rules: [{name: xid, event: {errorCode: 79}, action: %s, nodes: '%s', policy: %s}]\n"
POOL = "pools: [{name: h100, nodes: pool=h100, policy: %s}]\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (file := tmp_path / "nodemend.yaml").write_text(text if "providers:" in text else PROVIDERS + text)
        return checked_settings(file, None, None)

    return load


@pytest.mark.parametrize(
    ("text", "request_policy", "action", "expected"),
    [
        ("", "{}", "reboot", ""),
        ("remediate: {provider: bmc}", "{}", "reboot", "power_cycle by bmc"),
        ("remediate: {provider: host}", "{}", "reboot", "restart by host"),
        ("remediate: {provider: bmc}", "{}", "terminate", "terminate by bmc"),
        ("remediate: {provider: bmc}", "{}", "drain", ""),
        (LADDER, "{}", "reboot", "restart by host, power_cycle by bmc, terminate by capi"),
        (LADDER, "{}", "terminate", "terminate by capi"),
        ("remediate: {steps: [{provider: host}]}", "{}", "terminate", "terminate by label"),
        ("remediate: {provider: capi, steps: [{provider: host}]}", "{}", "terminate", "terminate by capi"),
        ("remediate: {steps: {provider: bmc, method: Power-Cycle}}", "{}", "reboot", "power_cycle by bmc"),
        (LADDER + POOL % "{remediate: {provider: bmc}}", "{}", "reboot", "power_cycle by bmc"),
        (LADDER + POOL % "{remediate: {timeout: 5m}}", "{}", "terminate", "terminate by capi"),
        (
            "remediate: {provider: bmc}\n" + POOL % "{remediate: {steps: [{provider: host}]}}",
            "{}",
            "terminate",
            "terminate by label",
        ),
        (
            POOL % "{remediate: {provider: bmc}}" + RULE % ("reboot", "", "{remediate: {provider: host}}"),
            "{}",
            "reboot",
            "restart by host",
        ),
        (RULE % ("reboot", "", "{" + LADDER.strip() + "}"), "{remediate: {provider: label}}", "reboot", ""),
    ],
)
def test_the_settings_the_pool_the_rule_and_the_request_give_the_steps(load, text, request_policy, action, expected):
    settings = load(text)

    policy = settings.policy_for(settings.pool_for({"pool": "h100"}), "xid")
    policy = policy.overridden(parse_overrides(yaml.safe_load(request_policy)))

    steps = steps_for(Policy.of(policy).remediate, action, catalog(settings.providers))
    assert ", ".join(step.title for step in steps) == expected


def test_a_step_has_its_own_timeout_or_the_policys(load):
    settings = load(LADDER)

    steps = steps_for(Policy.of(settings).remediate, "reboot", catalog(settings.providers))

    assert [step.timeout for step in steps] == [1800, 60, 1800]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "providers: {bmc: {type: redfsh}}",
            "providers.bmc.type: no type of provider is named redfsh; did you mean redfish?",
        ),
        ("providers: {bmc: {address: x}}", "providers.bmc.type: is missing; expected one of cluster_api"),
        ("providers: {label: {type: node}}", "providers.label: a provider of this name exists already"),
        ("providers: {host: {type: node, call_timeout: 30}}", "providers.host.call_timeout: 30 is not a duration"),
        ("remediate: {provider: redfish}", "or add it to `providers`, with its `type`"),
        ("remediate: {steps: [{provider: bcm}]}", "remediate.steps[0]: no provider is named bcm; did you mean bmc?"),
        (
            "remediate: {steps: [{provider: host, method: power_cycle}]}",
            "host cannot power_cycle, only restart; bmc can",
        ),
        ("remediate: {steps: [{provider: capi}]}", "capi cannot reboot, only terminate"),
        ("remediate: {steps: [{provider: bmc, method: terminate}, {provider: bmc}]}", "put `method: terminate` last"),
        (
            "remediate: {provider: host}\n" + RULE % ("terminate", "", "{}"),
            "rules: in xid, remediate.provider: host cannot terminate",
        ),
        (
            POOL % "{remediate: {provider: capi}}" + RULE % ("reboot", "", "{}"),
            "rules: in xid, for the pool h100, remediate.provider: capi",
        ),
        (
            POOL % "{remediate: {provider: nope}}" + RULE % ("reboot", "", "{}"),
            "pools: in h100, remediate.provider: no provider is named",
        ),
        (POOL % "{verify: {stable_for: 1h}}", "pools: in h100, verify.stable_for is not shorter"),
        ("pools: [{name: a, nodes: x}, {name: a, nodes: y}]", "pools: the name a is used 2 times"),
        ("pools: [{name: default, nodes: x}]", "leave out `nodes`, or choose another name"),
        ("on_failure: parked", "on_failure: should be 'hold' or 'park'"),
    ],
)
def test_a_mistake_is_refused_once_with_the_fix(load, text, said):
    with pytest.raises(InvalidInputError) as caught:
        load(text)

    (line,) = str(caught.value).splitlines()
    assert said in line


def test_a_rule_is_judged_only_by_the_pools_that_it_can_meet(load):
    text = POOL % "{remediate: {provider: capi}}" + RULE % ("terminate", "pool=h100,spot", "{on_failure: Park}")

    settings = load("remediate: {provider: host}\n" + text)

    assert (settings.policy_for("h100", "xid").on_failure, lint.warnings(settings)) == ("park", [])


def test_mistakes_in_providers_pools_and_steps_are_named_at_once(load):
    with pytest.raises(InvalidInputError) as caught:
        load("providers: {a: {type: nope}}\npools: [{name: p, budget: {max_concurrent: x}}]\nremediate: {provider: b}")

    assert [line.split(":")[0] for line in sorted(str(caught.value).splitlines())] == [
        "pools[0].budget.max_concurrent[0]",
        "providers.a.type",
        "remediate.provider",
    ]


def test_a_missing_extra_is_refused_with_the_fix(load, monkeypatch):
    for name in [name for name in sys.modules if name.endswith(("providers._ec2", "providers._aws"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "boto3", None)

    with pytest.raises(InvalidInputError, match=r"providers.aws: .*nodemend\[aws\]"):
        load("providers: {aws: {type: ec2}}")


def test_a_pool_that_an_earlier_one_covers_is_a_warning(load):
    settings = load("pools: [{name: gpus, nodes: gpu}, {name: h100, nodes: gpu=h100}]")

    assert [warning.where for warning in lint.warnings(settings)] == ["pool h100"]


UUID = "4c4c4544-0034-5a10-8051-b3c04f4d5032"


@pytest.mark.parametrize(
    ("other", "identifies", "same"),
    [
        (UUID.upper(), True, True),
        ("44454C4C-3400-105A-8051-B3C04F4D5032", True, True),
        (UUID.replace("-", ""), True, True),
        (UUID[:-1] + "3", True, False),
        ("", False, False),
        ("Not Settable", False, False),
        ("00000000-0000-0000-0000-000000000000", False, False),
        ("ffffffff-ffff-ffff-ffff-ffffffffffff", False, False),
        ("00020003-0004-0005-0006-000700080009", False, False),
    ],
)
def test_uuids_are_compared_in_both_byte_orders_and_an_absent_one_proves_nothing(other, identifies, same):
    assert (is_uuid(other), same_uuid(UUID, other), same_uuid(other, other)) == (identifies, same, identifies)


@pytest.mark.parametrize(
    ("keys", "shown"),
    [
        ({"agent": "fence_ipmilan", "password_file": "p"}, None),
        ({"agent": "fence_ipmilan", "option_files": {"hexadecimal_kg": "k"}}, "hexadecimal_kg"),
        ({"agent": "/usr/sbin/fence_apc_snmp", "option_files": {"community": "c"}}, "community"),
        ({"agent": "fence_vmware", "password_file": "p"}, "the password"),
        ({"agent": "fence_vmware_rest", "password_file": "p"}, None),
    ],
)
def test_a_fence_agent_that_shows_a_secret_is_a_warning(keys, shown):
    found = lint.warnings(Settings(providers={"pdu": {"type": "fence_agent", "address": "pdu", **keys}}))

    assert [f"puts {shown} on" in warning.what for warning in found] == [True] * bool(shown)
