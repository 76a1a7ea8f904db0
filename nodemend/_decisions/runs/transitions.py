"""The moves of a run. Each edits a draft, and none decides whether it should happen."""

from nodemend._decisions.node_patch import NOTE_BYTES, NodePatch, signal_annotation
from nodemend._records.run import FINALIZERS, STAGES, Demand, Fault, Outcome, Run, RunRequest, RunSpec, Signal, Stage
from nodemend._text import clock, shorten
from nodemend.config.policy import Policy

_OUTCOMES_KEPT = 3
_OUTCOME_EVENTS = {"succeeded": "RemediationSucceeded", "cancelled": "RemediationCancelled"}
_DOING = {
    "drain": ("Draining", "evicting pods"),
    "detach_volumes": ("DetachingVolumes", "checking volumes"),
    "remediate": ("Remediating", "preparing the signal"),
    "verify": ("Verifying", "rebooted; checking its health"),
    "restore": ("Restoring", "healthy; returning to service"),
}


def timeout_of(policy: Policy, stage: Stage) -> float:
    if stage in ("drain", "detach_volumes"):
        return policy.drain.timeout if stage == "drain" else policy.volumes.timeout
    return policy.remediate.timeout if stage == "remediate" else policy.verify.timeout


def say(patch: NodePatch, code: str, text: str) -> None:
    run = patch.live
    run.code, run.message = code, shorten(f"{patch.node.name}: {text}", NOTE_BYTES)


def queue(patch: NodePatch, spec: RunSpec) -> None:
    """Open a run. It inherits the cordon and the place of the one that it replaces."""
    old = patch.run
    patch.run = Run(**RunSpec.fields_of(spec), node_uid=patch.node.uid, since=patch.now)
    if old:
        patch.run.cordon, patch.run.has_place = old.cordon, old.has_place
    if old and old.id == spec.id:
        patch.run.batched = old.batched
    if old and old.signal:  # whatever calls the new run off must not return the node to service
        reason = f"run {old.id} signalled, and did not release it"
        patch.run.demands.setdefault("unverified", Demand(wants="cordon", reason=reason, by=old.by))
        if (asked := old.demands.get("person")) and asked.wants in ("cordon", "drain"):
            patch.run.demands.setdefault("person", asked)
    say(patch, "Queued", f"{spec.action} waits to be admitted")


def cordon(patch: NodePatch) -> None:
    run = patch.live
    run.cordon = run.cordon or ("theirs" if patch.cordoned else "ours")
    patch.cordoned = True


def queued(patch: NodePatch, code: str, why: str) -> None:
    """Say, once, why a run has to wait. The board has the current reason."""
    if patch.run and patch.run.state == "queued" and patch.run.code == "Queued":
        say(patch, code, f"queued: {why}")
        patch.record_event("RemediationQueued", patch.run.message)


def quarantine(patch: NodePatch) -> None:
    if patch.run and patch.run.state == "queued" and not patch.cordoned:
        cordon(patch)
        patch.record_event("Quarantined", f"{patch.node.name}: cordoned while its {patch.run.action} is queued")


def give_place(patch: NodePatch) -> None:
    """The ledger has given the node a place."""
    if patch.run and patch.run.state == "queued":
        start(patch)
    elif patch.run and patch.run.state != "parked":
        patch.run.has_place = True


def start(patch: NodePatch) -> None:
    run = patch.live
    run.has_place, run.batched = True, None
    cordon(patch)
    because = f": {run.reason}" if run.reason else ""
    patch.record_event(
        "RemediationStarted", f"{patch.node.name}: {run.action} asked by {run.by}{because}", cause=run.action
    )
    if run.action == "cordon":
        hold(patch, "Cordoned", f"cordoned ({run.reason})" if run.reason else "cordoned")
        return
    run.drain_since, run.drain_deadline = patch.now, patch.now + run.policy.drain.timeout
    enter(patch, "drain")


def enter(patch: NodePatch, stage: Stage) -> None:
    """Begin a stage, with its finalizer and those of the stages after it."""
    run = patch.live
    run.state, run.stage, run.since = "running", stage, patch.now
    run.deadline = patch.now + timeout_of(run.policy, stage)
    if stage == "drain":
        run.since, run.deadline = run.drain_since, run.drain_deadline
    run.finalizers = [name for owner, name in FINALIZERS.items() if STAGES.index(owner) >= STAGES.index(stage)]
    say(patch, *_DOING[stage])


def signal(patch: NodePatch, labels: dict[str, str]) -> None:
    run, node = patch.live, patch.node
    run.signal = Signal(
        at=patch.now, boot_id=node.boot_id, labels=labels, sent=bool(labels), while_deleting=node.deleting
    )
    run.since, run.deadline = patch.now, patch.now + run.policy.remediate.timeout
    if run.automatic and run.action == "reboot":
        patch.memory.reboots = [*patch.memory.reboots, patch.now]
    patch.labels |= labels
    patch.annotations[run.label.annotations.signal] = signal_annotation(run, node.boot_id)
    how = ", ".join(f"label {key}={value}" for key, value in labels.items())
    how = how or f"provider {run.policy.remediate.provider}"
    code = f"{run.action.capitalize()}Requested"
    say(patch, code, f"{run.action} requested by {how}; fails at {clock(run.deadline, patch.now)}")
    patch.record_event(code, run.message)


def withdraw(patch: NodePatch) -> None:
    """Take the signal off the Node, and note how far the platform had come."""
    run, node = patch.live, patch.node
    if not (run.signal and run.signal.standing):
        return
    run.signal.standing = False
    run.signal.acknowledged = run.acknowledged_on(node)
    run.signal.rebooted = run.signal.outlived_by(node)
    patch.labels |= {key: None for key, value in run.signal.labels.items() if node.labels.get(key) == value}
    patch.annotations[run.label.annotations.signal] = None


def rebooted(patch: NodePatch) -> None:
    withdraw(patch)
    run = patch.live
    assert run.signal is not None
    run.signal.rebooted = True
    patch.memory.repaired, patch.memory.recovered = patch.now, {}
    patch.faults = {key: fault for key, fault in patch.faults.items() if _outlasts_a_reboot(fault)}
    for fault in patch.faults.values():
        fault.rebooted = fault.wants == "reboot"
    if run.next:
        replace(patch, run.next, "succeeded", "Rebooted", f"rebooted; a {run.next.action} follows")
    else:
        enter(patch, "verify")


def _outlasts_a_reboot(fault: Fault) -> bool:
    return fault.condition is not None or fault.awaits_recovery or (fault.wants == "terminate" and not fault.dismissed)


def _rest(patch: NodePatch) -> Run:
    withdraw(patch)
    run = patch.live
    run.finalizers, run.deadline, run.since = [], 0, patch.now
    run.batched = None
    return run


def hold(patch: NodePatch, code: str, text: str) -> None:
    _rest(patch).state = "held"
    say(patch, code, f"{text}; stays cordoned until `nodemend release {patch.node.name}`")
    patch.record_event("RemediationHeld", patch.live.message, cause=code, durable=True)


def fail(patch: NodePatch, code: str, text: str) -> None:
    run = _rest(patch)
    run.state = "failed"
    first, newline, details = text.partition("\n")
    then = f"a {run.next.action} follows" if run.next else "stays cordoned until `nodemend retry`, `park` or `release`"
    say(patch, code, f"{first}; {then}{newline}{details}")
    patch.record_event("RemediationFailed", run.message, warning=True, cause=code, durable=True)
    if run.next:
        close(patch, "failed")
        queue(patch, run.next)


def park(patch: NodePatch, reason: str) -> None:
    run = _rest(patch)
    run.state, run.has_place = "parked", False
    cordon(patch)
    say(patch, "Parked", f"parked{reason}; stays cordoned until `nodemend retry` or `release`")
    patch.record_event("RemediationParked", run.message, cause=reason, durable=True)


def finish(patch: NodePatch, state: str, code: str, text: str) -> None:
    """End the run and undo its changes."""
    say(patch, code, text)
    close(patch, state)
    drop_next(patch)
    if patch.live.cordon == "ours":
        patch.cordoned = False
    if patch.live.deletion:
        patch.memory.protected = False
    patch.run = None


def replace(patch: NodePatch, spec: RunSpec, state: str, code: str, text: str) -> None:
    say(patch, code, text)
    close(patch, state)
    queue(patch, spec)


def drop_next(patch: NodePatch) -> None:
    run = patch.live
    if run.next:
        message = f"{patch.node.name}: {run.next.action} was dropped with the run before it"
        remember(patch, outcome_of(run.next, "cancelled", "Cancelled", message, patch.now))
        run.next = None


def close(patch: NodePatch, state: str) -> None:
    """Remember how the run ended, and clear the platform's answers to it."""
    withdraw(patch)
    run = patch.live
    if run.acknowledged_on(patch.node):
        patch.annotations[run.label.annotations.ack] = None
    if run.error_on(patch.node) is not None:
        patch.annotations[run.label.annotations.error] = None
    if state in _OUTCOME_EVENTS:
        patch.record_event(_OUTCOME_EVENTS[state], run.message, durable=True)
    remember(patch, outcome_of(run, state, run.code, run.message, patch.now))


def remember(patch: NodePatch, outcome: Outcome) -> None:
    patch.memory.outcomes = [*patch.memory.outcomes, outcome][-_OUTCOMES_KEPT:]


def outcome_of(request: RunRequest, state: str, code: str, message: str, now: float) -> Outcome:
    stage = request.stage if isinstance(request, Run) else None
    return Outcome(**RunRequest.fields_of(request), state=state, stage=stage, code=code, message=message, ended=now)
