"""`redfish` against sushy-tools, with TLS. One emulator has both machines, which are mere switches."""

import uuid
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from nodemend.providers import CertificateError, LoginError, NodeInfo
from nodemend.providers._installed import configured
from nodemend.providers._redfish import RedfishProvider
from nodemend.providers.conformance import MachineConformance
from tests.harness.bmc_faults import CALLS
from tests.lab import bmcs

N1, N2 = (NodeInfo(name=name, system_uuid=str(uuid.uuid4())) for name in ("n1", "n2"))


def start(lab, stack):
    inert = {"is_on": True, "hung": False, "power_on": lambda: None, "power_off": lambda: None}
    return bmcs.Redfish(lab, stack, [SimpleNamespace(name=one.name, uuid=one.system_uuid, **inert) for one in (N1, N2)])


def provider_for(sushy, **keys):
    login = {"username": bmcs.USERNAME, "password_file": sushy.password_file}
    usual = {"type": "redfish", "address": sushy.address, "ca_file": sushy.ca_file, **login}
    return RedfishProvider(configured("bmc", usual | keys).settings, None)


@pytest.fixture(scope="module")
def sushy(lab):
    """For the tests that only read."""
    with ExitStack() as stack:
        yield start(lab, stack)


class TestConformance(MachineConformance):
    kind, methods, secrets = RedfishProvider, ("restart", "power_cycle", "terminate"), (bmcs.PASSWORD,)
    node, neighbour = N1, N2

    @pytest.fixture(autouse=True)
    def _far_end(self, lab, stack):
        self.sushy = start(lab, stack)
        self.provider = provider_for(self.sushy, system="{name}")

    def effects(self):
        return [(name, CALLS[reset_type]) for name, reset_type in self.sushy.calls]


def test_a_system_is_found_by_its_name_its_id_or_its_path(sushy):
    systems = ("", "{name}", N2.system_uuid, f"/redfish/v1/Systems/{N2.system_uuid}")

    found = [provider_for(sushy, system=system).status(N2) for system in systems]

    assert {(one.power, one.uuid) for one in found} == {("on", N2.system_uuid)}
    assert [one.one_of_many for one in found] == [True, False, False, False]
    assert not found[0].lacks


def test_the_certificate_and_the_password_are_checked(sushy, tmp_path):
    (tmp_path / "wrong").write_text("wrong-one")

    with pytest.raises(CertificateError):
        provider_for(sushy, ca_file=None).status(N1)
    with pytest.raises(LoginError, match="refused the login of admin"):
        provider_for(sushy, password_file=tmp_path / "wrong").status(N1)
    assert provider_for(sushy, ca_file=None, insecure=True).status(N1).power == "on"
