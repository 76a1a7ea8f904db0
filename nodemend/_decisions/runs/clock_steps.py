"""Puts right a run's times after the clock by which they were written was set back."""

from nodemend._decisions.node_patch import NodePatch
from nodemend._records.times import in_future


def correct(patch: NodePatch) -> None:
    """A stage that seems not to have begun yet begins now, and keeps its length."""
    run, now = patch.run, patch.now
    if run is None:
        return
    if in_future(run.since, now):
        if run.deadline:
            run.deadline = max(run.deadline - (run.since - now), now)
        run.since = now
    if in_future(run.drain_since, now):
        run.drain_deadline, run.drain_since = max(run.drain_deadline - (run.drain_since - now), now), now
    if in_future(run.created, now):
        run.created = now
    if run.signal and in_future(run.signal.at, now):
        run.signal.at = now
