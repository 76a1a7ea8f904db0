"""What a stage's verdict, or its deadline, does to the run."""

from nodemend._decisions.node_patch import NOTE_BYTES, Change
from nodemend._decisions.runs import transitions
from nodemend._decisions.stages.verdicts import Back, Done, Fail, LetGo, Send, Sent, Verdict, Wait
from nodemend._records.run import HOLD, Run
from nodemend._text import clock, shorten
from nodemend._values.durations import format_duration

_TIMEOUT_REASONS = {
    "drain": "DrainTimeout",
    "detach_volumes": "VolumeDetachTimeout",
    "remediate": "RemediationTimeout",
    "verify": "VerifyTimeout",
}
_AT_THE_DEADLINE = {"fail": "fails", "force": "deletes the pods", "continue": "goes on"}


def apply(change: Change, verdict: Verdict) -> None:
    run, name = change.live, change.node.name
    for exemption in verdict.exemptions if isinstance(verdict, Done | Send) else ():
        text = f"{name}: {exemption.message}"
        change.notify(exemption.reason, text, warning=True, cause=exemption.message, durable=True)
    match verdict:
        case Done(message):
            _advance(change, message)
        case Wait(code, warn=str(cause)):
            change.notify(code, describe(change, verdict), warning=True, cause=f"{run.stage} {cause}")
        case Fail(code, message):
            if run.signal:
                run.signal.given_up = code in ("PlatformError", "ProviderRefused")
            transitions.fail(change, code, message)
        case Back(stage, message):
            run.sent_back = True
            transitions.enter(change, stage)
            transitions.say(change, "SentBack", message)
        case Send(labels):
            transitions.signal(change, labels)
        case Sent() if run.signal:
            run.signal.sent = True
        case LetGo():
            run.finalizers = []


def write_can_wait(change: Change, verdict: Verdict) -> bool:
    """A stage in which nothing waits needs no write of its own. `remediate` starts only from a written record."""
    run, before = change.run, change.before
    goes_on = run is not None and before is not None and (run.id, run.state) == (before.id, "running")
    return isinstance(verdict, Done) and goes_on and change.live.stage != "remediate"


def describe(change: Change, wait: Wait) -> str:
    """The one sentence for this wait that the CLI, Flower, the Event and the log all show."""
    run = change.live
    text = f"{change.node.name}: {wait.summary}"
    if change.now - run.since >= 1:
        text += f" for {_elapsed(change)}"
    if run.stage in _TIMEOUT_REASONS:
        text += f"; {_AT_THE_DEADLINE[_on_timeout(run)]} at {clock(run.deadline, change.now)}"
    return shorten(text + _details(wait), NOTE_BYTES)


def overdue(run: Run, now: float) -> bool:
    """Restore is a single write, and so is failing it: it is retried without end."""
    return run.state == "running" and run.stage in _TIMEOUT_REASONS and now >= run.deadline


def time_out(change: Change, wait: Wait) -> None:
    """Emit the stage's timeout Event and apply `on_timeout`."""
    run, name = change.live, change.node.name
    assert run.stage is not None
    reason, response = _TIMEOUT_REASONS[run.stage], _on_timeout(run)
    text = f"{run.stage} timed out after {_elapsed(change)}"
    note = f"{name}: {text}; on_timeout is {response}{_details(wait)}"
    change.notify(reason, note, warning=True, cause=response, durable=True)
    if response == "fail":
        transitions.fail(change, reason, text + _details(wait))
    elif response == "force":
        run.forced = True
        run.deadline = run.drain_deadline = change.now + run.policy.drain.timeout
        transitions.say(change, reason, f"{text}; deleting the pods that refused eviction")
    else:
        run.left_behind.append(run.stage)
        _advance(change, None)


def _on_timeout(run: Run) -> str:
    if run.stage == "drain" and not run.forced:
        return run.policy.drain.on_timeout
    return run.policy.volumes.on_timeout if run.stage == "detach_volumes" else "fail"


def _advance(change: Change, message: str | None) -> None:
    """`message` is None when the stage did not finish its work."""
    run = change.live
    if message and run.stage in ("drain", "detach_volumes"):
        change.notify("Drained" if run.stage == "drain" else "VolumesDetached", f"{change.node.name}: {message}")
    match run.stage:
        case "drain":
            transitions.enter(change, "detach_volumes")
        case "detach_volumes" if run.action == "drain" and run.left_behind:
            transitions.hold(change, "PartlyDrained", "the drain timed out and left pods or volumes in place")
        case "detach_volumes" if run.action == "drain":
            transitions.hold(change, "Drained", "drained")
        case "detach_volumes":
            transitions.enter(change, "remediate")
        case "remediate":
            transitions.rebooted(change)
        case "verify":
            transitions.enter(change, "restore")
        case _:
            _restore(change)


def _restore(change: Change) -> None:
    if HOLD in change.node.annotations:
        transitions.cordon(change)
        transitions.hold(change, "HoldAnnotation", f"rebooted and healthy, but it has the annotation {HOLD}")
    elif change.live.automatic and (asked := change.live.demands.get("person")):
        transitions.cordon(change)
        transitions.hold(change, "HeldForPerson", f"rebooted and healthy, but {asked.by} had asked for a {asked.wants}")
    elif change.live.cordon == "ours":
        transitions.finish(change, "succeeded", "RemediationSucceeded", "rebooted, verified and back in service")
    else:
        text = "rebooted and verified; still cordoned, as it was before the run"
        transitions.finish(change, "succeeded", "RemediationSucceeded", text)


def _elapsed(change: Change) -> str:
    return format_duration(int(change.now - change.live.since))


def _details(wait: Wait) -> str:
    return "".join(f"\n  {line}" for line in wait.details)
