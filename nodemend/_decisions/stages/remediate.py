"""When the platform may be signalled, and when it has done its part."""

from collections.abc import Mapping

from nodemend._decisions.stages.verdicts import Done, Fail, GoBack, RemoveFinalizers, Send, Wait
from nodemend._records.objects import Node
from nodemend._records.run import FINALIZERS, Run, Signal, Stage
from nodemend._text import printable, shorten


def obstacle(node: Node, run: Run, emptiness: Done | Wait | GoBack) -> GoBack | Fail | RemoveFinalizers | Wait | None:
    """What forbids the signal. `emptiness` is the verdict on the volumes, from a consistent read of the pods."""
    if isinstance(emptiness, GoBack):
        return emptiness
    if isinstance(emptiness, Wait):
        return GoBack("detach_volumes", emptiness.details[0])
    earlier: tuple[Stage, ...] = ("drain", "detach_volumes")
    for stage in earlier:
        if FINALIZERS[stage] in node.metadata.finalizers:
            return GoBack(stage, f"the finalizer {FINALIZERS[stage]} is still there")
    if node.deleting and run.action != "terminate":
        return _deletion(node, run)
    if not node.boot_id:
        return Fail("BootIdMissing", "the node reports no boot ID, so nothing could tie the signal to this boot")
    return None


def send(node: Node, run: Run, labels: Mapping[str, str], emptiness: Done) -> Send | Fail:
    for key in (*labels, *((run.label.reboot.key, run.label.terminate.key) if labels else ())):
        if key in node.labels:
            return Fail("LabelAlreadySet", f"someone else has set the label {key}={node.labels[key]}")
    return Send(dict(labels), emptiness.exemptions)


def refused(run: Run, text: str) -> Fail:
    return Fail("ProviderRefused", f"the provider {run.policy.remediate.provider} refused: {_quoted(text)}")


def follow(node: Node, run: Run, signal: Signal) -> Done | Fail | RemoveFinalizers | Wait:
    """What the Node shows of the platform's work since the signal."""
    rebooted = signal.outlived_by(node)
    removed = any(key not in node.labels for key in signal.labels)
    acknowledged = run.acknowledged_on(node)
    # A second deletion shows nothing, so on a Node that was already being deleted the platform has to answer.
    answered = not signal.while_deleting or acknowledged or removed or not signal.labels
    if (error := run.error_on(node)) is not None:
        return Fail("PlatformError", f"the platform reports: {_quoted(error)}")
    if node.deleting and answered:
        return _deletion(node, run)
    if rebooted and run.action == "terminate":
        return Fail("NodeAdopted", "the boot ID changed instead of the Node going: a machine has adopted the old Node")
    if rebooted and (run.label.completion == "boot_id" or removed or not signal.labels):
        return Done("rebooted")
    if rebooted:
        return _waiting("LabelNotRemoved", "rebooted, but the platform has not removed the label")
    if acknowledged or removed or not signal.labels:
        did = "acknowledged the signal" if acknowledged else "removed the label" if removed else "was called"
        missing = "the Node is still there" if run.action == "terminate" else "the boot ID is unchanged"
        return _waiting("PlatformWorking", f"the platform {did}, but {missing}")
    return _waiting("AwaitingPlatform", f"the platform has not picked up the {run.action} signal")


def _deletion(node: Node, run: Run) -> RemoveFinalizers | Wait:
    if run.finalizers:
        return RemoveFinalizers()
    others = [name for name in node.metadata.finalizers if name not in FINALIZERS.values()]
    held = f", but is held by the finalizers {', '.join(others)}" if others else ""
    return Wait("NodeDeleting", "waiting on the Node's deletion", (f"the Node is being deleted{held}",))


def _waiting(code: str, detail: str) -> Wait:
    return Wait(code, "waiting on the platform", (detail,))


def _quoted(text: str) -> str:
    return shorten(printable(text.strip()), 512) or "no cause given"
