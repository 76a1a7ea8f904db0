"""How a run answers what others do to its Node."""

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import commands, transitions
from nodemend._records import keys
from nodemend._records.explanations import explanation
from nodemend._records.memory import Outcome
from nodemend._records.run import Run, RunRequest
from nodemend._values.actions import UNDER_WAY
from nodemend._values.codes import Code, EventReason
from nodemend.config.contract import Contract


def react(patch: NodePatch, contract: Contract) -> None:
    run = patch.run
    if run is None:
        _remove_stray_signal(patch, contract)
    elif run.cordon and not patch.cordoned and not _rebooted_late(patch, run):
        _uncordoned(patch, run)
    elif _rebooted_late(patch, run):
        transitions.cordon(patch)
        transitions.rebooted(patch)


def _uncordoned(patch: NodePatch, run: Run) -> None:
    if patch.deletion_held or (run.signal and run.state in UNDER_WAY):  # GPU driver managers do this at boot
        transitions.cordon(patch)
        text = f"{patch.node.name}: someone uncordoned it in the middle of its {run.action}; cordoned again"
        patch.record_event(EventReason.CORDON_RESTORED, text, warning=True)
    elif run.state in UNDER_WAY:
        commands.dismiss_faults(patch)
        transitions.finish(patch, "cancelled", Code.UNCORDONED, "cancelled, since someone uncordoned it")
    else:
        commands.release(patch, "released, since someone uncordoned it")


def _rebooted_late(patch: NodePatch, run: Run) -> bool:
    if run.state != "failed" or run.action != "reboot" or run.signal is None or run.signal.rebooted:
        return False
    return run.signal.outlived_by(patch.node)


def _remove_stray_signal(patch: NodePatch, contract: Contract) -> None:
    """A signal must not outlive a record that was deleted, or that came from another Node."""
    node = patch.node
    if keys.STATE_LABEL in node.labels and contract.annotations.signal in node.annotations:
        patch.annotations[contract.annotations.signal] = None
        patch.labels |= {contract.reboot.key: None, contract.terminate.key: None}


def node_gone(name: str, request: RunRequest, *, terminated: bool, now: float) -> Outcome:
    """How a run ends when its Node no longer exists."""
    if terminated:
        state, code, summary = "succeeded", Code.REMEDIATION_SUCCEEDED, "terminated"
    else:
        state, code, summary = "cancelled", Code.NODE_DELETED, "someone else deleted the Node"
    return transitions.outcome_of(request, state, code, explanation(name, summary), now)
