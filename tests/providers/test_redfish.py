import base64
import ssl
import subprocess
from dataclasses import replace

import pytest

from nodemend._errors import InvalidInputError, UnavailableError
from nodemend._programs import installer
from nodemend._sandbox.bmc import Answer, refusal
from nodemend.providers import (
    CertificateError,
    LoginError,
    NoAddressError,
    NodeInfo,
    NotNowError,
    ProviderError,
    SetupError,
    WrongMachineError,
    _redfish,
)
from nodemend.providers._addresses import redfish_address
from nodemend.providers._errors import StateConflictError
from nodemend.providers._installed import configured
from nodemend.providers._redfish import RedfishProvider
from nodemend.providers.conformance import MachineConformance
from tests.harness.bmc_faults import CALLS, RESET, FaultyBmcs, call_for

PASSWORD = "s3cret pässword"
TOKEN = base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
UUID_1, UUID_2 = "11223344-5566-7788-99aa-bbccddeeff01", "21223344-5566-7788-99aa-bbccddeeff02"
UUID_1_SWAPPED, UUID_3 = "44332211-6655-8877-99AA-BBCCDDEEFF01", "31223344-5566-7788-99aa-bbccddeeff03"
N1, N2 = NodeInfo(name="n1", system_uuid=UUID_1), NodeInfo(name="n2", system_uuid=UUID_2)
SYSTEMS = "/n1/redfish/v1/Systems"
ALLOWED = "ResetType@Redfish.AllowableValues"


def settings(**keys):
    return configured("bmc", {"type": "redfish"} | keys).settings


def started(**keys):
    bmc = FaultyBmcs(password=PASSWORD, **keys)
    bmc.add("n1", UUID_1)
    bmc.add("n2", UUID_2)
    return bmc


def started_with_tls(folder, options):
    """Its certificate is `crt` in the folder."""
    request = f"req -x509 -nodes -subj /CN=bmc -out crt -keyout key {options}"
    openssl = installer.install(installer.CONTROL_PLANE) / "openssl"
    subprocess.run([openssl, *request.split()], cwd=folder, check=True, capture_output=True)
    return started(certificate_and_key=(folder / "crt", folder / "key"))


@pytest.fixture
def bmc():
    with started() as bmc:
        yield bmc


@pytest.fixture
def password_file(tmp_path):
    (tmp_path / "password").write_text(PASSWORD + "\n")
    return tmp_path / "password"


@pytest.fixture
def make(bmc, password_file):
    usual = {"address": bmc.address, "username": "admin", "password_file": password_file}
    return lambda **keys: RedfishProvider(settings(**usual | keys), None)


@pytest.fixture
def provider(make):
    return make()


def system(name, *, resettable=True, **fields):
    actions = {RESET: {"target": f"{SYSTEMS}/{name}/Actions/ComputerSystem.Reset"}} if resettable else {}
    return {"Id": name, "Name": "System", "PowerState": "On", "Actions": actions} | fields


def members(*names):
    return {"Members": [{"@odata.id": f"{SYSTEMS}/{name}"} for name in names]}


def install(bmc, *systems):
    """As the Systems of n1's BMC."""
    bmc.answers[SYSTEMS] = members(*(one["Id"] for one in systems))
    bmc.answers |= {f"{SYSTEMS}/{one['Id']}": one for one in systems}


def chosen(status):
    return status.machine.rpartition("System ")[2]


def behind_action_info(bmc, reset_types):
    def edit(document):
        del document["Actions"][RESET][ALLOWED]
        document["Actions"][RESET]["@Redfish.ActionInfo"] = f"{SYSTEMS}/1/Info"

    others = {"Name": "Other", "AllowableValues": ["GracefulRestart"]}
    bmc.answers[f"{SYSTEMS}/1/Info"] = {"Parameters": [{"Name": "ResetType", "AllowableValues": reset_types}, others]}
    bmc.edit = edit


class TestConformance(MachineConformance):
    kind, methods, secrets = RedfishProvider, ("restart", "power_cycle", "terminate"), (PASSWORD, TOKEN)
    node, neighbour = N1, N2

    @pytest.fixture(autouse=True)
    def _far_end(self, bmc, make):
        self.bmc, self.make, self.provider = bmc, make, make()

    def effects(self):
        return [(reset.machine, CALLS[reset.what]) for reset in self.bmc.resets]

    def cut_off(self):
        self.bmc.close()

    def lose_replies(self):
        self.bmc.wire = "lost_after"

    def hang(self):
        self.bmc.wire, self.provider = "silent", self.make(call_timeout="1s")

    def refuse_logins(self):
        self.bmc.password = "another"

    def refused_logins(self):
        return self.bmc.refused_logins


@pytest.mark.parametrize(
    ("written", "url", "named"),
    [
        ("BMC.example.com", "https://bmc.example.com", ""),
        ("HTTP://bmc:80/", "http://bmc", ""),
        ("bmc:8443/redfish/v1/", "https://bmc:8443", ""),
        ("https://10.0.0.7:443/redfish", "https://10.0.0.7", ""),
        ("fd00:0::7", "https://[fd00::7]", ""),
        ("https://[FD00::7]:8443/redfish/v1", "https://[fd00::7]:8443", ""),
        ("proxy/rack-1/n1/redfish/v1/Systems", "https://proxy/rack-1/n1", ""),
        ("https://bmc/redfish/v1/Systems/System.Embedded.1/", "https://bmc", "System.Embedded.1"),
    ],
)
def test_an_address_as_people_write_it(written, url, named):
    address = redfish_address(written)
    assert (address.origin + address.prefix, address.system) == (url, named)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"address": ""}, "set address"),
        ({"inventory": "machines.csv"}, "address and inventory are both set"),
        *(
            ({"address": address}, "knows only {name} and {short_name}")
            for address in ("{node}", "{labels[bmc]}", "{name.upper}", "{{name}}", "${name}", "{name", "{}")
        ),
        ({"system": "{uuid}"}, "knows only {name} and {short_name}"),
        ({"system": {"name": None}}, "put the value in quotes"),
        ({"system": "../Managers/1"}, "a System's Id or path"),
        ({"system": ".."}, "a System's Id or path"),
        ({"address": "bmc/redfish/v1/Systems/1", "system": 2}, "system names another"),
        ({"address": "https://admin:s3cret@bmc"}, "must not hold a user or a password"),
        ({"address": "https://admin:s3cret/x@bmc"}, "must not hold a user or a password"),
        ({"address": "ipmi://bmc"}, "must begin with https://"),
        ({"address": "bmc:0"}, "port"),
        ({"address": "bmc:s3cret"}, "is not an address"),
        *(({"address": address}, "not an IPv4 address") for address in ("10.7", "010.0.0.7", "167772167", "0x0a")),
        ({"address": "10.0.0.7/24"}, "a network's size"),
        ({"address": "bmc/#/login"}, "has a path"),
        ({"address": "bmc/a/../b"}, "has a path"),
        ({"address": "bmc/redfish/v1/Managers/1"}, "goes on past /redfish/v1"),
        ({"password": "s3cret"}, "did you mean password_file"),
        ({"username": "admin"}, "go together"),
        ({"username": "admin:s3cret", "password_file": "/file"}, "must not hold a colon"),
        ({"username": "{name}", "password_file": "/file"}, "not a template"),
        ({"ca_file": "/file", "insecure": True}, "keep one"),
    ],
)
def test_bad_settings_are_refused_with_the_fix(keys, expected):
    with pytest.raises(InvalidInputError, match=expected) as raised:
        settings(**{"address": "bmc"} | keys)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("keys", "shared"),
    [
        ({"address": "{name}-bmc"}, None),
        ({"address": "chassis", "system": "{name}"}, None),
        ({"inventory": "/no/such/file"}, None),
        ({"address": "https://{short_name}-BMC.:443/redfish/v1/"}, "n1-bmc"),
        ({"address": "http://chassis", "system": "/redfish/v1/Systems/{short_name}/"}, "chassis n1"),
        ({"address": "chassis:8443"}, "chassis:8443"),
    ],
)
def test_which_settings_can_lead_two_nodes_to_one_machine(keys, shared):
    assert RedfishProvider(settings(**keys), None).shared_address("n1.example.com") == shared


def test_a_name_that_makes_no_address_has_none(make):
    with pytest.raises(NoAddressError, match="with this Node's name, address is not an IPv4 address"):
        make(address="{short_name}").status(NodeInfo(name="127.0.0.1"))


@pytest.mark.parametrize(
    ("systems", "name", "expected", "one_of_many"),
    [
        ([system("board", resettable=False, UUID=UUID_1), system("host")], "n1", "host", False),
        ([system("a"), system("b", HostName="N1")], "n1", "b", True),
        ([system("a"), system("b", Name="n1")], "n1.example.com", "b", True),
        ([system("a", UUID=UUID_1), system("n1")], "n1", "n1", True),
        ([system("n1"), system("b", HostName="n1.example.com")], "n1.example.com", "b", True),
        ([system("a", UUID=UUID_2), system("b", UUID=UUID_1_SWAPPED)], "n1", "b", True),
        ([system("a", Name="n1"), system("b", Name="n1", UUID=UUID_1)], "n1", "b", True),
        ([system("10"), system("11", UUID=UUID_1)], "10.0.0.7", "11", True),
        ([system("a"), system("a")], "n1", "a", False),
    ],
)
def test_the_choice_among_systems(bmc, make, systems, name, expected, one_of_many):
    install(bmc, *systems)

    status = make(address=f"{bmc.url}/n1").status(replace(N1, name=name))

    assert (chosen(status), status.one_of_many) == (expected, one_of_many)


@pytest.mark.parametrize(
    ("systems", "error", "expected"),
    [
        ([], ProviderError, "has no System"),
        ([system("a", resettable=False), system("b", Actions=None)], ProviderError, "can be reset: a and b"),
        ([system("a"), system("b", UUID=UUID_2)], NoAddressError, "a and b; set system"),
        ([system("a", UUID=UUID_1), system("b", UUID=UUID_1)], NoAddressError, "a and b; set system"),
        ([system("a", Name="n1"), system("b", Name="n1"), system("c", UUID=UUID_1)], NoAddressError, "set system"),
        ([system("a", UUID=UUID_3), system("b", UUID=UUID_2)], WrongMachineError, "other UUIDs than this Node: a and"),
        ([system("a", Actions=system("b")["Actions"])], WrongMachineError, "System a leads to its System b"),
    ],
)
def test_no_system_is_chosen_on_a_guess(bmc, provider, systems, error, expected):
    install(bmc, *systems)

    with pytest.raises(ProviderError, match=expected) as raised:
        provider.status(N1)
    assert type(raised.value) is error


def test_an_absent_uuid_chooses_nothing(bmc, provider):
    absent = "00000000-0000-0000-0000-000000000000"
    install(bmc, system("a", UUID=absent), system("b", UUID=UUID_2))

    with pytest.raises(NoAddressError):
        provider.status(replace(N1, system_uuid=absent))


def test_beside_a_system_that_fails_only_one_that_proves_itself_is_chosen(bmc, make):
    install(bmc, system("board"), system("host", UUID=UUID_1))
    bmc.answers[f"{SYSTEMS}/board"] = refusal(500, "The board is off.")

    assert chosen(make().status(N1)) == "host"
    with pytest.raises(UnavailableError, match="The board is off"):
        make().status(NodeInfo(name="n1"))
    bmc.answers[f"{SYSTEMS}/board"] = refusal(404, "There is no board.")
    assert chosen(make().status(NodeInfo(name="n1"))) == "host"


@pytest.mark.parametrize("named", ["Blade", "blade", "Systems/Blade", "/redfish/v1/Systems/Blade/", f"{SYSTEMS}/Blade"])
def test_a_named_system_overrules_all_else(bmc, make, named):
    install(bmc, system("n1", UUID=UUID_1), system("Blade"))

    status = make(system=named).status(N1)

    assert (chosen(status), status.one_of_many) == ("Blade", False)


def test_a_named_system_has_no_stand_in(bmc, make):
    install(bmc, system("host", UUID=UUID_1), system("board", resettable=False))

    with pytest.raises(NoAddressError, match="has no System 2; it has board and host"):
        make(system=2).status(N1)
    with pytest.raises(ProviderError, match="board cannot be reset"):
        make(system="board").status(N1)


def test_pages_are_followed_within_a_bound(bmc, make):
    install(bmc, system("a"), system("n1"))
    bmc.answers[SYSTEMS] = members("a") | {"Members@odata.nextLink": f"{SYSTEMS}?$skip=1"}
    bmc.answers[f"{SYSTEMS}?$skip=1"] = members("n1")
    assert chosen(make().status(N1)) == "n1"

    for page in (bmc.answers[SYSTEMS], members(*range(300))):
        bmc.answers[f"{SYSTEMS}?$skip=1"] = page
        with pytest.raises(ProviderError, match="more than 256 Systems or 64 pages"):
            make().status(N1)


def test_a_service_may_keep_its_systems_elsewhere(bmc, provider):
    bmc.answers[SYSTEMS] = refusal(404, "No.")
    bmc.answers["/n1/redfish/v1/"] = {"Systems": {"@odata.id": "/n1/redfish/v1/Computers"}}
    bmc.answers["/n1/redfish/v1/Computers"] = members("1")

    assert provider.status(N1).uuid == UUID_1


@pytest.mark.parametrize(
    ("state", "power"),
    [("On", "on"), ("Paused", "on"), ("OFF", "off"), ("PoweringOff", "changing"), (None, "unknown"), ([], "unknown")],
)
def test_only_off_is_off(bmc, provider, state, power):
    install(bmc, system("1", PowerState=state))
    assert provider.status(N1).power == power


@pytest.mark.parametrize(
    ("power", "listed", "lacks"),
    [
        ("On", ["On", "ForceOff", "GracefulRestart"], []),
        ("On", None, []),
        ("On", [], []),
        ("On", ["On", "ForceOff", "ForceRestart"], ["restart"]),
        ("On", ["On", "GracefulRestart", "PushPowerButton"], ["power_cycle", "terminate"]),
        ("On", ["ForceOff", "GracefulRestart"], ["power_cycle"]),
        ("Off", ["On"], ["restart"]),
        ("Off", None, ["restart"]),
    ],
)
@pytest.mark.parametrize("inline", [True, False])
def test_what_a_machine_lacks(bmc, provider, power, listed, lacks, inline):
    bmc.systems["n1"].power = power
    bmc.edit = lambda document: document["Actions"][RESET].update({ALLOWED: listed})
    if not inline:
        behind_action_info(bmc, listed)

    assert sorted(provider.status(N1).lacks) == lacks


def test_a_bmc_without_a_power_state_cannot_prove_off(bmc, provider):
    bmc.edit = lambda document: document.pop("PowerState")
    assert sorted(provider.status(N1).lacks) == ["power_cycle", "terminate"]


def test_force_on_stands_in_for_on(bmc, provider):
    behind_action_info(bmc, ["ForceOff", "ForceOn"])
    bmc.reset_answers.append(Answer(204))

    provider.power_on(call_for(provider, N1))

    assert [request.body for request in bmc.posts()] == [b'{"ResetType": "ForceOn"}']


def test_reset_types_that_follow_the_power_state_are_read_again(bmc, provider):
    behind_action_info(bmc, ["On"])
    provider.status(N1)
    behind_action_info(bmc, ["On", "ForceOff", "GracefulRestart"])

    assert not provider.status(N1).lacks


def test_a_later_status_is_one_request(bmc, provider):
    behind_action_info(bmc, ["On", "ForceOff"])
    provider.power_off(call_for(provider, N1))
    bmc.requests.clear()

    assert provider.status(N1).power == "off"
    assert [request.path for request in bmc.requests] == [f"{SYSTEMS}/1"]


@pytest.mark.parametrize("now", [refusal(404, "Gone."), system("a", HostName="n2"), system("a", resettable=False)])
def test_a_choice_is_forgotten_when_its_system_changes(bmc, provider, now):
    install(bmc, system("a", HostName="n1"), system("b"))
    assert chosen(provider.status(N1)) == "a"
    bmc.answers |= {f"{SYSTEMS}/a": now, f"{SYSTEMS}/b": system("b", HostName="n1")}

    assert chosen(provider.status(N1)) == "b"


def test_a_choice_is_forgotten_when_the_node_changes_or_time_passes(bmc, provider, monkeypatch):
    install(bmc, system("a", UUID=UUID_1), system("b", UUID=UUID_2))
    assert chosen(provider.status(replace(N1, system_uuid=UUID_2))) == "b"
    assert chosen(provider.status(N1)) == "a"

    install(bmc, system("a", UUID=UUID_1), system("n1"))
    monkeypatch.setattr(_redfish, "_CHOICE_SECONDS", 0)
    assert chosen(provider.status(N1)) == "n1"


def test_a_machine_that_loses_its_host_name_while_off_is_still_found(bmc, provider):
    install(bmc, system("a", HostName="n1"), system("b"))
    before = provider.status(N1)
    install(bmc, system("a", HostName=None, PowerState="Off"), system("b"))

    assert provider.status(N1).machine == before.machine


def test_a_changed_inventory_leads_to_the_new_machine_and_a_call_to_the_one_that_was_read(bmc, make, tmp_path):
    inventory = tmp_path / "machines.csv"
    inventory.write_text(f"node,address\nn1,{bmc.url}/n1\n")
    provider = make(address="", inventory=inventory)
    call = call_for(provider, N1)
    inventory.write_text(f"node,address\nn1,{bmc.url}/n2\n")

    assert provider.status(N1).uuid == UUID_2
    provider.power_off(call)
    assert [reset.machine for reset in bmc.resets] == ["n1"]


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        *((Answer(status), None) for status in (200, 202, 204)),
        *((refusal(status, "Its words."), NotNowError) for status in (429, 503)),
        (refusal(409, "Its words."), StateConflictError),
        (refusal(400, "The server is already powered OFF."), StateConflictError),
        (refusal(400, "Its words.", "iLO.2.14.InvalidOperationForSystemState"), StateConflictError),
        (refusal(400, "Its words."), ProviderError),
        (refusal(400, "A firmware update is already running."), ProviderError),
        (refusal(405, "Its words."), ProviderError),
        (Answer(422, {"error": {"message": "Its words."}}), ProviderError),
        (refusal(401, "No."), LoginError),
        (refusal(403, "Its words."), LoginError),
        *((refusal(status, "Its words."), UnavailableError) for status in (500, 502, 504)),
        (Answer(307, None, {"Location": f"{SYSTEMS}/1/Actions/ComputerSystem.Reset/"}), ProviderError),
        (Answer(303, None, {"Location": f"{SYSTEMS}/1"}), UnavailableError),
    ],
)
def test_what_the_answer_to_a_reset_means(bmc, provider, answer, error):
    call = call_for(provider, N1)
    bmc.reset_answers.append(answer)
    bmc.requests.clear()

    if error is None:
        provider.power_off(call)
    else:
        with pytest.raises(error) as raised:
            provider.power_off(call)
        assert type(raised.value) is error
        assert ("Its words" in str(raised.value)) == ("Its words" in str(answer.body))
    assert len(bmc.requests) == 1


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (Answer(503), UnavailableError),
        (Answer(503, None, {"Retry-After": "5"}), NotNowError),
        (refusal(503, "There are too many sessions."), NotNowError),
    ],
)
def test_a_503_that_may_be_a_proxys_leaves_a_restart_in_doubt(bmc, provider, answer, error):
    call = call_for(provider, N1)
    bmc.reset_answers.append(answer)

    with pytest.raises(error) as raised:
        provider.restart(call)

    assert type(raised.value) is error


@pytest.mark.parametrize("status", [400, 403, 404, 405])
def test_a_list_of_reset_types_that_cannot_be_read_rules_nothing_out(bmc, provider, monkeypatch, status):
    info, answer = f"{SYSTEMS}/1/ResetActionInfo", bmc.answer
    bmc.edit = lambda document: document["Actions"][RESET].update({ALLOWED: None, "@Redfish.ActionInfo": info})
    monkeypatch.setattr(bmc, "answer", lambda asked: refusal(status, "No.") if asked.path == info else answer(asked))

    assert provider.status(N1).lacks == {}
    assert bmc.requests[-1].path == info


@pytest.mark.parametrize("status", [400, 409])
def test_a_bmc_that_refuses_for_its_state_is_asked_again_later(bmc, provider, status):
    bmc.already_so, bmc.refuses_on_for, bmc.stale_for = status, 600, 600
    provider.power_off(call_for(provider, N1))
    stale = call_for(provider, N1)

    assert stale.status.power == "on"
    for send in (provider.power_off, provider.power_on):
        with pytest.raises(NotNowError):
            send(stale)
    assert bmc.effects("n1") == ["ForceOff"]


@pytest.mark.parametrize("wire", ["lost_before", "lost_after", "silent", "dripping", "endless", "huge", "garbled"])
def test_a_bad_reply_leaves_a_reset_in_doubt(bmc, provider, wire):
    call = call_for(provider, N1, timeout=1)
    bmc.wire = wire

    with pytest.raises(UnavailableError) as raised:
        provider.restart(call)

    assert len(bmc.posts()) == 1
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("answer", "error"),
    [(refusal(503, "No session is free."), NotNowError), (Answer(500), UnavailableError), ([], UnavailableError)],
)
def test_a_status_that_may_work_later_is_no_refusal(bmc, provider, answer, error):
    bmc.answers[SYSTEMS] = answer
    with pytest.raises(error):
        provider.status(N1)


def test_it_asks_for_no_gzip_and_opens_no_session(bmc, provider):
    bmc.refuses_gzip = True

    provider.restart(call_for(provider, N1))

    assert [request.path for request in bmc.posts()] == [f"{SYSTEMS}/1/Actions/ComputerSystem.Reset"]


def test_a_bmcs_words_stay_text_and_hold_no_secret(bmc, provider):
    call = call_for(provider, N1)
    bmc.reset_answers.append(refusal(400, f"\x1b[2J{PASSWORD}\nBasic {TOKEN} \ud800" + "x" * 9000))

    with pytest.raises(ProviderError) as raised:
        provider.power_off(call)

    assert str(raised.value).startswith(r"the BMC answered 400 to ForceOff: \x1b[2J*** Basic ***")
    assert str(raised.value).isprintable()
    assert len(str(raised.value)) < 300
    bmc.edit = lambda document: document.update(UUID=PASSWORD, Name=PASSWORD, Id=PASSWORD)
    assert "s3cret" not in repr(provider.status(N1))


LINKS = {
    "redirect": lambda link: {SYSTEMS: Answer(307, None, {"Location": link})},
    "member": lambda link: {SYSTEMS: {"Members": [{"@odata.id": link}]}},
    "page": lambda link: {SYSTEMS: {"Members@odata.nextLink": link}},
    "target": lambda link: {f"{SYSTEMS}/1": system("1", Actions={RESET: {"target": link}})},
    "info": lambda link: {f"{SYSTEMS}/1": system("1", Actions={RESET: {"@Redfish.ActionInfo": link}})},
}


@pytest.mark.parametrize("place", LINKS)
def test_no_link_takes_the_login_elsewhere(bmc, make, place):
    with started() as other:
        ours, theirs = bmc.url.removeprefix("http://"), other.url.removeprefix("http://")
        origins = [other.url, f"//{theirs}", f"http://{ours}@{theirs}", f"https://{ours}"]
        links = [f"{origin}{SYSTEMS}/1" for origin in (*origins, bmc.url.replace("127.0.0.1", "localhost"))]
        for link in [*links, "/n2/redfish/v1/Systems/1", "/n1/../n2/redfish/v1", "/n1/%2e%2e/n2/redfish/v1", "//["]:
            bmc.answers = LINKS[place](link)
            with pytest.raises(ProviderError, match=r"the BMC (points|gave a link)"):
                make().status(N1)

    assert other.requests == []
    assert all(request.path.startswith("/n1/") for request in bmc.requests)


def test_redirects_and_links_within_the_bmc_are_followed(bmc, make):
    bmc.answers[SYSTEMS] = Answer(308, None, {"Location": f"{bmc.url}{SYSTEMS}/"})
    bmc.answers[f"{SYSTEMS}/"] = {"Members": [{"@odata.id": "/redfish/v1/Systems/1"}]}  # as a proxy leaves it
    assert make().status(N1).uuid == UUID_1

    bmc.answers[f"{SYSTEMS}/"] = Answer(302, None, {"Location": SYSTEMS})
    with pytest.raises(ProviderError, match="redirects again and again"):
        make().status(N1)


def test_a_wrong_password_is_tried_once_and_the_next_one_read_from_the_file(bmc, provider, password_file):
    bmc.locks_after = 2
    password_file.write_text("outdated")
    with pytest.raises(LoginError, match="refused the login of admin"):
        provider.status(N1)
    assert len(bmc.requests) == 1

    password_file.write_text(PASSWORD)
    assert provider.status(N1).power == "on"


def test_a_bmc_that_wants_a_login_says_so(make):
    with pytest.raises(LoginError, match="wants a login"):
        make(username="", password_file=None).status(N1)


def test_the_login_goes_only_to_a_trusted_certificate(make, tmp_path):
    with started_with_tls(tmp_path, "-newkey ed25519 -addext subjectAltName=IP:127.0.0.1") as bmc:
        with pytest.raises(CertificateError, match="name its authority in ca_file"):
            make(address=bmc.address).status(N1)
        with pytest.raises(CertificateError, match="mismatch"):
            make(address=bmc.address.replace("127.0.0.1", "localhost"), ca_file=tmp_path / "crt").status(N1)
        assert bmc.requests == []

        assert make(address=bmc.address.removeprefix("https://"), ca_file=tmp_path / "crt").status(N1).power == "on"
        assert make(address=bmc.address, insecure=True).status(N1).power == "on"


def test_insecure_also_reaches_a_bmc_that_has_only_rsa_key_exchange(make, tmp_path):
    with started_with_tls(tmp_path, "-newkey rsa:2048") as bmc:
        bmc._server._tls.maximum_version = ssl.TLSVersion.TLSv1_2
        bmc._server._tls.set_ciphers("AES128-GCM-SHA256")

        assert make(address=bmc.address, insecure=True).status(N1).power == "on"


def test_every_file_is_checked(make, tmp_path, password_file):
    (tmp_path / "machines.csv").write_text("node,address,password_file\nn1,a,own\n")
    for keys, expected in [
        ({"password_file": tmp_path / "none"}, "cannot read password_file"),
        ({"ca_file": password_file}, "holds no certificate"),
        ({"address": "", "inventory": tmp_path / "none"}, "cannot read inventory"),
        ({"address": "", "inventory": tmp_path / "machines.csv"}, f"cannot read password_file {tmp_path}/own"),
    ]:
        with pytest.raises(SetupError, match=expected):
            make(**keys).check_files()
