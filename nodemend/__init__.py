"""nodemend drains a sick Kubernetes node, has it rebooted or terminated, and brings it back.

The names here and in `nodemend.providers` are the public Python API.
"""

from nodemend._client import Client, Engine, Fault, Run, TimelineEntry
from nodemend._errors import (
    InvalidInputError,
    NodemendError,
    OverloadedError,
    RefusedError,
    UnavailableError,
    WaitTimeoutError,
    WrongClusterError,
)
from nodemend._messages import Entity, HealthEvent

__all__ = [
    "Client",
    "Engine",
    "Entity",
    "Fault",
    "HealthEvent",
    "InvalidInputError",
    "NodemendError",
    "OverloadedError",
    "RefusedError",
    "Run",
    "TimelineEntry",
    "UnavailableError",
    "WaitTimeoutError",
    "WrongClusterError",
]
