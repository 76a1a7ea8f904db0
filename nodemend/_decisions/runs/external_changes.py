"""How a run answers what others do to its Node."""

from nodemend._decisions.node_patch import Change
from nodemend._decisions.runs import commands, transitions
from nodemend._records import run as record
from nodemend._records.intake import UNDER_WAY
from nodemend._records.run import Ask, Outcome, Run
from nodemend.config.contract import Contract


def react(change: Change, contract: Contract) -> None:
    run = change.run
    if run is None:
        _sweep(change, contract)
    elif run.cordon and not change.cordoned and not _rebooted_late(change, run):
        _uncordoned(change, run)
    elif _rebooted_late(change, run):
        transitions.cordon(change)
        transitions.rebooted(change)


def _uncordoned(change: Change, run: Run) -> None:
    if change.deletion_held or (run.signal and run.state in UNDER_WAY):  # GPU driver managers do this at boot
        transitions.cordon(change)
        text = f"{change.node.name}: someone uncordoned it in the middle of its {run.action}; cordoned again"
        change.notify("CordonRestored", text, warning=True)
    elif run.state in UNDER_WAY:
        commands.dismiss_faults(change)
        transitions.finish(change, "cancelled", "Uncordoned", "cancelled, since someone uncordoned it")
    else:
        commands.release(change, "released, since someone uncordoned it")


def _rebooted_late(change: Change, run: Run) -> bool:
    if run.state != "failed" or run.action != "reboot" or run.signal is None or run.signal.rebooted:
        return False
    return run.signal.outlived_by(change.node)


def _sweep(change: Change, contract: Contract) -> None:
    """A signal must not outlive a record that was deleted, or that came from another Node."""
    node = change.node
    if record.STATE_LABEL in node.labels and contract.annotations.signal in node.annotations:
        change.annotations[contract.annotations.signal] = None
        change.labels |= {contract.reboot.key: None, contract.terminate.key: None}


def node_gone(name: str, ask: Ask, *, terminated: bool, now: float) -> Outcome:
    """How a run ends when its Node no longer exists."""
    if terminated:
        return transitions.outcome_of(ask, "succeeded", "RemediationSucceeded", f"{name}: terminated", now)
    return transitions.outcome_of(ask, "cancelled", "NodeDeleted", f"{name}: someone else deleted the Node", now)
