"""What a person should do about a run, by its code or else its state."""

from nodemend._client import Run
from nodemend._records.intake import ADMITS_NOTHING

_NEXT_STEPS = {
    "Accepted": "Nothing, if a controller is running; `nodemend doctor` checks.",
    "BudgetFull": "Wait, or retry, park or release a failed or held node that has a place.",
    "GroupFull": "Wait, or retry, park or release a failed or held node that has a place.",
    "ControlPlaneBusy": "Wait for the other control-plane node.",
    "Paused": "`nodemend resume`",
    "BreakerOpen": "Check the detector. If this node is really sick, `nodemend {action} {node}` passes the breaker.",
    "OutsideWindow": "Wait, or start now with `nodemend {action} {node}`.",
    "DrainBlocked": "Let those pods go (add a replica, relax the budget, end the job), or `nodemend cancel {node}`.",
    "VolumesAttached": "If this lasts, look at the CSI driver: `kubectl get volumeattachments`.",
    "AwaitingPlatform": "If this lasts, check that the platform watches the label.",
    "NodeUnhealthy": "Wait, or mend what is listed; the run goes on by itself.",
    "StageRetrying": "Mend the error; `nodemend doctor` checks permissions. The run goes on by itself.",
    "NodeUpdateFailing": "Mend what refuses the write, a webhook or a role. The run goes on by itself.",
    "LedgerUnavailable": "`nodemend doctor`",
    "CorruptRecord": "`nodemend release --force {node}`, then uncordon it when it is fit.",
    "NewerRecord": "Upgrade nodemend.",
    "Ignored": "Nothing. To act anyway, `nodemend {action} --force {node}`.",
    "queued": "Wait.",
    "running": "Nothing; the run goes on by itself.",
    "failed": "Mend the cause and `nodemend retry {node}`; or `park` it for repair, or `release` it as it is.",
    "held": "`nodemend release {node}` returns it to service.",
    "parked": "After the repair, `nodemend retry {node}` or `nodemend release {node}`.",
}


def next_step(run: Run) -> str | None:
    if run.code in ("BudgetFull", "GroupFull") and run.message.endswith(ADMITS_NOTHING):
        return "Raise that limit in the settings, and restart the controllers."
    step = _NEXT_STEPS.get(run.code) if not run.ended or run.state == "skipped" else None
    step = step or (None if run.ended else _NEXT_STEPS.get(run.state))
    return step and step.format(node=run.node, action=run.action)
