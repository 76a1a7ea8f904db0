"""Switches the outlets of a rack. The rack is a folder with a file for each node, whose last line is the power."""

from pathlib import Path

from pydantic import Field

from nodemend.providers import MachineProvider, MachineStatus, NoAddressError, NotNowError, ProviderSettings


class RackSettings(ProviderSettings):
    folder: Path = Field(description="The rack.")


class RackProvider(MachineProvider[RackSettings]):
    Settings = RackSettings

    @classmethod
    def methods(cls, settings):
        return ["power_cycle"]

    def status(self, node):
        outlet = self._rack() / node.name
        if not outlet.exists():
            raise NoAddressError(f"the rack has no outlet {node.name}")
        return MachineStatus(power=outlet.read_text().split()[-1], machine=outlet.name)

    def power_off(self, call):
        self._switch(call, "off")

    def power_on(self, call):
        self._switch(call, "on")

    def _switch(self, call, power):
        with (self._rack() / call.status.machine).open("a") as outlet:
            outlet.write(f"{power}\n")

    def _rack(self):
        if not self.settings.folder.is_dir():
            raise NotNowError(f"{self.settings.folder} is not mounted")
        return self.settings.folder
