"""What a run can be asked to do, and the states in which it can be."""

from typing import Literal, get_args

Action = Literal["cordon", "drain", "reboot", "terminate"]  # weakest first
ACTIONS: tuple[Action, ...] = get_args(Action)

Method = Literal["restart", "power_cycle", "terminate"]  # of a step
METHODS: tuple[Method, ...] = get_args(Method)
Effect = Literal["restart", "power_off", "power_on", "terminate", "delete_node"]  # of one call
Power = Literal["on", "off", "changing", "gone", "unknown"]

UNDER_WAY = ("queued", "running")
OUTCOMES = ("succeeded", "failed", "cancelled", "skipped", "held", "parked")  # every other state
UNKNOWN = "unknown"  # only in the history, which has missed how the run ended

# In the audit. The first four are the controller's.
ANSWERS = ("accepted", "done", "skipped", "refused", "forbidden", "unauthenticated", "invalid", "unavailable")


def strength(action: Action) -> int:
    """A stronger action includes the weaker ones."""
    return ACTIONS.index(action)


def step_title(method: str, provider: str) -> str:
    """The history stores it as a cure."""
    return f"{method} by {provider}"
