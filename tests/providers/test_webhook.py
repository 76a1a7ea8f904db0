import json
import re
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from nodemend._errors import InvalidInputError, UnavailableError
from nodemend.providers import (
    Call,
    CertificateError,
    LoginError,
    MachineStatus,
    NoAddressError,
    NodeInfo,
    NotNowError,
    ProviderError,
    SetupError,
)
from nodemend.providers._installed import configured
from nodemend.providers._webhook import WebhookProvider
from nodemend.providers.conformance import MachineConformance
from tests.harness.paths import ROOT
from tests.harness.webhook_service import SECRET, WebhookService
from tests.kube.conftest import pki, programs  # noqa: F401

NODE = NodeInfo(name="gpu-7", uid="0b5c7e1a-52c4-4d0e-9a61-3f1d2c8e7b90")
DEADLINE = datetime(2027, 1, 15, 8, 30, tzinfo=UTC)
CALL = Call(id="9f2c41d07ab3", node=NODE, status=MachineStatus(), timeout=30, deadline=DEADLINE, reason="Xid 79")
UUID = "4c4c4544-0042-3510-8054-b7c04f4e3732"


@pytest.fixture
def service():
    with closing(WebhookService("gpu-7", "gpu-8")) as service:
        yield service


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "secret").write_text(f"{SECRET}\n")
    return tmp_path / "secret"


def entry(service, secret, **keys):
    return {
        "type": "webhook",
        "url": service.url,
        "status_url": service.url + "/{name}",
        "secret_file": str(secret),
    } | keys


def made(keys):
    found = configured("platform", keys)
    return found.kind(found.settings, None)


@pytest.fixture
def provider(service, secret):
    return made(entry(service, secret))


class TestWithStatus(MachineConformance):
    kind, methods, keys = WebhookProvider, ("restart", "power_cycle", "terminate"), {}
    node, neighbour, secrets = NODE, NodeInfo(name="gpu-8"), (SECRET.removeprefix("whsec_"),)

    @pytest.fixture(autouse=True)
    def _far_end(self, service, secret):
        self.service, self.provider = service, made(entry(service, secret, call_timeout="2s", **self.keys))

    def effects(self):
        """Repeats too, which the service itself would drop."""
        posts = [json.loads(body) for _, _, body in self.service.requests if body]
        asked = [(post["data"]["node"], post["type"].removeprefix("machine.")) for post in posts]
        return [effect for effect in asked if effect in self.service.effects]

    def cut_off(self):
        self.service.close()

    def lose_replies(self):
        self.service.fault = "lose"

    def hang(self):
        self.service.fault = "hang"

    def refuse_logins(self):
        self.service.secret = "another"

    def refused_logins(self):
        return self.service.refused


class TestWithoutStatus(TestWithStatus):
    methods, keys = ("restart", "terminate"), {"status_url": None}


def test_the_request_is_the_one_on_the_page(provider, service, secret, monkeypatch):
    page = (ROOT / "docs/reference/providers/webhook.md").read_text()
    head, body = re.search(r"```http\nPOST .*?\n(.*?)\n\n(.*?)\n```", page, re.DOTALL).groups()
    service.secret = re.search(r"signed with `(whsec_.*?)`", page)[1]
    secret.write_text(service.secret)
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)

    provider.restart(CALL)

    [(path, headers, sent)] = service.requests
    assert (path, sent.decode()) == ("/nodemend", body)
    assert {f"{name}: {value}" for name, value in headers.items()} >= set(head.splitlines())


def test_a_key_is_shared_only_by_repeats_of_one_effect_of_one_step(provider, service):
    for call in (CALL, CALL, replace(CALL, id="next-step")):
        for effect in (provider.restart, provider.power_off, provider.terminate):
            effect(call)

    sent = [(headers["Idempotency-Key"], body) for _, headers, body in service.requests]
    assert sent[:3] == sent[3:6]
    assert len(dict(sent)) == len(service.effects) == 6


def test_a_repeated_power_on_acts_at_a_service_that_drops_duplicates_and_late_work(provider, service):
    provider.power_on(CALL)
    provider.power_on(CALL)

    assert service.effects == [("gpu-7", "power_on")] * 2
    assert json.loads(service.requests[0][2])["data"]["deadline"] is None


@pytest.mark.parametrize(
    ("codes", "headers", "of_effect", "of_status"),
    [
        ([401, 403], {}, LoginError, LoginError),
        ([404], {}, NoAddressError, NoAddressError),
        ([429], {}, NotNowError, NotNowError),
        ([503], {"Retry-After": "1"}, NotNowError, NotNowError),
        ([400, 405, 410, 422], {}, ProviderError, ProviderError),
        ([301, 307, 308], {"Location": "/elsewhere"}, ProviderError, ProviderError),
        ([302, 303], {"Location": "/elsewhere"}, UnavailableError, ProviderError),
        ([408, 409, 500, 502, 503, 504], {}, UnavailableError, UnavailableError),
    ],
)
def test_each_status_code_means_what_the_page_says(provider, service, codes, headers, of_effect, of_status):
    for code in codes:
        service.canned = (code, headers, b"")
        for kind, ask in ((of_effect, lambda: provider.restart(CALL)), (of_status, lambda: provider.status(NODE))):
            with pytest.raises(kind, match=f"it answered {code}") as raised:
                ask()
            assert raised.type is kind
    assert len(service.requests) == 2 * len(codes)


def test_an_error_is_short_text_without_the_secret_or_the_signature(provider, service):
    service.secret = "another"
    with pytest.raises(LoginError, match=r"bad signature v1,\*\*\*;"):
        provider.restart(CALL)

    service.canned = (400, {}, f"\x1b[2J{SECRET}\n".encode() + b"\xff" * 5000)
    with pytest.raises(ProviderError, match=r"^it answered 400: \\x1b\[2Jwhsec_\*\*\*.{1,100}$"):
        provider.restart(CALL)


def test_an_endless_answer_to_an_effect_is_doubt(provider, service):
    service.canned = (200, {}, b"x" * (2 << 20))
    with pytest.raises(UnavailableError, match="larger than 1 MiB"):
        provider.restart(CALL)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"power": "Off", "uuid": UUID.upper(), "more": 1}, ("off", UUID)),
        ({"power": "changing", "uuid": None}, ("changing", "")),
        ({"power": "gone", "uuid": ""}, ("gone", "")),
        ({"power": "PoweringOff"}, "power must be one of"),
        ({"power": False}, "power must be one of"),
        ({}, "power must be one of"),
        ({"power": "on", "uuid": "rack 4"}, "uuid is not a UUID"),
        ({"power": "on", "uuid": [UUID]}, "uuid is not a UUID"),
        ("off", "not a JSON object"),
        (b"<html>", "not a JSON object"),
        pytest.param(b"[" * 100_000, "not a JSON object", id="deep"),
    ],
)
def test_a_status_is_read_or_refused_and_never_guessed(provider, service, answer, expected):
    service.canned = (200, {}, answer if isinstance(answer, bytes) else json.dumps(answer).encode())
    if isinstance(expected, str):
        with pytest.raises(ProviderError, match=expected):
            provider.status(NODE)
    else:
        status = provider.status(NODE)
        assert (status.power, status.uuid) == expected


def test_a_short_name_fills_the_url_and_can_be_shared(service, secret, provider):
    short = made(entry(service, secret, status_url=service.url + "/{short_name}"))

    assert short.status(NodeInfo(name="gpu-7.east")).power == "on"
    assert short.shared_address("gpu-7.east") == short.shared_address("gpu-7.west") != short.shared_address("gpu-8")
    assert provider.shared_address("gpu-7.east") is None


@pytest.mark.parametrize("rotated", ["plain words", "whsec_c2Vjb25kIGtleQ=="])
def test_the_secret_is_read_at_each_use(provider, service, secret, rotated):
    provider.status(NODE)
    service.secret = rotated
    secret.write_text(rotated.rstrip("=") + "\r\n")

    assert provider.status(NODE).power == "on"


@pytest.mark.parametrize(
    ("content", "complaint"), [(None, "cannot read"), ("", "is empty"), ("whsec_!!", "base64"), ("whsec_", "base64")]
)
def test_status_finds_a_bad_secret_without_a_status_url(service, secret, content, complaint):
    secret.unlink()
    if content is not None:
        secret.write_text(content)

    with pytest.raises(SetupError, match=complaint):
        made(entry(service, secret, status_url=None)).status(NODE)


def test_a_certificate_is_checked_unless_the_settings_say_insecure(pki, secret):  # noqa: F811
    with closing(WebhookService("gpu-7", certificate=pki / "server")) as service:
        for keys in ({}, {"ca_file": str(pki / "unrelated.crt")}):
            with pytest.raises(CertificateError):
                made(entry(service, secret, **keys)).restart(CALL)
        assert service.requests == []
        for keys in ({"ca_file": str(pki / "root.crt")}, {"insecure": True}):
            assert made(entry(service, secret, **keys)).status(NODE).power == "on"


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"url": "power.example.com"}, "url: must be a URL such as"),
        ({"url": "ftp://power.example.com"}, "must be a URL"),
        ({"url": "https://power.example.com:port/"}, "must be a URL"),
        ({"url": "https://power.example.com/a b"}, "must be a URL"),
        ({"url": "https://admin:hunter2@power.example.com"}, "must not hold a user or a password"),
        ({"url": "https://admin:hunter2/x@power.example.com"}, "must be a URL"),
        ({"status_url": "https://power.example.com/{node}"}, "knows only {name} and {short_name}"),
        ({"url": "https://power.example.com/${name}"}, "knows only {name} and {short_name}"),
        ({"status_url": "https://power.example.com/status"}, "status_url needs {name}"),
        ({"ca_file": "ca.pem", "insecure": True}, "remove one of them"),
        ({"secret": "hunter2"}, "unknown key 'secret'"),
    ],
)
def test_bad_settings_are_refused_with_the_fix(keys, complaint):
    with pytest.raises(InvalidInputError, match=re.escape(complaint)) as raised:
        configured("platform", {"type": "webhook", "url": "https://power.example.com", "secret_file": "secret"} | keys)
    assert "hunter2" not in str(raised.value)


def test_the_engine_power_cycles_and_terminates_through_it(stopped, cluster, secret):
    node, doomed = cluster.node(platform_acts_in=None), cluster.node(platform_acts_in=None)
    with closing(WebhookService(node.name, doomed.name)) as service:
        service.on_effect = lambda _, effect: effect == "power_on" and node.reboot()
        stopped.start({"providers": {"platform": entry(service, secret)}, "remediate": {"provider": "platform"}})

        runs = [stopped.submit(node).wait(45), stopped.submit(doomed, "terminate").wait(45)]

    assert [run.state for run in runs] == ["succeeded"] * 2
    assert service.effects == [(node.name, "power_off"), (node.name, "power_on"), (doomed.name, "terminate")]
    assert doomed.get() is None
    assert SECRET.removeprefix("whsec_") not in stopped.log.read_text()
