"""`fence_agent` with the real fence_ipmilan and ipmitool, against ipmi_sim. The machines are mere switches."""

import shutil
import uuid
from dataclasses import dataclass, field

import pytest

from nodemend.providers import LoginError, NodeInfo, SetupError
from nodemend.providers._fence_agent import FenceAgentProvider
from nodemend.providers._installed import configured
from nodemend.providers.conformance import MachineConformance
from tests.harness.bmc_faults import call_for
from tests.lab import bmcs

N1, N2 = NodeInfo(name="n1"), NodeInfo(name="n2")
OPTIONS = {"lanplus": True, "cipher": 3, "power_wait": 0}


@dataclass
class Switch:
    name: str
    log: list
    uuid: str = field(default_factory=lambda: str(uuid.uuid4()))
    is_on: bool = True

    def power_off(self):
        self.is_on = False
        self.log.append((self.name, "power_off"))

    def power_on(self):
        self.is_on = True
        self.log.append((self.name, "power_on"))

    def reset(self):
        self.log.append((self.name, "reset"))


def provider_with(**keys):
    return FenceAgentProvider(configured("ipmi", {"type": "fence_agent"} | keys).settings, None)


@pytest.fixture
def log():
    return []


@pytest.fixture
def keys(lab, stack, log, tmp_path):
    simulators = [bmcs.Ipmi(lab, stack, Switch(name, log)) for name in ("n1", "n2")]
    rows = [f"{one.machine.name},{one.host}:{one.port}\n" for one in simulators]
    (tmp_path / "machines.csv").write_text("".join(["node,address\n", *rows]))
    (tmp_path / "password").write_text(bmcs.PASSWORD)
    return {
        "agent": "fence_ipmilan",
        "inventory": tmp_path / "machines.csv",
        "username": bmcs.USERNAME,
        "password_file": tmp_path / "password",
        "options": OPTIONS,
    }


class TestConformance(MachineConformance):
    kind, methods, secrets = FenceAgentProvider, ("power_cycle", "terminate"), (bmcs.PASSWORD,)
    node, neighbour = N1, N2

    @pytest.fixture(autouse=True)
    def _far_end(self, keys, log):
        self.provider, self.log = provider_with(**keys), log

    def effects(self):
        return self.log


def test_a_wrong_password_may_be_a_dead_bmc(keys):
    keys["password_file"].write_text("wrong-one")

    with pytest.raises(LoginError, match=r"Unable to obtain correct plug status.*The login may be wrong"):
        provider_with(**keys).status(N1)


def test_the_password_is_not_on_ipmitools_command_line(keys, log, tmp_path):
    ipmitool = tmp_path / "ipmitool"
    ipmitool.write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/commands\nexec {shutil.which("ipmitool")} "$@"\n')
    ipmitool.chmod(0o755)
    options = OPTIONS | {"ipmitool_path": str(ipmitool)}
    provider = provider_with(**keys | {"options": options})

    provider.power_off(call_for(provider, N1))

    assert log == [("n1", "power_off")]
    assert "chassis power off" in (tmp_path / "commands").read_text()
    assert bmcs.PASSWORD not in (tmp_path / "commands").read_text()

    # Under a name that nodemend does not know, the agent does what it always does.
    (tmp_path / "fence_renamed").symlink_to(shutil.which("fence_ipmilan"))
    provider_with(**keys | {"options": options, "agent": str(tmp_path / "fence_renamed")}).status(N1)
    assert f"-P {bmcs.PASSWORD}" in (tmp_path / "commands").read_text()


def test_an_agent_that_needs_no_address_picks_its_machine_by_an_option(tmp_path):
    provider = provider_with(agent="fence_dummy", options={"status_file": f"{tmp_path}/{{name}}"})

    provider.power_on(call_for(provider, N1))

    assert [provider.status(node).power for node in (N1, N2)] == ["on", "off"]


def test_a_misspelt_option_that_picks_the_machine_is_refused(tmp_path):
    options = {"status_file": f"{tmp_path}/all", "stat_file": f"{tmp_path}/{{name}}"}

    with pytest.raises(SetupError, match="fence_dummy has no option stat_file"):
        provider_with(agent="fence_dummy", options=options).status(N1)
