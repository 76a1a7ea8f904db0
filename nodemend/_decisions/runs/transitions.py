"""The moves of a run. Each edits a draft, and none decides whether it should happen."""

from nodemend._decisions.node_patch import NOTE_BYTES, Change, signal_annotation
from nodemend._records.run import FINALIZERS, STAGES, Ask, Demand, Fault, Outcome, Plan, Run, Signal, Stage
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


def say(change: Change, code: str, text: str) -> None:
    run = change.live
    run.code, run.message = code, shorten(f"{change.node.name}: {text}", NOTE_BYTES)


def queue(change: Change, plan: Plan) -> None:
    """Open a run. It inherits the cordon and the place of the one that it replaces."""
    old = change.run
    change.run = Run(**Plan.fields_of(plan), node_uid=change.node.uid, since=change.now)
    if old:
        change.run.cordon, change.run.seated = old.cordon, old.seated
    if old and old.id == plan.id:
        change.run.batched = old.batched
    if old and old.signal:  # whatever calls the new run off must not return the node to service
        reason = f"run {old.id} signalled, and did not release it"
        change.run.demands.setdefault("unverified", Demand(wants="cordon", reason=reason, by=old.by))
        if (asked := old.demands.get("person")) and asked.wants in ("cordon", "drain"):
            change.run.demands.setdefault("person", asked)
    say(change, "Queued", f"{plan.action} waits to be admitted")


def cordon(change: Change) -> None:
    run = change.live
    run.cordon = run.cordon or ("theirs" if change.cordoned else "ours")
    change.cordoned = True


def queued(change: Change, code: str, why: str) -> None:
    """Say, once, why a run has to wait. The board has the current reason."""
    if change.run and change.run.state == "queued" and change.run.code == "Queued":
        say(change, code, f"queued: {why}")
        change.notify("RemediationQueued", change.run.message)


def quarantine(change: Change) -> None:
    if change.run and change.run.state == "queued" and not change.cordoned:
        cordon(change)
        change.notify("Quarantined", f"{change.node.name}: cordoned while its {change.run.action} is queued")


def seat(change: Change) -> None:
    """The ledger has given the node a place."""
    if change.run and change.run.state == "queued":
        start(change)
    elif change.run and change.run.state != "parked":
        change.run.seated = True


def start(change: Change) -> None:
    run = change.live
    run.seated, run.batched = True, None
    cordon(change)
    because = f": {run.reason}" if run.reason else ""
    change.notify(
        "RemediationStarted", f"{change.node.name}: {run.action} asked by {run.by}{because}", cause=run.action
    )
    if run.action == "cordon":
        hold(change, "Cordoned", f"cordoned ({run.reason})" if run.reason else "cordoned")
        return
    run.drain_since, run.drain_deadline = change.now, change.now + run.policy.drain.timeout
    enter(change, "drain")


def enter(change: Change, stage: Stage) -> None:
    """Begin a stage, with its finalizer and those of the stages after it."""
    run = change.live
    run.state, run.stage, run.since = "running", stage, change.now
    run.deadline = change.now + timeout_of(run.policy, stage)
    if stage == "drain":
        run.since, run.deadline = run.drain_since, run.drain_deadline
    run.finalizers = [name for owner, name in FINALIZERS.items() if STAGES.index(owner) >= STAGES.index(stage)]
    say(change, *_DOING[stage])


def signal(change: Change, labels: dict[str, str]) -> None:
    run, node = change.live, change.node
    run.signal = Signal(
        at=change.now, boot_id=node.boot_id, labels=labels, sent=bool(labels), while_deleting=node.deleting
    )
    run.since, run.deadline = change.now, change.now + run.policy.remediate.timeout
    if run.automatic and run.action == "reboot":
        change.memory.reboots = [*change.memory.reboots, change.now]
    change.labels |= labels
    change.annotations[run.label.annotations.signal] = signal_annotation(run, node.boot_id)
    how = ", ".join(f"label {key}={value}" for key, value in labels.items())
    how = how or f"provider {run.policy.remediate.provider}"
    code = f"{run.action.capitalize()}Requested"
    say(change, code, f"{run.action} requested by {how}; fails at {clock(run.deadline, change.now)}")
    change.notify(code, run.message)


def withdraw(change: Change) -> None:
    """Take the signal off the Node, and note how far the platform had come."""
    run, node = change.live, change.node
    if not (run.signal and run.signal.standing):
        return
    run.signal.standing = False
    run.signal.acknowledged = run.acknowledged_on(node)
    run.signal.rebooted = run.signal.outlived_by(node)
    change.labels |= {key: None for key, value in run.signal.labels.items() if node.labels.get(key) == value}
    change.annotations[run.label.annotations.signal] = None


def rebooted(change: Change) -> None:
    withdraw(change)
    run = change.live
    assert run.signal is not None
    run.signal.rebooted = True
    change.memory.repaired, change.memory.recovered = change.now, {}
    change.faults = {key: fault for key, fault in change.faults.items() if _outlasts_a_reboot(fault)}
    for fault in change.faults.values():
        fault.rebooted = fault.wants == "reboot"
    if run.next:
        replace(change, run.next, "succeeded", "Rebooted", f"rebooted; a {run.next.action} follows")
    else:
        enter(change, "verify")


def _outlasts_a_reboot(fault: Fault) -> bool:
    return fault.condition is not None or fault.awaits_recovery or (fault.wants == "terminate" and not fault.dismissed)


def _rest(change: Change) -> Run:
    withdraw(change)
    run = change.live
    run.finalizers, run.deadline, run.since = [], 0, change.now
    run.batched = None
    return run


def hold(change: Change, code: str, text: str) -> None:
    _rest(change).state = "held"
    say(change, code, f"{text}; stays cordoned until `nodemend release {change.node.name}`")
    change.notify("RemediationHeld", change.live.message, cause=code, durable=True)


def fail(change: Change, code: str, text: str) -> None:
    run = _rest(change)
    run.state = "failed"
    first, newline, details = text.partition("\n")
    then = f"a {run.next.action} follows" if run.next else "stays cordoned until `nodemend retry`, `park` or `release`"
    say(change, code, f"{first}; {then}{newline}{details}")
    change.notify("RemediationFailed", run.message, warning=True, cause=code, durable=True)
    if run.next:
        close(change, "failed")
        queue(change, run.next)


def park(change: Change, reason: str) -> None:
    run = _rest(change)
    run.state, run.seated = "parked", False
    cordon(change)
    say(change, "Parked", f"parked{reason}; stays cordoned until `nodemend retry` or `release`")
    change.notify("RemediationParked", run.message, cause=reason, durable=True)


def finish(change: Change, state: str, code: str, text: str) -> None:
    """End the run and undo its changes."""
    say(change, code, text)
    close(change, state)
    drop_next(change)
    if change.live.cordon == "ours":
        change.cordoned = False
    if change.live.deletion:
        change.memory.protected = False
    change.run = None


def replace(change: Change, plan: Plan, state: str, code: str, text: str) -> None:
    say(change, code, text)
    close(change, state)
    queue(change, plan)


def drop_next(change: Change) -> None:
    run = change.live
    if run.next:
        message = f"{change.node.name}: {run.next.action} was dropped with the run before it"
        remember(change, outcome_of(run.next, "cancelled", "Cancelled", message, change.now))
        run.next = None


def close(change: Change, state: str) -> None:
    """Remember how the run ended, and clear the platform's answers to it."""
    withdraw(change)
    run = change.live
    if run.acknowledged_on(change.node):
        change.annotations[run.label.annotations.ack] = None
    if run.error_on(change.node) is not None:
        change.annotations[run.label.annotations.error] = None
    if state in _OUTCOME_EVENTS:
        change.notify(_OUTCOME_EVENTS[state], run.message, durable=True)
    remember(change, outcome_of(run, state, run.code, run.message, change.now))


def remember(change: Change, outcome: Outcome) -> None:
    change.memory.outcomes = [*change.memory.outcomes, outcome][-_OUTCOMES_KEPT:]


def outcome_of(ask: Ask, state: str, code: str, message: str, now: float) -> Outcome:
    stage = ask.stage if isinstance(ask, Run) else None
    return Outcome(**Ask.fields_of(ask), state=state, stage=stage, code=code, message=message, ended=now)
