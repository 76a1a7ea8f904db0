"""What the history answers. Public: add fields, never change one. docs/reference/reports.md defines each figure."""

from datetime import datetime
from typing import Any

from nodemend._records.reports import Lemon, Result


class Gap(Result, frozen=True, kw_only=True):
    """A time of which the history may lack something."""

    since: datetime
    until: datetime | None
    """None while it lasts."""
    why: str


class AuditEntry(Result, frozen=True, kw_only=True):
    """What someone asked for, and the answer."""

    id: str
    at: datetime
    user: str
    verified: bool
    """Whether the API server vouched for the name. Through Redis, anyone can give any name."""
    action: str
    node: str | None
    pool: str | None
    reason: str
    options: dict[str, Any]
    """Such as `force`, `policy` and `batch`."""
    answer: str
    """Such as `accepted`, `done`, `skipped`, `refused`, `forbidden`, `invalid` or `unavailable`."""
    detail: str
    run: str | None


class Figures(Result, frozen=True, kw_only=True):
    """Of one pool, or of all in the report."""

    pool: str | None
    machines: int
    node_hours: float
    gpu_hours: float
    availability: float | None
    fault_node_hours: float
    fault_gpu_hours: float
    planned_node_hours: float
    planned_gpu_hours: float
    faults: int
    faulty_machines: int
    open_fault_node_hours: float
    repairs: int
    repair_median_hours: float | None
    repair_p90_hours: float | None
    repaired_unattended: float | None
    runs: dict[str, int]


class Cause(Result, frozen=True, kw_only=True):
    pool: str
    cause: str
    faults: int
    fault_node_hours: float
    fault_gpu_hours: float


class Cure(Result, frozen=True, kw_only=True):
    pool: str
    cause: str
    cure: str
    """A step, such as `power_cycle by bmc`; or `recovery`, `verify` or `release`."""
    repairs: int


class Machine(Result, frozen=True, kw_only=True):
    node: str
    system_uuid: str | None
    pool: str
    gpus: int
    episodes: int
    faults: int
    fault_node_hours: float
    fault_gpu_hours: float
    lemon: bool


class Report(Result, frozen=True, kw_only=True):
    since: datetime
    until: datetime
    history_begins: datetime
    """No hour before this is counted."""
    total: Figures
    pools: tuple[Figures, ...]
    causes: tuple[Cause, ...]
    cures: tuple[Cure, ...]
    machines: tuple[Machine, ...]
    """The worst."""
    lemons: tuple[Lemon, ...]
    """As they are now, whatever the period."""
    gaps: tuple[Gap, ...]
