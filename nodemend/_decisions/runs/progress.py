"""What a stage's verdict, or its deadline, does to the run."""

from nodemend._decisions.node_patch import NOTE_BYTES, NodePatch
from nodemend._decisions.runs import transitions
from nodemend._decisions.stages.verdicts import Done, Fail, GoBack, RemoveFinalizers, Send, Sent, Verdict, Wait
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


def apply(patch: NodePatch, verdict: Verdict) -> None:
    run, name = patch.live, patch.node.name
    for exemption in verdict.exemptions if isinstance(verdict, Done | Send) else ():
        text = f"{name}: {exemption.message}"
        patch.record_event(exemption.reason, text, warning=True, cause=exemption.message, durable=True)
    match verdict:
        case Done(message):
            _advance(patch, message)
        case Wait(code, warn=str(cause)):
            patch.record_event(code, describe(patch, verdict), warning=True, cause=f"{run.stage} {cause}")
        case Fail(code, message):
            if run.signal:
                run.signal.given_up = code in ("PlatformError", "ProviderRefused")
            transitions.fail(patch, code, message)
        case GoBack(stage, message):
            run.sent_back = True
            transitions.enter(patch, stage)
            transitions.say(patch, "SentBack", message)
        case Send(labels):
            transitions.signal(patch, labels)
        case Sent() if run.signal:
            run.signal.sent = True
        case RemoveFinalizers():
            run.finalizers = []


def write_can_wait(patch: NodePatch, verdict: Verdict) -> bool:
    """A stage in which nothing waits needs no write of its own. `remediate` starts only from a written record."""
    run, before = patch.run, patch.before
    goes_on = run is not None and before is not None and (run.id, run.state) == (before.id, "running")
    return isinstance(verdict, Done) and goes_on and patch.live.stage != "remediate"


def describe(patch: NodePatch, wait: Wait) -> str:
    """The one sentence for this wait that the CLI, Flower, the Event and the log all show."""
    run = patch.live
    text = f"{patch.node.name}: {wait.summary}"
    if patch.now - run.since >= 1:
        text += f" for {_elapsed(patch)}"
    if run.stage in _TIMEOUT_REASONS:
        text += f"; {_AT_THE_DEADLINE[_on_timeout(run)]} at {clock(run.deadline, patch.now)}"
    return shorten(text + _details(wait), NOTE_BYTES)


def overdue(run: Run, now: float) -> bool:
    """Restore is a single write, and so is failing it: it is retried without end."""
    return run.state == "running" and run.stage in _TIMEOUT_REASONS and now >= run.deadline


def time_out(patch: NodePatch, wait: Wait) -> None:
    """Emit the stage's timeout Event and apply `on_timeout`."""
    run, name = patch.live, patch.node.name
    assert run.stage is not None
    reason, response = _TIMEOUT_REASONS[run.stage], _on_timeout(run)
    text = f"{run.stage} timed out after {_elapsed(patch)}"
    note = f"{name}: {text}; on_timeout is {response}{_details(wait)}"
    patch.record_event(reason, note, warning=True, cause=response, durable=True)
    if response == "fail":
        transitions.fail(patch, reason, text + _details(wait))
    elif response == "force":
        run.forced = True
        run.deadline = run.drain_deadline = patch.now + run.policy.drain.timeout
        transitions.say(patch, reason, f"{text}; deleting the pods that refused eviction")
    else:
        run.left_behind.append(run.stage)
        _advance(patch, None)


def _on_timeout(run: Run) -> str:
    if run.stage == "drain" and not run.forced:
        return run.policy.drain.on_timeout
    return run.policy.volumes.on_timeout if run.stage == "detach_volumes" else "fail"


def _advance(patch: NodePatch, message: str | None) -> None:
    """`message` is None when the stage did not finish its work."""
    run = patch.live
    if message and run.stage in ("drain", "detach_volumes"):
        patch.record_event("Drained" if run.stage == "drain" else "VolumesDetached", f"{patch.node.name}: {message}")
    match run.stage:
        case "drain":
            transitions.enter(patch, "detach_volumes")
        case "detach_volumes" if run.action == "drain" and run.left_behind:
            transitions.hold(patch, "PartlyDrained", "the drain timed out and left pods or volumes in place")
        case "detach_volumes" if run.action == "drain":
            transitions.hold(patch, "Drained", "drained")
        case "detach_volumes":
            transitions.enter(patch, "remediate")
        case "remediate":
            transitions.rebooted(patch)
        case "verify":
            transitions.enter(patch, "restore")
        case _:
            _restore(patch)


def _restore(patch: NodePatch) -> None:
    if HOLD in patch.node.annotations:
        transitions.cordon(patch)
        transitions.hold(patch, "HoldAnnotation", f"rebooted and healthy, but it has the annotation {HOLD}")
    elif patch.live.automatic and (asked := patch.live.demands.get("person")):
        transitions.cordon(patch)
        transitions.hold(patch, "HeldForPerson", f"rebooted and healthy, but {asked.by} had asked for a {asked.wants}")
    elif patch.live.cordon == "ours":
        transitions.finish(patch, "succeeded", "RemediationSucceeded", "rebooted, verified and back in service")
    else:
        text = "rebooted and verified; still cordoned, as it was before the run"
        transitions.finish(patch, "succeeded", "RemediationSucceeded", text)


def _elapsed(patch: NodePatch) -> str:
    return format_duration(int(patch.now - patch.live.since))


def _details(wait: Wait) -> str:
    return "".join(f"\n  {line}" for line in wait.details)
