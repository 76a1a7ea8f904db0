"""Providers: the ways of having a machine rebooted or terminated.

A `MachineProvider` has settings, and reaches the machine; its entry point is in the group `nodemend.provider_types`.
A `Provider` only signals; its entry point is in the group `nodemend.providers`, and names a class without arguments.
"""

from nodemend.providers._delete import DeleteProvider
from nodemend.providers._errors import (
    CertificateError,
    LoginError,
    NoAddressError,
    NotNowError,
    ProviderError,
    SetupError,
    WrongMachineError,
)
from nodemend.providers._label import LabelProvider
from nodemend.providers._machine_provider import (
    Call,
    Kubernetes,
    MachineProvider,
    MachineStatus,
    NodeInfo,
    Permission,
    ProviderSettings,
    Sent,
)
from nodemend.providers._protocol import Cluster, Order, Provider

__all__ = [
    "Call",
    "CertificateError",
    "Cluster",
    "DeleteProvider",
    "Kubernetes",
    "LabelProvider",
    "LoginError",
    "MachineProvider",
    "MachineStatus",
    "NoAddressError",
    "NodeInfo",
    "NotNowError",
    "Order",
    "Permission",
    "Provider",
    "ProviderError",
    "ProviderSettings",
    "Sent",
    "SetupError",
    "WrongMachineError",
]
