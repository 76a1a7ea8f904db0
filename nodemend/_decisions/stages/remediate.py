"""When the platform may be signalled, and when it has done its part."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nodemend._decisions.stages import calls, detach_volumes
from nodemend._decisions.stages.detach_volumes import Volumes
from nodemend._decisions.stages.verdicts import (
    Done,
    Fail,
    GoBack,
    Rebooted,
    RecordIntent,
    RemoveFinalizers,
    SendSignal,
    Verdict,
    Wait,
    retrying,
)
from nodemend._records.objects import Node
from nodemend._records.run import Run, Signal
from nodemend._records.steps import CallResult
from nodemend._text import printable, shorten
from nodemend._values.codes import Code


@dataclass
class BeforeSignal:
    volumes: Volumes  # from a consistent read of the pods
    earlier_finalizers: Mapping[str, str] = field(default_factory=dict)  # by stage
    earlier_call: CallResult | None = None  # of the run before this one
    # The provider's `prepare` fills these in, and is asked only if there is no obstacle.
    labels: Mapping[str, str] = field(default_factory=dict)
    refusal: str | None = None
    intent_id: str | None = None  # if there are no labels


@dataclass(frozen=True)
class AfterSignal:
    call: CallResult | None = None
    intent_id: str | None = None  # for another call; None if this task has made its one


def decide(node: Node, run: Run, seen: BeforeSignal | AfterSignal, now: float) -> Verdict:
    if isinstance(seen, BeforeSignal):
        return obstacle(node, run, seen, now) or _signal(node, run, seen, now)
    assert run.signal is not None
    if seen.call and seen.call.state == "refused":
        return refused(run, seen.call.error)
    if not needs_call(node, run):
        return _follow(node, run, run.signal)
    if wait := calls.pending(run, seen.call, now):
        return wait
    if seen.intent_id and now < run.deadline:
        return RecordIntent(seen.intent_id)
    error = run.intent.error if run.intent else None
    return retrying(error or "no call to the provider is known to have returned", "provider")


def needs_call(node: Node, run: Run) -> bool:
    """Not once the Node shows that a call has landed. One that was already being deleted cannot show that."""
    signal = run.signal
    if signal is None or signal.sent:
        return False
    return signal.while_deleting or isinstance(_follow(node, run, signal), Wait)


def obstacle(node: Node, run: Run, seen: BeforeSignal, now: float) -> Verdict | None:
    """What forbids the signal."""
    emptiness = detach_volumes.decide(node, run, seen.volumes, now)
    if isinstance(emptiness, GoBack):
        return emptiness
    if isinstance(emptiness, Wait):
        return GoBack("detach_volumes", emptiness.details[0])
    for stage, finalizer in seen.earlier_finalizers.items():
        if finalizer in node.metadata.finalizers:
            return GoBack(stage, f"the finalizer {finalizer} is still there")
    if node.deleting and run.action != "terminate":
        return _deletion(node, run)
    if not node.boot_id:
        return Fail(Code.BOOT_ID_MISSING, "the node reports no boot ID, so nothing could tie the signal to this boot")
    return calls.pending(run, seen.earlier_call, now)


def refused(run: Run, text: str) -> Fail:
    return Fail(Code.PROVIDER_REFUSED, f"the provider {run.policy.remediate.provider} refused: {_quoted(text)}")


def _signal(node: Node, run: Run, seen: BeforeSignal, now: float) -> SendSignal | Fail:
    if seen.refusal is not None:
        return refused(run, seen.refusal)
    if seen.labels:
        for key in (*seen.labels, run.label.reboot.key, run.label.terminate.key):
            if key in node.labels:
                return Fail(Code.LABEL_ALREADY_SET, f"someone else has set the label {key}={node.labels[key]}")
    return SendSignal(dict(seen.labels), seen.volumes.pods.exemptions, seen.intent_id)


def _follow(node: Node, run: Run, signal: Signal) -> Done | Fail | RemoveFinalizers | Wait:
    """What the Node shows of the platform's work since the signal."""
    if (error := run.error_on(node)) is not None:
        return Fail(Code.PLATFORM_ERROR, f"the platform reports: {_quoted(error)}")
    label_gone = not signal.labels or any(key not in node.labels for key in signal.labels)
    answer = _answer(node, run, signal, label_gone=label_gone)
    # A second deletion shows nothing, so on a Node that was already being deleted the platform has to answer.
    if node.deleting and (answer or not signal.while_deleting):
        return _deletion(node, run)
    if signal.outlived_by(node):
        return _booted(run, label_gone=label_gone)
    if answer is None:
        return _waiting(Code.AWAITING_PLATFORM, f"the platform has not picked up the {run.action} signal")
    missing = "the Node is still there" if run.action == "terminate" else "the boot ID is unchanged"
    return _waiting(Code.PLATFORM_WORKING, f"the platform {answer}, but {missing}")


def _answer(node: Node, run: Run, signal: Signal, *, label_gone: bool) -> str | None:
    if run.acknowledged_on(node):
        return "acknowledged the signal"
    if not signal.labels:
        return "was called"
    if label_gone:
        return "removed the label"
    return None


def _booted(run: Run, *, label_gone: bool) -> Done | Fail | Wait:
    if run.action == "terminate":
        text = "the boot ID changed instead of the Node going: a machine has adopted the old Node"
        return Fail(Code.NODE_ADOPTED, text)
    if run.label.completion == "boot_id" or label_gone:
        return Rebooted("rebooted")
    return _waiting(Code.LABEL_NOT_REMOVED, "rebooted, but the platform has not removed the label")


def _deletion(node: Node, run: Run) -> RemoveFinalizers | Wait:
    if run.finalizers:
        return RemoveFinalizers()
    detail = "the Node is being deleted"
    if node.metadata.finalizers:
        detail += f", but is held by the finalizers {', '.join(node.metadata.finalizers)}"
    return Wait(Code.NODE_DELETING, "waiting on the Node's deletion", (detail,))


def _waiting(code: Code, detail: str) -> Wait:
    return Wait(code, "waiting on the platform", (detail,))


def _quoted(text: str) -> str:
    return shorten(printable(text.strip()), 512) or "no cause given"
