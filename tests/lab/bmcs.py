"""BMCs that others wrote, wired to the machines. Each one's `calls` is its own record of the power calls it took."""

import json
import re
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import bcrypt
import urllib3

from nodemend._programs.child import Child, free_port
from tests.lab.control_plane import write_certificate

USERNAME, PASSWORD = "admin", "lab-password"


class Redfish:
    """One sushy-tools, with a System for each machine. A change takes it 1 to 11 s."""

    def __init__(self, lab, stack, machines, host="127.0.0.1"):
        """A pod can reach it if `host` is `network.ADDRESS`."""
        folder, port = Path(tempfile.mkdtemp(dir=lab.folder)), free_port()
        self.address, self.log = f"https://{host}:{port}", folder / "sushy.log"
        self.ca_file, self.password_file = folder / "tls.crt", folder / "password"
        self.machines = {machine.uuid: machine for machine in machines}
        self.password_file.write_text(PASSWORD)
        write_certificate(lab.programs, self.ca_file, folder / "tls.key", [f"IP:{host}"])
        hashed = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
        (folder / "users").write_text(f"{USERNAME}:{hashed}\n")
        settings = {
            "SUSHY_EMULATOR_LISTEN_IP": host,
            "SUSHY_EMULATOR_LISTEN_PORT": port,
            "SUSHY_EMULATOR_SSL_CERT": str(self.ca_file),
            "SUSHY_EMULATOR_SSL_KEY": str(folder / "tls.key"),
            "SUSHY_EMULATOR_AUTH_FILE": str(folder / "users"),
            "SUSHY_EMULATOR_STATE_DIR": str(folder),
            "SUSHY_EMULATOR_FAKE_SYSTEMS": [_system(machine) for machine in machines],
            "EXTERNAL_NOTIFICATION_URL": lab.switches.add(self._changed),
        }
        lines = ["import logging", "logging.basicConfig(level=logging.INFO)"]
        (folder / "sushy.conf").write_text("\n".join(lines + [f"{key} = {value!r}" for key, value in settings.items()]))
        self._http = urllib3.PoolManager(
            headers=urllib3.make_headers(basic_auth=f"{USERNAME}:{PASSWORD}"),
            ssl_context=ssl.create_default_context(cafile=self.ca_file),
            retries=False,
        )
        command = [Path(sys.executable).with_name("sushy-emulator"), "--fake", "--config", folder / "sushy.conf"]
        sushy = stack.enter_context(Child("sushy-emulator", command, log=self.log, grace=0))
        sushy.wait_until(lambda: self.power_state(machines[0]))

    @property
    def calls(self):
        """Such as ("n1", "ForceOff")."""
        logged = re.findall(r'System "(.+)" power state set to "(.+)"', self.log.read_text())
        return [(self.machines[system].name, reset_type) for system, reset_type in logged]

    def url(self, machine):
        return f"{self.address}/redfish/v1/Systems/{machine.uuid}"

    def power_state(self, machine):
        return self._http.request("GET", self.url(machine)).json()["PowerState"]

    def send(self, machine, reset_type):
        url = f"{self.url(machine)}/Actions/ComputerSystem.Reset"
        return self._http.request("POST", url, json={"ResetType": reset_type}).status

    def _changed(self, sent):
        """sushy-tools plays a restart as Off at once, and On later."""
        system = json.loads(sent)
        machine, pending = self.machines[system["uuid"]], system.get("pending_power")
        if pending:
            timer = threading.Timer(pending["apply_time"] - time.time() + 0.1, self._apply_pending, [machine])
            timer.daemon = True
            timer.start()
        if pending and pending["power_state"] == "GracefulRestart" and machine.hung:
            return
        if system["power_state"] == "On":
            machine.power_on()
        else:
            machine.power_off()

    def _apply_pending(self, machine):
        """sushy-tools carries out a change only when it is read. A real BMC needs nobody to look."""
        with suppress(urllib3.exceptions.HTTPError):  # the test has ended
            self.power_state(machine)


def _system(machine):
    state = "On" if machine.is_on else "Off"
    return {"uuid": machine.uuid, "name": machine.name, "power_state": state, "external_notifier": True, "nics": []}


_IPMI_LAN = """
name "{name}"
set_working_mc 0x20
startlan 1
  addr {host} {port}
  priv_limit admin
  allowed_auths_admin md5
  guid {guid}
endlan
chassis_control "{control}"
user 2 true "{username}" "{password}" admin 10 md5
"""
_IPMI_CONTROLLER = """
mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
mc_enable 0x20
"""


class Ipmi:
    """OpenIPMI's ipmi_sim for one machine. A client needs `lanplus` and cipher suite 3."""

    def __init__(self, lab, stack, machine, host="127.0.0.1"):
        folder = Path(tempfile.mkdtemp(dir=lab.folder))
        self.machine, self.host, self.port = machine, host, free_port()
        self.calls = []  # such as "set power 0"
        self.password_file, control = folder / "password", folder / "control"
        self.password_file.write_text(PASSWORD)
        control.write_text(f'#!/bin/sh\nexec busybox wget -qO- --post-data "$*" {lab.switches.add(self._control)}\n')
        control.chmod(0o755)
        values = {"name": machine.name, "guid": machine.uuid.replace("-", ""), "control": control}
        lan = _IPMI_LAN.format(host=host, port=self.port, username=USERNAME, password=PASSWORD, **values)
        (folder / "lan.conf").write_text(lan)
        (folder / "commands").write_text(_IPMI_CONTROLLER)
        command = ["ipmi_sim", "-n", "-c", folder / "lan.conf", "-f", folder / "commands", "-s", folder]
        simulator = stack.enter_context(Child("ipmi_sim", command, log=folder / "ipmi_sim.log", grace=0))
        listening = ["ss", "--no-header", "--udp", "--listening", f"sport = {self.port}"]
        simulator.wait_until(lambda: subprocess.check_output(listening))

    def _control(self, call):
        if call == "get power":
            return f"power:{int(self.machine.is_on)}\n"
        self.calls.append(call)
        actions = {
            "set power 0": self.machine.power_off,
            "set power 1": self.machine.power_on,
            "set reset 1": self.machine.reset,
        }
        return actions[call]()
