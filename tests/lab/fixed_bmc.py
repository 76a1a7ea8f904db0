"""The sandbox's Redfish BMCs, wired to the lab's machines. Unlike those of sushy-tools, their delays are fixed."""

import tempfile
from pathlib import Path

from nodemend._sandbox.bmc import Bmcs
from tests.lab import bmcs, network
from tests.lab.control_plane import write_certificate


class FixedBmc(Bmcs):
    """A machine runs on for `delay` seconds after its "off", and boots as long after its "on". Pods can reach it."""

    def __init__(self, lab, machines, delay):
        folder = Path(tempfile.mkdtemp(dir=lab.folder))
        self.ca_file, self.password_file = folder / "tls.crt", folder / "password"
        self.password_file.write_text(bmcs.PASSWORD)
        write_certificate(lab.programs, self.ca_file, folder / "tls.key", [f"IP:{network.ADDRESS}"])
        super().__init__(
            host=network.ADDRESS,
            username=bmcs.USERNAME,
            password=bmcs.PASSWORD,
            certificate_and_key=(self.ca_file, folder / "tls.key"),
            powers_off_in=delay,
            powers_on_in=delay,
            on_off=lambda name: lab.machines[name].power_off(),
            on_on=lambda name: lab.machines[name].power_on(),
        )
        for machine in machines:
            self.add(machine.name, machine.uuid)

    @property
    def provider(self):
        """The entry for `providers`."""
        files = {"password_file": str(self.password_file), "ca_file": str(self.ca_file)}
        return {"type": "redfish", "address": self.address, "username": self.username, **files}

    @property
    def calls(self):
        """Such as ("n1", "ForceOff")."""
        return [(reset.machine, reset.what) for reset in self.resets]
