"""What a provider can do, as far as its settings tell."""

from collections.abc import Mapping
from typing import NamedTuple

from nodemend._values.actions import Method


class Abilities(NamedTuple):
    methods: frozenset[Method]
    reaches_machine: bool = False  # it is a MachineProvider

    @property
    def for_reboot(self) -> Method:
        """The method of a reboot that names none. The provider may lack it."""
        return "power_cycle" if "power_cycle" in self.methods else "restart"


SIGNALS_ONLY = Abilities(frozenset(("restart", "terminate")))
Catalog = Mapping[str, Abilities]  # by provider
