import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from nodemend._errors import InvalidInputError, UnavailableError
from nodemend.providers import LoginError, NoAddressError, NodeInfo, SetupError
from nodemend.providers._fence_agent import _IPMITOOL, FenceAgentProvider, _power
from nodemend.providers._fence_process import Ended
from nodemend.providers._installed import configured
from nodemend.providers.conformance import MachineConformance
from tests.harness.bmc_faults import call_for
from tests.harness.fence_agent import Agent
from tests.harness.waiting import until

PASSWORD = "it's s3cret"
N1 = NodeInfo(name="n1")


def settings(**keys):
    return configured("pdu", {"type": "fence_agent", "agent": "fence_ours"} | keys).settings


@pytest.fixture
def agent(tmp_path, monkeypatch):
    agent = Agent(tmp_path / "agent", "n1", "n2", "7", password=PASSWORD)
    agent.put_on_path(monkeypatch)
    return agent


@pytest.fixture
def make(agent, tmp_path):
    (tmp_path / "password").write_text(PASSWORD + "\n")
    usual = {"address": "{name}", "username": "admin", "password_file": tmp_path / "password"}
    return lambda **keys: FenceAgentProvider(settings(**usual | keys), None)


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    return True


class TestConformance(MachineConformance):
    kind, methods, secrets = FenceAgentProvider, ("power_cycle", "terminate"), (PASSWORD,)
    node, neighbour = N1, NodeInfo(name="n2")
    tells_outage_from_login = False

    @pytest.fixture(autouse=True)
    def _far_end(self, agent, make):
        self.agent, self.make, self.provider = agent, make, make()

    def effects(self):
        return self.agent.effects()

    def cut_off(self):
        self.agent.before("exit 1")

    def lose_replies(self):
        self.agent.after("exit 1")

    def hang(self):
        self.agent.before("sleep 600")
        self.provider = self.make(call_timeout="1s")

    def refuse_logins(self):
        (self.agent.folder / "password").write_text("another")

    def refused_logins(self):
        return len(self.agent.lines("refusals"))


def test_all_input_is_on_stdin_with_the_action_last(agent, make, tmp_path, monkeypatch):
    monkeypatch.setenv("NODEMEND_REDIS_URL", "redis://:secret@redis")
    (tmp_path / "community").write_text("private\n")
    provider = make(
        address="[FD00:0::7]:1161",
        system="{short_name}",
        options={"lanplus": True, "power_wait": 0, "debug_file": "/var/log/{name}"},
        option_files={"community": tmp_path / "community"},
    )

    provider.power_off(call_for(provider, NodeInfo(name="n1.example.com")))

    assert agent.lines("input") == [
        *(f"password={PASSWORD}", "community=private", "lanplus=true", "power_wait=0"),
        *("debug_file=/var/log/n1.example.com", "username=admin", "plug=n1", "ip=fd00::7", "ipport=1161", "action=off"),
    ]
    assert agent.lines("runs") == ["n1 status", "n1 off"]
    assert agent.lines("arguments") == ["0"]
    assert not [line for line in agent.lines("environment") if PASSWORD in line or "NODEMEND_" in line]


def test_the_address_and_the_login_may_be_options(agent, make):
    provider = make(address="", username="", options={"ipaddr": "{name}", "ipport": 6230, "login": "root"})

    assert provider.status(N1).machine == "n1:6230"
    assert agent.lines("input")[1:] == ["username=root", "ip=n1", "ipport=6230", "action=status"]


def test_an_inventory_gives_the_plug_and_the_login(agent, make, tmp_path):
    (tmp_path / "own").write_text(PASSWORD)
    (tmp_path / "pdus.csv").write_text("node,address,system,username,password_file\nn1,pdu:2222,7,apc,own\n")
    provider = make(address="", inventory=tmp_path / "pdus.csv", password_file=None, options={"ipport": 22})

    provider.power_off(call_for(provider, N1))

    assert agent.lines("input")[1:] == ["username=apc", "plug=7", "ip=pdu", "ipport=2222", "action=off"]
    with pytest.raises(NoAddressError):
        provider.status(NodeInfo(name="n2"))


@pytest.mark.parametrize(
    ("rows", "keys", "expected"),
    [
        ('n1,pdu,"7\naction=off",', {}, "line 2: system has a line break"),
        ("n1,pdu,7,a\u2028action=off", {}, "line 2: username has a line break"),
        ("n1,pdu,7," + "a" * 246 + "action=off", {}, "line 2: the option username is longer"),
        ("n1,pdu -t 7,7,", {}, "line 2: address is not an address"),
        ("n1,-E,7,", {}, "line 2: address is not a host's name"),
        ('n1,pdu,"7,",', {}, "line 2: system has an empty plug"),
        ('n1,pdu,"7,8",\nn2,pdu,"8,9",', {}, "line 3: n2 has the same address and system as n1"),
        ("n1,bmc,,\nn2,bmc:6230,,", {"options": {"ipport": 6230}}, "line 3: n2 has the same address and system"),
        ("n1,bmc,1,\nn2,bmc,2,", {"agent": "fence_ipmilan"}, "line 2: fence_ipmilan ignores a system or plug"),
    ],
)
def test_a_bad_inventory_runs_no_agent(agent, make, tmp_path, rows, keys, expected):
    (tmp_path / "pdus.csv").write_text(f"node,address,system,username\n{rows}\n")

    with pytest.raises(SetupError, match=expected):
        make(address="", inventory=tmp_path / "pdus.csv", **keys).status(N1)
    assert agent.lines("runs") == []


@pytest.mark.parametrize("line_break", ["\n", "\r", "\x0b", "\x1c", "\x85", "\u2028", "\x00"])
def test_a_password_or_a_name_cannot_become_another_line(agent, make, tmp_path, line_break):
    with pytest.raises(NoAddressError):
        make().status(NodeInfo(name=f"n1{line_break}action=off"))
    (tmp_path / "password").write_text(f"x{line_break}action=off")
    with pytest.raises(SetupError, match="several lines, or control characters"):
        make().status(N1)
    assert agent.lines("runs") == []


@pytest.mark.parametrize(("password", "sent"), [("a ", '"a "'), ('"a"', '""a""'), ('a"=#', 'a"=#')])
def test_a_password_is_quoted_where_the_agent_would_trim_it(agent, make, tmp_path, password, sent):
    (tmp_path / "password").write_text(password)
    (agent.folder / "password").unlink()

    make().status(N1)

    assert agent.lines("input")[0] == f"password={sent}"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        *(({"options": {key: "off"}}, "chooses the action") for key in ("action", "ACTION", "option", "help")),
        ({"option_files": {"action": "/file"}}, "chooses the action"),
        *(({"options": {key: "s3cret"}}, "name that in password_file") for key in ("passwd", "password-script")),
        *(
            ({"options": {key: "s3cret"}}, "name that in option_files")
            for key in ("community", "snmp_priv_passwd", "secret-key", "apikey", "token", "hexadecimal_kg")
        ),
        *(({"options": {key: "x"}}, "no option's name") for key in ("a\naction", "password=s3cret", "--ip", " action")),
        ({"options": {"lanplus": "1\naction=off"}}, "must be one line"),
        ({"options": {"plug": "{labels.rack}"}}, "knows only {name} and {short_name}"),
        ({"options": {"plug": {"name": None}}}, "put the value in quotes"),
        ({"options": {"missing_as_off": 1}}, "would count as off"),
        ({"options": {"port": 1, "plug": 2}}, "plug is given twice"),
        ({"options": {"ipaddr": "a"}, "address": "b"}, "address and the option ip are both set"),
        ({"options": {"ip": "a", "ipport": "6 -E"}}, "ipport must be a number"),
        ({"option_files": {"plug": "/file"}}, "write it in options"),
        ({"username": "a\naction=off"}, "must be one line"),
        ({"address": "https://bmc"}, "without a scheme"),
        ({"address": "admin:s3cret@bmc"}, "must not hold a user"),
        ({"agent": "fence_ipmilan -P s3cret"}, "arguments go in options"),
        ({"agent": "fence_ipmilan"}, "set address"),
        ({"agent": "fence_ipmilan", "address": "a", "system": "{name}"}, "ignores a system or plug"),
        ({"agent": "fence_idrac", "address": "a", "options": {"sudo": 1}}, "needs no root"),
    ],
)
def test_bad_settings_are_refused_with_the_fix(keys, expected):
    with pytest.raises(InvalidInputError, match=expected) as raised:
        settings(**keys)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("keys", "shared"),
    [
        ({"address": "{name}"}, None),
        ({"address": "pdu", "options": {"port": "{name}"}}, None),
        ({"address": "bmc", "options": {"systems_uri": "/redfish/v1/Systems/{name}"}}, None),
        ({"inventory": "/no/such/file"}, None),
        ({"address": "{short_name}-BMC:623"}, "n1-bmc"),
        ({"address": "pdu", "system": "07"}, "pdu 7"),
        ({"options": {"ip": "bmc", "login": "{name}", "debug_file": "/{name}"}}, "bmc"),
        ({"options": {"status_file": "/{short_name}"}}, "status_file=/n1"),
        ({}, "fence_ours"),
    ],
)
def test_which_settings_can_lead_two_nodes_to_one_machine(keys, shared):
    assert FenceAgentProvider(settings(**keys), None).shared_address("n1.example.com") == shared


@pytest.mark.parametrize(
    ("code", "output", "power"),
    [
        (0, "Status: ON\n", "on"),
        (0, "", "on"),
        (2, "Status: OFF\n", "off"),
        (2, "", "off"),
        (2, "Parse error: Ignoring unknown option 'a=1'\nStatus: OFF\n", "off"),
        (2, "python3: can't open file 'agent.py'\n", None),
        (2, "agent: 3: Syntax error: word unexpected\n", None),
        (2, "usage: agent [-h]\n", None),
        (2, "Status: ON\n", None),
        (0, "Status: OFF\n", None),
        (1, "Status: OFF\n", None),
        (None, "Status: OFF\n", None),
    ],
)
def test_only_a_clear_answer_is_a_power_state(code, output, power):
    assert _power(Ended(code, output)) == power


def test_a_failed_status_may_be_the_login_or_the_device(make, tmp_path):
    (tmp_path / "password").write_text("wrong-one")

    with pytest.raises(LoginError) as raised:
        make().status(N1)

    assert str(raised.value) == (
        "fence_ours failed at `status` (exit code 1): Failed: Unable to obtain correct plug status. "
        "The login may be wrong, or the device out of reach: an agent cannot tell which"
    )


def test_what_an_agent_prints_is_bounded_and_holds_no_secret(agent, make):
    provider = make()
    call = call_for(provider, N1)
    agent.before(r'yes "$password" | head -c 3000000; printf "\n\033[2Jbad: %s\n" "$password"; exit 1')

    with pytest.raises(UnavailableError) as raised:
        provider.power_off(call)

    assert str(raised.value).endswith(r"\x1b[2Jbad: ***")
    assert "s3cret" not in str(raised.value)
    assert len(str(raised.value)) < 300


@pytest.mark.parametrize("rest", ["wait", "yes"])
def test_the_timeout_ends_all_of_the_agents_processes(agent, make, rest):
    provider = make()
    call = call_for(provider, N1, timeout=1)
    agent.before(f"trap '' TERM; sleep 600 & echo $! $$ >pids; {rest}")

    with pytest.raises(UnavailableError, match="did not finish `off` within 1s"):
        provider.power_off(call)

    until(lambda: all(map(has_ended, agent.lines("pids")[0].split())))


def test_a_child_that_outlives_the_agent_is_neither_awaited_nor_left(agent, make):
    agent.before("sleep 600 & echo $! >pids")

    assert make(call_timeout="10m").status(N1).power == "on"
    until(lambda: has_ended(agent.lines("pids")[0]))


def test_an_agent_ends_at_its_timeout_though_its_worker_was_killed(agent):
    agent.before("sleep 600 & echo $! $$ >pids; wait")
    code = f"from nodemend.providers._fence_process import *; run({str(agent.path)!r}, '', os.environ, None, 2)"
    with subprocess.Popen([sys.executable, "-c", code]) as worker:
        pids = until(lambda: agent.lines("pids"))[0].split()
        worker.kill()

    until(lambda: all(map(has_ended, pids)))


def test_an_agent_that_ignores_the_plug_is_not_used(agent, make):
    agent.before("echo \"WARNING:root:Parse error: Ignoring unknown option 'plug=7'\" >&2")

    with pytest.raises(SetupError, match="has no option plug"):
        make(address="pdu", system="7").status(N1)


def test_a_missing_or_broken_agent_or_file_is_a_setup_error(agent, make):
    with pytest.raises(SetupError, match="fence_none is not on the worker's PATH or in /usr/sbin; install"):
        make(agent="fence_none").check_files()
    with pytest.raises(SetupError, match=r"cannot read option_files\.token /no/file"):
        make(option_files={"token": "/no/file"}).check_files()
    agent.path.write_text("#!/no/such/python\n")
    with pytest.raises(SetupError, match="cannot be run"):
        make().status(N1)


def test_an_ipmi_agent_gets_no_password_to_put_on_a_command_line(tmp_path, make):
    agent = Agent(tmp_path / "ipmi", "n1", name="fence_ipmilan")
    ipmitool = tmp_path / "my ipmitool"
    ipmitool.write_text('#!/bin/sh\nprintf "%s\\n" "$IPMITOOL_PASSWORD" "$@"\n')
    ipmitool.chmod(0o755)
    agent.before(f"(cd \"$OLDPWD\"; ./{_IPMITOOL.name} -U 'an admin' -P '' chassis power status) >ipmitool")

    make(agent=str(agent.path), options={"ipmitool-path": str(ipmitool)}).status(N1)

    assert agent.lines("input") == ["username=admin", "ip=n1", f"ipmitool_path=./{_IPMITOOL.name}", "action=status"]
    assert agent.lines("ipmitool") == [PASSWORD, "-U", "an admin", "-E", "chassis", "power", "status"]
    with pytest.raises(SetupError, match="install the package ipmitool"):
        make(agent=str(agent.path), options={"ipmitool_path": "/no/ipmitool"}).check_files()
