"""Providers: the ways of asking a platform to reboot or terminate a machine.

A package adds one with an entry point in the group `nodemend.providers` that names a class without arguments.
"""

from nodemend.providers._delete import DeleteProvider
from nodemend.providers._label import LabelProvider
from nodemend.providers._protocol import Cluster, Order, Provider, ProviderError

__all__ = ["Cluster", "DeleteProvider", "LabelProvider", "Order", "Provider", "ProviderError"]
