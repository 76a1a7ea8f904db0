"""What the controller reports of the fleet, of rolls, of previews and of parts of a run.

Public, and stored formats: add fields, never change one.
"""

from datetime import datetime
from typing import Any

import msgspec


class Result(msgspec.Struct, frozen=True, kw_only=True):
    def to_dict(self) -> dict[str, Any]:
        """JSON values, as `-o json` prints them."""
        return dict(msgspec.json.decode(msgspec.json.encode(self)))


class Step(Result, frozen=True, kw_only=True):
    """One step of a run's ladder."""

    provider: str
    method: str
    timeout: float
    """In seconds."""
    result: str
    """Such as `pending`, `running`, `succeeded`, `timed_out`, `refused`, `failed_verify` or `passed_over`."""
    detail: str = ""


class Job(Result, frozen=True, kw_only=True):
    """A Job that a run has started, or has tried to."""

    name: str
    stage: str
    """`before_jobs` or `verify_jobs`."""
    step: int
    """The step that it tests, counted from 1. It is 0 before the first, and for `nodemend verify`."""
    result: str
    """Such as `starting`, `running`, `passed`, `failed`, `timed_out` or `not_started`."""
    exit_code: int | None = None
    detail: str = ""
    output: str = ""
    """Its last lines."""
    logs: str | None = None
    """The command that prints all of them, for as long as the Job is kept."""


class Fence(Result, frozen=True, kw_only=True):
    """A machine that was proved off, and whose kubelet has not reported since."""

    off_since: datetime
    by: str
    """Who asked for the run, or who confirmed that the machine is off."""
    provider: str | None
    """Through which it was powered off. None if a person confirmed it."""
    powered_on: bool
    tainted: bool
    waits_for: str


class Pool(Result, frozen=True, kw_only=True):
    """A pool's own limits. The fleet's apply too."""

    name: str
    managed: int
    places: int
    max_concurrent: int | None
    unhealthy: int
    max_unhealthy: int | None
    breaker_open: bool
    window_opens: datetime | None


class Gang(Result, frozen=True, kw_only=True):
    """The pods of one job, which restart together."""

    kind: str
    """Such as `JobSet`, or a key of `gang_keys`."""
    name: str
    """With its namespace, as in `ml/train`."""
    gpus: int
    nodes: int
    """All that it runs on, in the batch or not."""
    room: bool | None = None
    """In a preview: whether it would fit on the nodes outside the batch and those that come before its own."""


class Roll(Result, frozen=True, kw_only=True):
    """How far a batch has come."""

    batch: str | None
    """None for the runs of `planned` rules."""
    queued: int = 0
    running: int = 0
    done: int = 0
    failed: int = 0
    """The nodes that now wait for a person."""
    left_out: int = 0
    """Those that were cancelled, released or taken over by another batch."""
    max_concurrent: int | None = None
    canary: int | None = None
    canaries: dict[str, str] = {}
    """By node: `open`, `passed` or `failed`."""
    idle_until: datetime | None = None
    """Until when busy nodes wait."""
    next: tuple[str, ...] = ()
    """The first nodes in its order."""
    interrupted: tuple[Gang, ...] = ()
    """The latest 100 of the gangs that it has interrupted."""
    gangs_interrupted: int = 0
    gpus_interrupted: int = 0
    kept_waiting: tuple[Gang, ...] = ()
    """Gangs with a pod that cannot be scheduled, and that a node would hold but for this roll's taint."""
    stopped: str | None = None
    """Why it cannot go on without a person."""
    ends: datetime | None = None
    """An estimate. None until a node is done, and while the roll has stopped, is paused or waits for a window."""
    pools: tuple[str, ...] = ()
    """Those of its nodes."""


class Lemon(Result, frozen=True, kw_only=True):
    """A machine that keeps failing."""

    node: str
    """The name of its latest Node."""
    system_uuid: str | None
    pool: str
    episodes: int
    """Those within `lemons.within`, since it last passed a `verify`. Faults that overlap are one episode."""
    since: datetime


class Fleet(Result, frozen=True, kw_only=True):
    """The limits on new runs, and how much of each is in use."""

    managed: int
    max_concurrent: int
    places: dict[str, str]
    """The nodes that have a place, each with its run's state, or `terminated` or `lost` until it is replaced."""
    quarantined: int
    max_quarantined: int
    unhealthy: int
    max_unhealthy: int
    breaker_open: bool
    paused: str | None
    """By whom, since when, and why."""
    window_opens: datetime | None
    """None while a drain may start."""
    dry_run: bool
    problem: str | None = None
    """Why nothing can be admitted, such as a ledger that is out of reach."""
    set_aside: dict[str, str] = {}
    """What the engine goes on without, such as a watch that is broken or an alert that names no node, and why."""
    parked: int = 0
    """The nodes that the engine has parked."""
    max_parked: int = 0
    pools: tuple[Pool, ...] = ()
    """Empty if the settings have none."""
    rolls: tuple[Roll, ...] = ()
    """The oldest 20 with a run under way."""
    lemons: tuple[Lemon, ...] = ()
    """As the API last found them in the history."""
    other_places: int = 0
    """Those that `places` leaves out, since the caller may not `get` their pools."""

    def lemon(self, node: str) -> Lemon | None:
        return next((lemon for lemon in self.lemons if lemon.node == node), None)


class PodPreview(Result, frozen=True, kw_only=True):
    name: str
    fate: str
    """`evict`, `block`, `wait` or `stay`."""
    why: str
    recreated: bool
    """False if no controller will start it again."""
    empty_dirs: tuple[str, ...]
    """The emptyDir volumes whose data would be lost."""


class Preview(Result, frozen=True, kw_only=True):
    """What a request would do to one node."""

    node: str
    action: str
    verdict: str
    """`admitted`, `queued`, `joined` or `skipped`."""
    code: str
    why: str
    pods: tuple[PodPreview, ...] = ()
    volumes: tuple[str, ...] = ()
    """Those that would have to detach."""
    volumes_kept: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    """The signal. Empty if there is none, or if the provider acts by itself."""
    provider: str | None = None
    problem: str | None = None
    """Why the run would fail, or what could not be read."""
    pool: str = "default"
    steps: tuple[Step, ...] = ()
    fences: bool = False
    """Whether the machine would be powered off first, and its pods deleted without a drain."""
    before_jobs: tuple[str, ...] = ()
    verify_jobs: tuple[str, ...] = ()
    turn: int | None = None
    """Its place in the batch's order, from 1. None if it would not queue or start."""
    canary: bool = False
    gangs: tuple[str, ...] = ()
    """The names of those with a pod here."""
    interrupts: tuple[Gang, ...] = ()
    """Those of them that no earlier node has."""
    goes_down: tuple[str, ...] = ()
    """The workloads whose only pod is here, such as `ReplicaSet shop/api-7d4b9`."""
