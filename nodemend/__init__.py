"""nodemend drains a sick Kubernetes node, has it rebooted or terminated, and brings it back.

The names here and in `nodemend.providers` are the public Python API.
"""

from nodemend._client import Batch, Client, Engine, Fault, HeardEvent, Run, TimelineEntry
from nodemend._errors import (
    ForbiddenError,
    InvalidInputError,
    NodemendError,
    OverloadedError,
    RefusedError,
    UnavailableError,
    WaitTimeoutError,
    WrongClusterError,
)
from nodemend._records.health_events import Entity, HealthEvent
from nodemend._records.history import AuditEntry, Cause, Cure, Figures, Gap, Machine, Report
from nodemend._records.reports import Fence, Fleet, Gang, Job, Lemon, PodPreview, Pool, Preview, Roll, Step

__all__ = [
    "AuditEntry",
    "Batch",
    "Cause",
    "Client",
    "Cure",
    "Engine",
    "Entity",
    "Fault",
    "Fence",
    "Figures",
    "Fleet",
    "ForbiddenError",
    "Gang",
    "Gap",
    "HealthEvent",
    "HeardEvent",
    "InvalidInputError",
    "Job",
    "Lemon",
    "Machine",
    "NodemendError",
    "OverloadedError",
    "PodPreview",
    "Pool",
    "Preview",
    "RefusedError",
    "Report",
    "Roll",
    "Run",
    "Step",
    "TimelineEntry",
    "UnavailableError",
    "WaitTimeoutError",
    "WrongClusterError",
]
