"""Simulated machines behind simulated BMCs, for tests of the engine."""

import uuid
from contextlib import suppress

from nodemend._kube.api import NotFoundError
from nodemend._sandbox.bmc import Bmcs

RESTART, POWER_CYCLE, TERMINATE = (
    {"provider": "bmc", "method": method} for method in ("restart", "power_cycle", "terminate")
)
OFF_AND_ON = ["ForceOff", "On"]


class Rack:
    """Its BMCs outlast a test, so that tests with the same settings can share an engine."""

    def __init__(self, sandbox, bmcs=Bmcs):
        self._machines, self.never_boot = sandbox.machines, set()
        self.bmcs = bmcs(on_on=self._boot, on_restart=self._boot)
        self.password_file = sandbox.folder / f"bmc-password-{uuid.uuid4()}"
        self.password_file.write_text(self.bmcs.password + "\n")
        login = {"username": self.bmcs.username, "password_file": str(self.password_file)}
        self.provider = {"type": "redfish", "address": self.bmcs.address, "call_timeout": "5s", **login}

    def node(self, cluster, labels=None, *, hung=False, **keywords):
        """Its `system` is what its BMC has of it."""
        node = cluster.node(labels, **keywords)
        node.system = self.bmcs.add(node.name, str(uuid.uuid4()), ignores_restart=hung)
        node.patch_status(nodeInfo={"systemUUID": node.system.uuid})
        return node

    def calls(self, node):
        return [reset.what for reset in self.bmcs.resets if reset.machine == node.name]

    def _boot(self, name):
        if name not in self.never_boot:
            with suppress(NotFoundError):
                self._machines.reboot(name)
