"""How a run answers what others do to its Node."""

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import commands, transitions
from nodemend._records import run as record
from nodemend._records.intake import UNDER_WAY
from nodemend._records.run import Outcome, Run, RunRequest
from nodemend.config.contract import Contract


def react(patch: NodePatch, contract: Contract) -> None:
    run = patch.run
    if run is None:
        _sweep(patch, contract)
    elif run.cordon and not patch.cordoned and not _rebooted_late(patch, run):
        _uncordoned(patch, run)
    elif _rebooted_late(patch, run):
        transitions.cordon(patch)
        transitions.rebooted(patch)


def _uncordoned(patch: NodePatch, run: Run) -> None:
    if patch.deletion_held or (run.signal and run.state in UNDER_WAY):  # GPU driver managers do this at boot
        transitions.cordon(patch)
        text = f"{patch.node.name}: someone uncordoned it in the middle of its {run.action}; cordoned again"
        patch.record_event("CordonRestored", text, warning=True)
    elif run.state in UNDER_WAY:
        commands.dismiss_faults(patch)
        transitions.finish(patch, "cancelled", "Uncordoned", "cancelled, since someone uncordoned it")
    else:
        commands.release(patch, "released, since someone uncordoned it")


def _rebooted_late(patch: NodePatch, run: Run) -> bool:
    if run.state != "failed" or run.action != "reboot" or run.signal is None or run.signal.rebooted:
        return False
    return run.signal.outlived_by(patch.node)


def _sweep(patch: NodePatch, contract: Contract) -> None:
    """A signal must not outlive a record that was deleted, or that came from another Node."""
    node = patch.node
    if record.STATE_LABEL in node.labels and contract.annotations.signal in node.annotations:
        patch.annotations[contract.annotations.signal] = None
        patch.labels |= {contract.reboot.key: None, contract.terminate.key: None}


def node_gone(name: str, request: RunRequest, *, terminated: bool, now: float) -> Outcome:
    """How a run ends when its Node no longer exists."""
    if terminated:
        return transitions.outcome_of(request, "succeeded", "RemediationSucceeded", f"{name}: terminated", now)
    return transitions.outcome_of(request, "cancelled", "NodeDeleted", f"{name}: someone else deleted the Node", now)
