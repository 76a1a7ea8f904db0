import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from botocore.loaders import create_loader

from nodemend._errors import InvalidInputError, UnavailableError
from nodemend.providers import (
    LoginError,
    NoAddressError,
    NodeInfo,
    NotNowError,
    ProviderError,
    SetupError,
    WrongMachineError,
)
from nodemend.providers._ec2 import Ec2Provider, _is_named
from nodemend.providers._installed import configured
from nodemend.providers.conformance import MachineConformance
from tests.harness.aws import ENVIRONMENT, KEY_ID, REGION, SECRET_KEY, TOKEN, Front, Moto
from tests.harness.provider_calls import call_for
from tests.harness.waiting import until


@pytest.fixture(scope="module")
def moto():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        loader = create_loader()  # or each provider would read EC2's large model again
        patch.setattr("botocore.session.create_loader", lambda *_: loader)
        moto = Moto()
        yield moto
        moto.close()


@pytest.fixture
def front(moto):
    front = Front(moto)
    yield front
    front.close()


@pytest.fixture(scope="module")
def node(moto):
    """For tests that leave it running."""
    return moto.launch()


def ec2(front, **keys):
    entry = configured("aws", {"type": "ec2", "endpoint_url": front.url, **keys})
    return entry.kind(entry.settings, None)


class TestConformance(MachineConformance):
    kind, methods = Ec2Provider, ("restart", "power_cycle", "terminate")
    secrets = (KEY_ID, SECRET_KEY, TOKEN)

    @pytest.fixture(autouse=True)
    def _far_end(self, moto, front, node):
        self.front, self.provider = front, ec2(front)
        self.node, self.neighbour = moto.launch(), node

    def effects(self):
        return self.front.effects

    def cut_off(self):
        self.front.close()

    def lose_replies(self):
        self.front.loses_replies = True

    def hang(self):
        self.provider, self.front.hangs = ec2(self.front, call_timeout="1s"), True

    def refuse_logins(self):
        self.front.requests.clear()
        self.front.refuse(401, "AuthFailure", f"{KEY_ID} and {TOKEN} are wrong")

    def refused_logins(self):
        return len(self.front.requests)


@pytest.mark.parametrize(
    ("name", "dns_name", "matches"),
    [
        ("ip-10-0-0-5.ec2.internal", "ip-10-0-0-5.ec2.internal", True),
        ("ip-10-0-0-5", "ip-10-0-0-5.ec2.internal", True),
        ("ip-10-0-0-5.corp.example.com", "ip-10-0-0-5.ec2.internal", True),
        ("i-0123abcd", "ip-10-0-0-5.ec2.internal", True),
        ("i-0123abcd.us-west-2.compute.internal", "", True),
        ("ip-10-0-0-5.us-west-2.compute.internal", "ip-10-0-0-5.ec2.internal", False),
        ("ip-10-0-0-5", "ip-10-0-0-50.ec2.internal", False),
        ("i-0123abcde", "i-0123abcd.ec2.internal", False),
        ("gpu-7", "", False),
    ],
)
def test_an_instances_own_names_identify_it(name, dns_name, matches):
    assert _is_named(NodeInfo(name=name), "i-0123abcd", dns_name) is matches


def test_a_provider_id_is_checked(front, node):
    provider = ec2(front)
    assert provider.status(node).identified
    with pytest.raises(WrongMachineError, match=node.name):
        provider.status(replace(node, name="gpu-7"))
    with pytest.raises(NoAddressError, match="check the region"):
        provider.status(replace(node, provider_id=f"aws:///{REGION}a/i-0123456789abcdef0"))
    for provider_id in ("", "gce://project/zone/name", f"{node.provider_id}/fargate-ip-10-0-0-5"):
        with pytest.raises(NoAddressError, match="no provider ID of the form"):
            provider.status(replace(node, provider_id=provider_id))


def test_a_zone_chooses_only_among_known_regions(front, node):
    provider, pinned = ec2(front), ec2(front, region=REGION)

    def in_zone(zone):
        return replace(node, provider_id=node.provider_id.replace(f"{REGION}a", zone))

    for zone in (f"{REGION}-lax-1a", f"{REGION}.example.com#"):
        provider.status(in_zone(zone))
    for zone in ("", "example.com", "s3-website-us-east-1a"):
        with pytest.raises(SetupError, match="set the provider's region"):
            provider.status(in_zone(zone))
    pinned.status(in_zone("eu-west-1a"))
    assert [request["Authorization"].split("/")[2] for request in front.requests] == [REGION] * 3


def test_a_stop_is_forced_and_only_a_running_instance_is_rebooted(moto, front):
    provider, node = ec2(front), moto.launch()
    provider.power_off(call_for(provider, node))
    assert (front.requests[-1]["Force"], front.requests[-1]["SkipOsShutdown"]) == ("true", "true")
    with pytest.raises(ProviderError, match="is stopped"):
        provider.restart(call_for(provider, node))
    provider.terminate(call_for(provider, node))
    call = call_for(provider, node)
    assert (call.status.power, set(call.status.lacks)) == ("gone", {"restart", "power_cycle"})
    for effect in (provider.restart, provider.power_off, provider.power_on):
        with pytest.raises(ProviderError, match="is terminated"):
            effect(call)
    provider.terminate(call)
    assert front.effects == [(node.name, "power_off"), (node.name, "terminate")]


def described(front, **fields):
    """moto has no states in between, keeps the name of a terminated instance, and knows only EBS."""

    def rewrite(body):
        for tag, value in fields.items():
            body, count = re.subn(f"<{tag}>[^<]*</{tag}>".encode(), f"<{tag}>{value}</{tag}>".encode(), body)
            assert count
        return body

    front.rewrite = rewrite


def test_states_in_between_and_instances_without_a_name(front, node):
    provider = ec2(front)
    for state in ("pending", "stopping", "shutting-down"):
        described(front, name=state)
        assert provider.status(node).power == "changing"
    described(front, name="terminated", privateDnsName="")
    assert (provider.status(node).power, provider.status(node).identified) == ("gone", False)
    for fields in ({"name": "running", "privateDnsName": ""}, {"name": "terminated", "privateDnsName": "another"}):
        described(front, **fields)
        with pytest.raises(WrongMachineError):
            provider.status(node)


def test_an_instance_in_a_group_is_never_stopped_and_is_replaced_when_terminated(moto, front):
    provider, node = ec2(front), moto.launch_in_group("gpus")
    call = call_for(provider, node)
    assert list(call.status.lacks) == ["power_cycle"]
    with pytest.raises(ProviderError, match="group gpus would replace"):
        provider.power_off(call)
    provider.terminate(call)
    assert front.requests[-1]["Action"] == "TerminateInstanceInAutoScalingGroup"
    group = moto.group("gpus")
    assert (group["DesiredCapacity"], len(group["Instances"])) == (1, 1)
    assert group["Instances"][0]["InstanceId"] != call.status.machine
    assert provider.status(node).power == "gone"
    assert front.effects == [(node.name, "terminate")]


def test_other_instances_that_must_not_be_stopped(moto, front, node):
    provider = ec2(front)
    spot = moto.launch(InstanceMarketOptions={"MarketType": "spot"})
    assert "Spot" in provider.status(spot).lacks["power_cycle"]
    tags = [{"ResourceType": "instance", "Tags": [{"Key": "karpenter.sh/nodepool", "Value": "gpus"}]}]
    assert "Karpenter" in provider.status(moto.launch(TagSpecifications=tags)).lacks["power_cycle"]
    described(front, rootDeviceType="instance-store")
    assert "instance store" in provider.status(node).lacks["power_cycle"]


def test_termination_protection_is_a_refusal(moto, front):
    provider, node = ec2(front), moto.launch()
    call = call_for(provider, node)
    moto.ec2.modify_instance_attribute(InstanceId=call.status.machine, DisableApiTermination={"Value": True})
    with pytest.raises(ProviderError, match="OperationNotPermitted"):
        provider.terminate(call)


def test_each_answer_is_sorted_by_whether_the_call_may_have_landed_and_none_is_retried(front, node):
    provider = ec2(front)
    call = call_for(provider, node)
    for status, code, kind in [
        (403, "UnauthorizedOperation", LoginError),
        (400, "RequestExpired", LoginError),
        (503, "RequestLimitExceeded", NotNowError),
        (500, "InsufficientInstanceCapacity", NotNowError),
        (400, "IncorrectInstanceState", NotNowError),
        (400, "UnsupportedOperation", ProviderError),
        (500, "InternalError", UnavailableError),
        (503, "Unavailable", UnavailableError),
        (307, "Redirect", UnavailableError),
        (502, "<", UnavailableError),
    ]:
        front.requests.clear()
        front.refuse(status, code)
        with pytest.raises(kind) as raised:
            provider.restart(call)
        assert (raised.type, len(front.requests)) == (kind, 1), code
    front.answer = 200, b"<html>Down for maintenance</html>"
    with pytest.raises(UnavailableError, match="not AWS's"):
        provider.status(node)


def test_missing_credentials_are_named_and_found_once_they_are_there(front, node, monkeypatch):
    provider = ec2(front)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(LoginError, match="no AWS credentials"):
        provider.status(node)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
    assert provider.status(node).power == "on"


def test_a_role_is_assumed_with_the_service_accounts_token(front, node, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_ENDPOINT_URL", front.url)
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/nodemend")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    provider = ec2(front)
    with pytest.raises(LoginError, match="No such file"):
        provider.status(node)
    (tmp_path / "token").write_text("dummy-web-identity")
    front.answer = 500, b""
    with pytest.raises(NotNowError, match="cannot get AWS credentials"):
        provider.status(node)
    front.answer = None
    assert provider.status(node).power == "on"
    assert [request["Action"] for request in front.requests] == [
        *["AssumeRoleWithWebIdentity"] * 2,
        "DescribeInstances",
    ]


def test_no_call_is_sent_that_could_connect_after_its_time(front, node):
    provider = ec2(front)
    with pytest.raises(NotNowError, match="too little of call_timeout"):
        provider.restart(call_for(provider, node, timeout=1))
    assert not front.effects


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"region": "us-east-1a"}, "not a zone's"),
        ({"endpoint_url": "127.0.0.1:5000"}, "must look like"),
        ({"endpoint_url": "https://user:hunter2@127.0.0.1"}, "without a user or password"),
    ],
)
def test_bad_settings_are_refused(keys, says):
    with pytest.raises(InvalidInputError, match=says) as raised:
        configured("aws", {"type": "ec2", **keys})
    assert "hunter2" not in str(raised.value)


def test_without_boto3_the_extra_is_named():
    script = (
        "import sys; sys.modules['boto3'] = None; from nodemend.providers._installed import mistakes; "
        "print(*mistakes({'aws': {'type': 'ec2'}}))"
    )
    assert "pip install '.[aws]'" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_the_engine_power_cycles_an_instance_and_then_terminates_it(stopped, cluster, moto, front):
    instance = moto.launch()
    node = cluster.node(name=instance.name, spec={"providerID": instance.provider_id})
    front.after = lambda effect: effect == "power_on" and node.reboot()
    providers = {"aws": {"type": "ec2", "endpoint_url": front.url}}
    stopped.start({"providers": providers, "remediate": {"provider": "aws"}}, ENVIRONMENT)

    assert stopped.submit(node).wait(45).state == "succeeded"
    assert stopped.submit(node, "terminate").wait(45).state == "succeeded"

    assert front.effects == [(node.name, effect) for effect in ("power_off", "power_on", "terminate")]
    until(lambda: not node.get())
    assert not any(secret in stopped.log.read_text() for secret in (SECRET_KEY, TOKEN, "Traceback"))
