"""What a person should do about a run, by its code or else its state."""

from collections.abc import Sequence

from nodemend._client import Fault, Run
from nodemend._records.reports import Fleet
from nodemend._values.codes import Code

_PROVIDER_AT_FAULT = (
    "Mend the provider's settings until `nodemend doctor` is content, then `nodemend retry {node}`; or "
    "`nodemend {release} {node}`."
)
_FAILED_ITS_TEST = (
    "Repair the machine, then `nodemend {verify} {node}`, which tests it with no further reboot. "
    "`nodemend park {node}` frees its place until then."
)
_JOB_AT_FAULT = "The Job proved nothing. Mend the cause (`nodemend doctor` tries it), then `nodemend {verify} {node}`."
_BEFORE_THE_REBOOT = (
    "Mend the cause and `nodemend retry {node}`. To go on without the Job, add `--policy remediate.before=`."
)
_BY_CODE: dict[str, str] = {
    Code.ACCEPTED: "Nothing, if a controller is running; `nodemend doctor` checks.",
    Code.BUDGET_FULL: "Wait, or retry, park or release a failed or held node that has a place.",
    Code.GROUP_FULL: "Wait, or retry, park or release a failed or held node that has a place.",
    Code.POOL_FULL: "Wait, or retry, park or release a failed or held node of that pool.",
    Code.BATCH_FULL: "Wait, or retry, park or release a failed or held node of its batch.",
    Code.AWAITING_CANARY: "Wait. `nodemend {action} {node}` takes this node out of the roll, and starts it.",
    Code.AWAITING_IDLE: "Wait, or start now with `nodemend {action} {node}`.",
    Code.CANARY_FAILED: (
        "Mend what failed the canary, then `retry` it or submit the batch again. After a `verify`, `release` or `park` "
        "there, the next node is the canary."
    ),
    Code.KERNEL_MISMATCH: (
        "Have it boot a kernel that matches, then `nodemend retry {node}`. If the pattern was wrong, first submit its "
        "batch again with the right one; then `nodemend {verify} {node} --policy verify.kernel=PATTERN`."
    ),
    Code.PROVIDER_UNREACHABLE: "If this lasts, `nodemend doctor` asks every provider. The run goes on by itself.",
    Code.POWER_ON_OWED: "Mend that, and nodemend powers the machine on. `nodemend release --force {node}` gives up.",
    Code.FENCE_TIMEOUT: (
        "Get what is listed off the node (`kubectl get volumeattachments`), then `nodemend retry {node}`, which "
        "powers it on."
    ),
    Code.FENCE_DISPROVED: (
        "Check the data of its pods, and that the provider reaches this node's machine. Then `nodemend retry {node}` "
        "or `nodemend {release} {node}`."
    ),
    Code.PODS_NOT_FREED: "Mend what refuses the deletion, a webhook or a role. The run goes on by itself.",
    Code.NO_STEP_CAN_WORK: _PROVIDER_AT_FAULT,
    Code.CHECK_TIMEOUT: _PROVIDER_AT_FAULT,
    Code.WRONG_MACHINE: _PROVIDER_AT_FAULT,
    Code.PROVIDER_MISCONFIGURED: _PROVIDER_AT_FAULT,
    Code.JOB_STARTING: "If this lasts, `kubectl describe` the Job and its pod. The run goes on by itself.",
    Code.JOB_FAILED: _FAILED_ITS_TEST,
    Code.JOB_TIMEOUT: _FAILED_ITS_TEST,
    Code.JOB_INTERRUPTED: _FAILED_ITS_TEST,
    Code.CONTROL_PLANE_BUSY: "Wait for the other control-plane node.",
    Code.PAUSED: "`nodemend resume`",
    Code.BREAKER_OPEN: (
        "Check the detector. If this node is really sick, `nodemend {action} {node}` passes the breaker; if it is "
        "dead, `nodemend fence {node}`."
    ),
    Code.OUTSIDE_WINDOW: "Wait, or start now with `nodemend {action} {node}`.",
    Code.DRAIN_BLOCKED: (
        "Let those pods go (add a replica, relax the PodDisruptionBudget, end the job), "
        "`nodemend extend {node} DURATION`, or `nodemend cancel {node}`."
    ),
    Code.VOLUMES_ATTACHED: "If this lasts, look at the CSI driver: `kubectl get volumeattachments`.",
    Code.AWAITING_PLATFORM: "If this lasts, check that the platform watches the label.",
    Code.NODE_UNHEALTHY: "Wait, or mend what is listed; the run goes on by itself.",
    Code.STAGE_RETRYING: "Mend the error; `nodemend doctor` checks permissions. The run goes on by itself.",
    Code.NODE_UPDATE_FAILING: "Mend what refuses the write, a webhook or a role. The run goes on by itself.",
    Code.LEDGER_UNAVAILABLE: "`nodemend doctor`",
    Code.CANCELLED_DELETION: (
        "Its Node is being deleted. `nodemend retry {node}` drains it first; `nodemend {release} {node}` lets it go at "
        "once, drained or not."
    ),
    Code.CORRUPT_RECORD: "`nodemend release --force {node}`, then uncordon it when it is fit.",
    Code.NEWER_RECORD: "Upgrade nodemend.",
    Code.IGNORED: "Nothing. To act anyway, `nodemend {action} --force {node}`.",
}
_BY_STATE = {
    "queued": "Wait.",
    "running": "Nothing; the run goes on by itself.",
    "failed": (
        "Mend the cause and `nodemend retry {node}`; or `park` it for repair, and `nodemend {verify} {node}` after "
        "that; or `{release}` it as it is."
    ),
    "held": "`nodemend {release} {node}` returns it to service. `nodemend {verify} {node}` tests it first.",
    "parked": (
        "After the repair, `nodemend {verify} {node}` tests it and returns it. Or `nodemend retry {node}`, or "
        "`nodemend {release} {node}`."
    ),
}

_IN_A_FENCE: dict[str, str] = {
    Code.BREAKER_OPEN: "Check the network. If this node is really dead, `nodemend fence {node}` passes the breaker.",
    Code.PROVIDER_UNREACHABLE: "Mend that. Or see that the machine is off, and `nodemend fence {node} --confirm-off`.",
}
_UNFENCED = (
    "Its kubelet is unreachable and nothing has proved the machine off, so its StatefulSets' pods do not fail over. "
    "`nodemend fence {node}` tries through its provider; if you have seen that it is off, add `--confirm-off`."
)
_STILL_FENCED = (
    "Repair the machine, then `nodemend retry {node}`; or `park` it until then. The taint goes by itself once it boots."
)
_HELD_IN_DOUBT = (
    "Mend its fault, or see that its platform is done; then `nodemend release --force {node}` returns it to service, "
    "or `nodemend {verify} {node}` once it is healthy. `nodemend park {node}` frees its place until then."
)
_HELD_TO_BE_TESTED = (
    "Mend its fault, or see that its platform is done; then `nodemend {verify} {node}`. `nodemend release --force "
    "{node}` returns it to service as it is; `nodemend park {node}` frees its place."
)
_LOST = "It never returned to service, and keeps its place in the budget. `nodemend release {node}` frees that."
_FAULTS_LEFT = "Its fault's next event takes it again. `nodemend release --force {node}` dismisses the fault."
_NOT_DRAINED = " It is not drained, so a verify's Jobs would run beside its pods."
_VERIFY_TIMED_OUT = (
    " A retry reboots it again. If its devices were meant to change, add `--policy verify.same_resources=false`; a "
    "gate's condition that is set only once needs `fresh: false`."
)


def next_step_for_node(run: Run | None, faults: Sequence[Fault], fleet: Fleet | None) -> str | None:
    if run is None or not run.ended:
        return next_step(run) if run else None
    if fleet and fleet.places.get(run.node) == "lost":
        return _LOST.format(node=run.node)
    if run.code in (Code.UNCORDONED, Code.RELEASED, Code.RECORD_REMOVED) and not all(one.dismissed for one in faults):
        return _FAULTS_LEFT.format(node=run.node)
    return next_step(run)


def next_step(run: Run) -> str | None:
    if run.budget_size == 0:
        return "Raise that limit in the settings, and restart the controllers."
    if run.state == "skipped":
        step = _BY_CODE.get(run.code)
    elif run.ended:
        step = None
    elif run.stage == "fence" and run.code in _IN_A_FENCE:
        step = _IN_A_FENCE[run.code]
    elif run.unfenced:
        step = _UNFENCED
    elif run.fence and not run.under_way and run.code != Code.FENCE_TIMEOUT:
        step = _STILL_FENCED
    elif about_a_job := _after_a_job(run):
        step = about_a_job
    elif run.state == "held" and run.release_needs_force and run.code != Code.CANCELLED_DELETION:
        step = _HELD_TO_BE_TESTED if run.has_verify_jobs else _HELD_IN_DOUBT
    else:
        step = _BY_CODE.get(run.code) or _BY_STATE.get(run.state)
    return step and _filled_in(step, run)


def _filled_in(step: str, run: Run) -> str:
    if run.code == Code.VERIFY_TIMEOUT:
        step += _VERIFY_TIMED_OUT
    if "{verify}" in step and run.has_verify_jobs and (run.action == "cordon" or run.stage == "drain"):
        step += _NOT_DRAINED
    release = "release --force" if run.release_needs_force else "release"
    verify = "verify --force" if run.release_needs_force and not run.has_verify_jobs else "verify"
    return step.format(node=run.node, action=run.action, release=release, verify=verify)


def _after_a_job(run: Run) -> str | None:
    """A parked run has the same code whatever stopped it."""
    if run.state not in ("failed", "parked") or not run.jobs or run.jobs[-1].result == "passed":
        return None
    last = run.jobs[-1]
    if last.stage == "before_jobs":
        return _BEFORE_THE_REBOOT if run.stage == last.stage else None
    return _JOB_AT_FAULT if last.result in ("not_started", "lost") else None
