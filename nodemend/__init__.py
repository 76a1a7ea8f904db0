"""nodemend drains a sick Kubernetes node, has it rebooted or terminated, and brings it back.

The names here and in `nodemend.providers` are the public Python API.
"""

from nodemend._client import Client, Engine, Run, TimelineEntry
from nodemend._errors import (
    InvalidInputError,
    NodemendError,
    RefusedError,
    UnavailableError,
    WaitTimeoutError,
    WrongClusterError,
)

__all__ = [
    "Client",
    "Engine",
    "InvalidInputError",
    "NodemendError",
    "RefusedError",
    "Run",
    "TimelineEntry",
    "UnavailableError",
    "WaitTimeoutError",
    "WrongClusterError",
]
