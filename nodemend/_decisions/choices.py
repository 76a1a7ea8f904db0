"""What a person can usefully ask for on a node now. The controller still decides when they do."""

from typing import NamedTuple, cast

from nodemend._records.status import Status
from nodemend._values.actions import ACTIONS, Action, strength
from nodemend._values.codes import Code

# What holds a queued run that a person's own request would start.
_PASSED_BY_A_REQUEST = (Code.BREAKER_OPEN, Code.OUTSIDE_WINDOW, Code.AWAITING_CANARY, Code.AWAITING_IDLE)
_COMMANDS = {
    "queued": ("cancel", "park"),
    "running": ("cancel", "extend"),
    "held": ("release", "verify", "park", "retry"),
    "failed": ("retry", "verify", "park", "release"),
    "parked": ("verify", "retry", "release"),
}


class Choice(NamedTuple):
    action: str  # a request's action, or a command
    force: bool = False
    confirm_off: bool = False


class Situation(NamedTuple):
    run: Status | None  # that has not ended
    ready: str | None
    exclusion: Code | None  # why nodemend does not manage it; NODE_NOT_FOUND if there is no such Node
    has_place: bool = False
    has_faults: bool = False  # that are not dismissed
    deleting: bool = False
    cordoned: bool = False


def choices(node: Situation) -> list[Choice]:
    """Commands first, the likeliest of them at the head."""
    found = _commands(node)
    if node.exclusion not in (None, Code.IGNORED) or (node.deleting and node.run is None):
        return found
    force = node.exclusion == Code.IGNORED
    found += [Choice(action, force) for action in _requests(node.run)]
    if node.ready == "Unknown" and not (node.run and (node.run.fence or node.run.verify_only)):
        found += [Choice("fence", force), Choice("fence", force, confirm_off=True)]
    return found


def _commands(node: Situation) -> list[Choice]:
    run = node.run
    if run is None:
        if node.has_place:
            return [Choice("release")]
        return [Choice("release", force=True)] if node.has_faults and node.exclusion is None else []
    if run.code in (Code.POWER_ON_OWED, Code.CORRUPT_RECORD):
        return [Choice("release", force=True)]
    forced = {"release": run.release_needs_force, "verify": run.release_needs_force and not run.has_verify_jobs}
    barred = "verify" if node.deleting or run.fence else None
    return [Choice(command, forced.get(command, False)) for command in _COMMANDS[run.state] if command != barred]


def _requests(run: Status | None) -> list[str]:
    """A weaker one would only join the run."""
    if run is None:
        return list(ACTIONS)
    own = strength(cast(Action, run.action))
    starts_it = run.state == "queued" and run.code in _PASSED_BY_A_REQUEST
    return list(ACTIONS[own if starts_it else own + 1 :])
