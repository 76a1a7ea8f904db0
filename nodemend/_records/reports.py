"""What the controller reports of the whole fleet. Public, and stored formats: add fields, never change one."""

from datetime import datetime
from typing import Any

import msgspec


class _Report(msgspec.Struct, frozen=True, kw_only=True):
    def to_dict(self) -> dict[str, Any]:
        """JSON values, as `-o json` prints them."""
        return dict(msgspec.json.decode(msgspec.json.encode(self)))


class Fleet(_Report, frozen=True, kw_only=True):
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


class PodPreview(_Report, frozen=True, kw_only=True):
    name: str
    fate: str
    """`evict`, `block`, `wait` or `stay`."""
    why: str
    recreated: bool
    """False if no controller will start it again."""
    empty_dirs: tuple[str, ...]
    """The emptyDir volumes whose data would be lost."""


class Preview(_Report, frozen=True, kw_only=True):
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
