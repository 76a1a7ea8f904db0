"""How a run that someone ends goes into the history, and what speaks against ending it."""

from collections.abc import Iterable

from nodemend._decisions.stages import calls
from nodemend._records.faults import Fault
from nodemend._records.fencing import fenced
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._text import some
from nodemend._values.codes import CALLED_OFF


def final_state(run: Run) -> str:
    if run.state == "failed":
        return "failed"
    if run.state == "parked" and run.parking:
        return run.parking.ends_as
    if run.state == "held" and run.code not in CALLED_OFF:
        return "succeeded"
    return "cancelled"


def follows_its_faults(run: Run) -> bool:
    """A held run ends or grows with its faults, and still does once the engine has parked it."""
    if run.state == "parked" and run.parking:
        return run.parking.by_engine and run.parking.failure is None
    return run.state == "held"


def failure_of(run: Run) -> str | None:
    if run.state == "parked" and run.parking:
        return run.parking.failure
    return run.code if run.state == "failed" else None


def epilogue(run: Run) -> str:
    """The end of the run's last message, so that the history keeps why it had failed or was parked."""
    text = ""
    if failure := failure_of(run):
        text = f" after {failure}"
    if run.state == "parked" and run.parking:
        text += f"; it was {run.parking.note}"
    return text


def release_obstacle(node: Node, run: Run, faults: Iterable[Fault], now: float) -> str | None:
    """Why `release` needs `--force`."""
    if calls.may_be_under_way(run, now):
        return "a call to its provider may be under way until its intent expires, so new pods could be lost"
    if fenced(node):
        return "it is fenced, and its out-of-service taint is to stay until the machine has booted"
    if _platform_busy(node, run):
        return f"the platform acknowledged the {run.action} and has not finished it, so new pods could be lost"
    if standing := [fault.what for fault in faults if not fault.dismissed]:
        return f"it has the open fault {some(standing, 1)}"
    return None


def _platform_busy(node: Node, run: Run) -> bool:
    signal = run.signal
    if signal is None or signal.outlived_by(node) or signal.given_up:
        return False
    called = bool(signal.landed()) if signal.calls else signal.sent and not signal.labels
    return called or signal.acknowledged or run.acknowledged_on(node)
