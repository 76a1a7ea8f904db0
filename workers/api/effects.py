"""What an action will do to one node, in words."""

from nodemend._decisions.choices import Choice, Situation
from nodemend._decisions.rights import Need
from nodemend._decisions.runs.fence_requests import request_for
from nodemend._records.intake import Command
from nodemend._records.run import Run

_USUAL = {
    "cordon": "Keeps new pods off the node until someone releases it. Its pods stay.",
    "drain": "Cordons the node and evicts its pods. It stays cordoned until someone releases it.",
    "reboot": "Drains the node, has its machine rebooted, verifies it and returns it to service.",
    "terminate": "Drains the node and has its machine terminated. This cannot be undone.",
    "cancel": "Calls the run off, and dismisses the node's faults. If the machine was signalled, the node stays held.",
    "extend": "Gives the current stage more time.",
    "park": "Keeps the node cordoned for repair, and frees its place in the budget for another node.",
    "release": "Undoes nodemend's changes, so that the node returns to service untested, and dismisses its faults.",
    "verify": "Tests the node with no reboot, and returns it to service if it passes.",
}
_WHILE_DELETING = {
    "cancel": "Stops the run. The Node's deletion cannot be taken back, so the node stays cordoned and waits.",
    "release": "Removes nodemend's finalizers. The Node is being deleted, so it goes at once, drained or not.",
}
_FENCE = "Powers the machine off, and deletes its pods without a drain."
_CONFIRM_OFF = (
    "You vouch that the machine is off, and its pods are deleted without a drain. If it still runs, their data can be "
    "corrupted."
)
_FORCED = {
    "release": "It is forced past an open fault, a fence, or a call to the machine that may still be under way.",
    "verify": "It is forced, since no Job would test the open fault.",
}
_RETURN_IT = ("reboot", "verify", "release")
_IGNORED = "It is forced past ignore_labels, which matches this node."


def effect(choice: Choice, node: Situation, record: Run | None, needs: list[Need]) -> str:
    """`needs` are the verbs that it takes, which tell whether it could end in a termination."""
    text, acts_as = _by_itself(choice, node, record)
    if acts_as != "terminate" and any(need.verb == "terminate" for need in needs):
        text += " The run may end in the machine's termination."
    by_another = record.cordon != "ours" if record and record.cordon else node.cordoned
    if by_another and acts_as in _RETURN_IT and not node.deleting:
        text += " Someone else has cordoned it, and that cordon stays."
    if choice.force:
        text += f" {_FORCED.get(choice.action, _IGNORED)}"
    return text


def _by_itself(choice: Choice, node: Situation, record: Run | None) -> tuple[str, str]:
    """Also returns the action that it amounts to."""
    action = choice.action
    if node.deleting and action in _WHILE_DELETING:
        return _WHILE_DELETING[action], action
    if action == "fence":
        then = request_for(Command(id="", node="", verb=action), record).action
        ending = "terminated" if then == "terminate" else "rebooted and verified"
        return f"{_CONFIRM_OFF if choice.confirm_off else _FENCE} It is then {ending}. No breaker stops this.", then
    if action == "retry":
        again = record.underlying.retried_as if record else "run"
        return f"Starts its {again} again, from the beginning.", again
    if action == "cancel" and node.run and node.run.verify_only:
        return "Calls the verify off. The node stays as it was before.", action
    if action == "release" and node.run is None:
        undone = "Frees the place that it keeps in the budget." if node.has_place else "Dismisses its open faults."
        return f"{undone} Nothing is done to the machine.", action
    return _USUAL[action], action
