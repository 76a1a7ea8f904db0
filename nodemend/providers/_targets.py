"""From a Node's name to its BMC and login, by a template or an inventory: what `redfish` and `fence_agent` share."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from nodemend.config.fields import Text
from nodemend.config.sections import Check
from nodemend.providers import _files
from nodemend.providers._addresses import Address, Template, fill
from nodemend.providers._errors import NoAddressError
from nodemend.providers._inventory import Inventory, Target
from nodemend.providers._inventory_rows import Row
from nodemend.providers._machine_provider import ProviderSettings


class TargetSettings(ProviderSettings):
    address: Template = Field(
        "", description="Where a node's BMC is. `{name}` is the Node's name, and `{short_name}` its part before a dot."
    )
    inventory: Path | None = Field(
        None, description="A CSV or YAML file of nodes and addresses, in place of `address`."
    )
    system: Template = Field("", description="Which of the machines at that address. A template too.")
    username: Text = Field("", description="The login, unless the inventory gives one.")
    password_file: Path | None = Field(
        None, description="A file with the password alone, unless the inventory names another."
    )

    @staticmethod
    def parse_address(text: str) -> Address:
        """Raises ValueError."""
        raise NotImplementedError

    @staticmethod
    def parse_system(text: str) -> str:
        """Raises ValueError."""
        return text

    def checks(self) -> list[Check]:
        return [self._one_source, self._good_target, self._good_username]

    def target(self, name: str, row: Row | None = None) -> Target:
        """The settings stand in for what the row leaves out. Raises ValueError, which names the key."""
        row = row or Row(0, name, fill(self.address, name))
        address = None
        try:
            if row.address:
                address = self.parse_address(row.address)
        except ValueError as error:
            raise ValueError(f"address {error}") from None
        try:
            system = self.parse_system(row.system or fill(self.system, name))
        except ValueError as error:
            raise ValueError(f"system {error}") from None
        if address and address.system:
            if system and system != address.system:
                raise ValueError("address ends in one System, and system names another; keep one")
            system = address.system
        password_file = self.password_file
        if self.inventory and row.password_file:
            password_file = self.inventory.parent / row.password_file
        return Target(address, system, row.username or self.username.strip(), password_file)

    def _one_source(self) -> Iterator[str]:
        if self.address and self.inventory:
            yield "address and inventory are both set; keep one"

    def _good_target(self) -> Iterator[str]:
        try:
            self.target("node-1.example.com")
        except ValueError as error:
            yield str(error)

    def _good_username(self) -> Iterator[str]:
        if not self.username.strip().isprintable():
            yield "username must be one line, without control characters"
        if "{" in self.username:
            yield "username is not a template; give each node's in an inventory"


class Targets:
    def __init__(self, settings: TargetSettings) -> None:
        self._settings = settings
        self._inventory = None
        if settings.inventory:
            self._inventory = Inventory(settings.inventory, lambda row: settings.target(row.node, row))

    def find(self, name: str) -> Target:
        if self._inventory:
            return self._inventory.find(name)
        try:
            return self._settings.target(name)
        except ValueError as error:
            raise NoAddressError(f"with this Node's name, {error}") from None

    def shared_address(self, name: str) -> str | None:
        """An inventory refuses by itself to lead two nodes to one machine."""
        if self._inventory or "{name}" in self._settings.address or "{name}" in self._settings.system:
            return None
        try:
            return self.find(name).machine
        except NoAddressError:
            return None

    def account(self, name: str) -> str:
        target = self.find(name)
        return f"{target.device} {target.username} {target.password_file}"

    def check_files(self) -> None:
        files = {self._settings.password_file}
        if self._inventory:
            files |= {target.password_file for target in self._inventory.read().values()}
        for file in sorted(filter(None, files)):
            _files.read_secret(file, "password_file")
