import threading

import pytest
import urllib3

from nodemend._sandbox.bmc import Bmcs
from tests.harness.waiting import until


def ask(bmcs, path, reset_type=None, password="sandbox-password"):
    headers = urllib3.make_headers(basic_auth=f"admin:{password}")
    if reset_type is None:
        return urllib3.request("GET", bmcs.url + path, headers=headers)
    url = f"{bmcs.url}{path}/Actions/ComputerSystem.Reset"
    return urllib3.request("POST", url, json={"ResetType": reset_type}, headers=headers)


@pytest.mark.parametrize(
    ("power", "ignores_restart", "what", "status", "after", "called"),
    [
        ("On", False, "ForceOff", 204, "Off", ["off n1"]),
        ("Off", False, "On", 204, "On", ["on n1"]),
        ("On", False, "GracefulRestart", 204, "On", ["restart n1"]),
        ("On", True, "GracefulRestart", 204, "On", []),
        ("On", False, "On", 204, "On", []),
        ("PoweringOff", False, "ForceOff", 204, "PoweringOff", []),
        ("PoweringOff", False, "On", 409, "PoweringOff", []),
        ("Off", False, "GracefulRestart", 409, "Off", []),
        ("On", False, "PowerCycle", 400, "On", []),
    ],
)
def test_each_reset_is_logged_with_whether_it_took_effect(power, ignores_restart, what, status, after, called):
    calls = []
    callbacks = {f"on_{one}": lambda name, one=one: calls.append(f"{one} {name}") for one in ("off", "on", "restart")}
    with Bmcs(**callbacks) as bmcs:
        system = bmcs.add("n1", power=power, ignores_restart=ignores_restart)

        assert ask(bmcs, "/n1/redfish/v1/Systems/1", what).status == status

    assert (system.power, calls) == (after, called)
    assert [(one.machine, one.what, one.took_effect) for one in bmcs.resets] == [("n1", what, bool(called))]


def test_a_machine_shows_off_only_once_it_is():
    dead = threading.Event()
    with Bmcs(powers_off_in=0.01, on_off=lambda _: dead.wait()) as bmcs:
        bmcs.add("n1")
        ask(bmcs, "/redfish/v1/Systems/n1", "ForceOff")

        assert ask(bmcs, "/n1/redfish/v1/Systems/1").json()["PowerState"] == "PoweringOff"
        dead.set()
        until(lambda: ask(bmcs, "/n1/redfish/v1/Systems/1").json()["PowerState"] == "Off")


def test_a_wrong_password_or_another_machines_path_changes_nothing():
    with Bmcs() as bmcs:
        bmcs.add("n1")
        bmcs.add("n2")

        assert ask(bmcs, "/n1/redfish/v1/Systems/1", "ForceOff", password="wrong").status == 401
        assert ask(bmcs, "/n1/redfish/v1/Systems/n2", "ForceOff").status == 404

    assert (bmcs.resets, len(bmcs.requests)) == ([], 2)
