"""nodemend drains a sick Kubernetes node, has it rebooted or terminated, and brings it back.

The names here and in `nodemend.providers` are the public Python API.
"""

from nodemend._client import Batch, Client, Engine, Fault, HeardEvent, Run, TimelineEntry
from nodemend._errors import (
    InvalidInputError,
    NodemendError,
    OverloadedError,
    RefusedError,
    UnavailableError,
    WaitTimeoutError,
    WrongClusterError,
)
from nodemend._records.health_events import Entity, HealthEvent
from nodemend._records.reports import Fence, Fleet, Gang, Job, PodPreview, Pool, Preview, Roll, Step

__all__ = [
    "Batch",
    "Client",
    "Engine",
    "Entity",
    "Fault",
    "Fence",
    "Fleet",
    "Gang",
    "HealthEvent",
    "HeardEvent",
    "InvalidInputError",
    "Job",
    "NodemendError",
    "OverloadedError",
    "PodPreview",
    "Pool",
    "Preview",
    "RefusedError",
    "Roll",
    "Run",
    "Step",
    "TimelineEntry",
    "UnavailableError",
    "WaitTimeoutError",
    "WrongClusterError",
]
