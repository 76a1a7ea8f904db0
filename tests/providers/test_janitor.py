import socket
from contextlib import closing
from datetime import UTC, datetime

import pytest
from grpc import StatusCode

from nodemend._errors import InvalidInputError, UnavailableError
from nodemend.providers import (
    Call,
    CertificateError,
    LoginError,
    MachineStatus,
    NodeInfo,
    NotNowError,
    ProviderError,
    Sent,
    SetupError,
)
from nodemend.providers._installed import configured
from nodemend.providers._janitor import JanitorProvider
from nodemend.providers.conformance import MachineConformance
from tests.harness.janitor_service import JanitorService, Wire
from tests.kube.conftest import pki, programs  # noqa: F401

TOKEN = "eyJhbGciOi.service-account.token"
NODE = NodeInfo(name="gpu-7")
CALL = Call(id="step-1", node=NODE, status=MachineStatus(), timeout=30, deadline=datetime(2027, 1, 1, tzinfo=UTC))


@pytest.fixture
def service():
    with closing(JanitorService("gpu-7", "gpu-8")) as service:
        yield service


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    return tmp_path / "token"


def made(address, **keys):
    found = configured("cloud", {"type": "janitor", "address": address} | keys)
    return found.kind(found.settings, None)


class TestConformance(MachineConformance):
    kind, methods, secrets = JanitorProvider, ("restart", "terminate"), (TOKEN,)
    node, neighbour = NODE, NodeInfo(name="gpu-8")
    stranger = None  # the server's INTERNAL does not say that nothing was done

    @pytest.fixture(autouse=True)
    def _far_end(self, service, token):
        self.service, service.token = service, TOKEN
        with closing(Wire(service.port)) as self.wire:
            self.provider = made(self.wire.address, token_file=token, insecure=True, call_timeout="3s")
            yield

    def effects(self):
        return self.service.effects

    def cut_off(self):
        self.wire.close()

    def lose_replies(self):
        self.service.on_call = lambda *_: self.wire.cut()

    def hang(self):
        self.service.hangs = True

    def refuse_logins(self):
        self.service.token = "another"

    def refused_logins(self):
        return self.service.refused


def test_status_names_no_node_since_that_could_start_one(service):
    assert made(service.address).status(NODE) == MachineStatus()
    assert service.calls == []


def test_a_restart_is_followed_up_with_its_request_id(service):
    provider = made(service.address)

    sent = Sent(id=CALL.id, node=NODE, receipt=provider.restart(CALL))
    provider.follow_up(sent)
    provider.clean_up(sent)

    [(_, reboot), *questions] = service.calls
    assert (reboot.node_name, reboot.cr_name, sent.receipt) == ("gpu-7", "step-1", "operation-1")
    assert [(rpc, one.node_name, one.request_id) for rpc, one in questions] == [
        ("IsNodeReady", "gpu-7", "operation-1")
    ] * 2


def test_neither_a_termination_nor_a_lost_reply_is_followed_up(service):
    provider = made(service.address)

    for receipt in (provider.terminate(CALL), ""):
        provider.follow_up(Sent(id=CALL.id, node=NODE, receipt=receipt))
        provider.clean_up(Sent(id=CALL.id, node=NODE, receipt=receipt))

    assert [rpc for rpc, _ in service.calls] == ["SendTerminateSignal"]


REFUSALS = {
    StatusCode.UNAUTHENTICATED: LoginError,
    StatusCode.PERMISSION_DENIED: LoginError,
    StatusCode.UNIMPLEMENTED: ProviderError,
    StatusCode.INVALID_ARGUMENT: ProviderError,
    StatusCode.NOT_FOUND: ProviderError,
    StatusCode.FAILED_PRECONDITION: ProviderError,
}


@pytest.mark.parametrize("code", [code for code in StatusCode if code != StatusCode.OK], ids=lambda code: code.name)
def test_a_signal_that_arrived_is_refused_or_in_doubt_and_a_follow_up_never_gives_up(service, code):
    provider, expected = made(service.address), REFUSALS.get(code, UnavailableError)
    service.on_call = lambda rpc, request, context: context.abort(code, "\x1b[2J" + "words " * 100)

    with pytest.raises(expected) as raised:
        provider.restart(CALL)
    with pytest.raises(UnavailableError):
        provider.follow_up(Sent(id=CALL.id, node=NODE, receipt="operation-1"))

    assert (raised.type, service.effects) == (expected, [("gpu-7", "restart")])
    assert str(raised.value).isprintable()
    assert len(str(raised.value)) < 300


@pytest.mark.parametrize("reply", [b"\xff\xff", b"\x0a\x88\x27" + b"x" * 5000], ids=["garbled", "large"])
def test_a_bad_reply_is_doubt(service, reply):
    service.on_call = lambda *_: reply

    with pytest.raises(UnavailableError):
        made(service.address).restart(CALL)


def test_it_works_as_soon_as_the_server_is_back(service):
    provider = made(service.address)
    service.close()
    with pytest.raises(NotNowError, match="cannot reach it"):
        provider.restart(CALL)

    with closing(JanitorService("gpu-7", port=service.port)) as again:
        provider.restart(CALL)

    assert again.effects == [("gpu-7", "restart")]


def test_no_proxy_gets_the_token(service, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "example.invalid")

        assert made(service.address).restart(CALL) == "operation-1"


def test_the_token_is_read_at_each_use(service, token):
    provider, service.token = made(service.address, token_file=token, insecure=True), "rotated"
    with pytest.raises(LoginError, match="check token_file"):
        provider.status(NODE)

    token.write_text("rotated\n")

    assert provider.restart(CALL) == "operation-1"


def test_tls_needs_the_right_authority_and_host(pki, token):  # noqa: F811
    with closing(JanitorService("gpu-7", token=TOKEN, certificate=pki / "server")) as service:
        with pytest.raises(CertificateError):
            made(service.address, ca_file=pki / "unrelated.crt", token_file=token).restart(CALL)
        with pytest.raises(NotNowError):
            made(service.address).restart(CALL)
        made(service.address, ca_file=pki / "root.crt", token_file=token).restart(CALL)
    assert service.effects == [("gpu-7", "restart")]

    with closing(JanitorService("gpu-7", certificate=pki / "nameless")) as service, pytest.raises(CertificateError):
        made(service.address, ca_file=pki / "root.crt").status(NODE)


@pytest.mark.parametrize(
    ("key", "content", "complaint"),
    [("ca_file", "", "no certificate"), ("ca_file", "words", "no certificate"), ("token_file", "tökén", "ASCII")],
)
def test_a_bad_file_is_named_and_nothing_is_sent(service, token, key, content, complaint):
    token.write_text(content)
    provider = made(service.address, **{key: token}, insecure=key == "token_file")

    for use in (provider.check_files, lambda: provider.restart(CALL)):
        with pytest.raises(SetupError, match=complaint):
            use()
    assert service.calls == []


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"address": "janitor-provider"}, "must be a host and a port"),
        ({"address": "https://janitor-provider:50051"}, "ca_file turns TLS on"),
        ({"address": "admin:hunter2@janitor-provider:50051"}, "must be a host and a port"),
        ({"address": "010.0.0.7:50051"}, "must be a host and a port"),
        ({"address": "janitor-provider:99999"}, "must be a host and a port"),
        ({"token_file": "token"}, "without TLS; give ca_file"),
        ({"ca_file": "ca.pem", "insecure": True}, "remove one of them"),
    ],
)
def test_bad_settings_are_refused_with_the_fix(keys, complaint):
    with pytest.raises(InvalidInputError, match=complaint) as raised:
        made(**{"address": "[::1]:50051"} | keys)
    assert "hunter2" not in str(raised.value)


def test_the_engine_reboots_a_machine_that_starts_only_when_it_is_asked_about(stopped, cluster):
    node = cluster.node(platform_acts_in=None)
    with closing(JanitorService(node.name)) as service:

        def start_at_the_first_question(rpc, request, context):
            if len(service.calls) == 2 and request.request_id == "operation-1":
                node.reboot()

        service.on_call = start_at_the_first_question
        providers = {"cloud": {"type": "janitor", "address": service.address}}
        stopped.start({"providers": providers, "remediate": {"provider": "cloud"}})

        assert stopped.submit(node).wait(45).state == "succeeded"

    assert service.effects == [(node.name, "restart")]
