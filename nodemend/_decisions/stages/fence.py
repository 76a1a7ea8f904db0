"""When a dead node's machine may be powered off, what proves that it is, and when its pods and volumes are free.

    off      only while Ready is Unknown, the kubelet's Lease is silent, and the breaker is closed
    proof    the provider reports off after our own "off"; then the Lease is read, and has not been renewed
    taint    in the write that records the proof
    free     the pods are deleted without grace, and their volumes detach

This is the first half of a step's power cycle, and `power.py` has the second. `runs/fencing.py` applies the verdicts.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from nodemend._decisions.leases import Heartbeat
from nodemend._decisions.stages import calls, machines, power
from nodemend._decisions.stages.machines import Problem, Reading
from nodemend._decisions.stages.verdicts import (
    Fail,
    FenceOver,
    NoteLease,
    NotSent,
    PowerOff,
    Proved,
    RecordIntent,
    Revived,
    Verdict,
    Wait,
)
from nodemend._records.fencing import Fence, fenced
from nodemend._records.ladder import LadderStep
from nodemend._records.objects import OUT_OF_SERVICE, Node, Taint, TolerantPod
from nodemend._records.run import Run, Signal
from nodemend._records.steps import CallResult
from nodemend._text import clock, some
from nodemend._values.codes import Code

NEVER_OFF = "its kubelet is back under the same boot ID, so the machine was never off; check what its pods have written"
TAINT = Taint(OUT_OF_SERVICE, "nodeshutdown", "NoExecute")
_EVICTED_WITHIN = 10.0  # seconds after the taint; a cluster may run no taint-eviction controller
_NEW_NAMES = ("ReplicaSet", "ReplicationController", "DaemonSet", "Job")  # owners that never reuse a pod's name
_STALE_FOR = 30  # seconds, at most, by which a report of the power lags
_STATUS_WITHIN = 20  # seconds of its first renewal, a kubelet has posted its status too
_LOOK_AGAIN = 2.0  # seconds, for what wakes nothing: a Lease, or other nodes


@dataclass(frozen=True)
class Left:
    """What is still on the node after the task has deleted its pods."""

    refusals: Mapping[str, str] = field(default_factory=dict)  # by pod
    volumes: Collection[str] = ()  # without those of pods that stay
    unevicted: Collection[str] = ()  # the pods that `awaits_eviction` has spared


@dataclass
class Seen:
    call: CallResult | None = None
    readings: Mapping[str, Reading] = field(default_factory=dict)  # by provider
    heartbeat: Heartbeat | None = None  # read after those; None if this task has just made its call
    breaker: str = ""  # why it is open
    api_server_away_at: float = 0
    intent_id: str | None = None
    left: Left | None = None


def applies(run: Run) -> bool:
    return run.fencing is not None


def on_timeout(run: Run) -> str:
    return "fail" if run.fence and run.fence.proved else "continue"


def needless(node: Node, run: Run) -> str | None:
    """Why this node is not one to power off."""
    if node.ready != "Unknown":
        return f"Ready is {node.ready or 'not reported'}"
    if node.deleting and run.action != "terminate":
        return "the Node is being deleted"
    return None


def candidates(run: Run, fence: Fence) -> list[tuple[int, LadderStep]]:
    usable = set(fence.providers) - set(fence.refused)
    return [(i, step) for i, step in enumerate(run.steps) if step.result == "pending" and step.provider in usable]


def problem_with(node: Node, step: LadderStep, reading: Reading) -> Problem | None:
    found = machines.method_for(node, as_power_cycle(step), reading)
    return found if isinstance(found, Problem) else None


def as_power_cycle(step: LadderStep) -> LadderStep:
    return step.model_copy(update={"method": "power_cycle", "default_method": False})


def may_power_off(node: Node, run: Run, fence: Fence, now: float) -> bool:
    """Whether the task needs the breaker, and the machines, for an "off"."""
    if not fence.sends_off or needless(node, run) or now < fence.retry_at:
        return False
    return run.signal is None or power.off_in_doubt(run.signal)


def may_be_off_already(signal: Signal) -> bool:
    """Whether the far end has answered our "off" in a way that can mean so."""
    last = signal.calls[-1]
    return last.problem == machines.CONFLICT or (last.result == "refused" and power.may_be_so_already(signal))


def may_send(node: Node, run: Run, now: float) -> bool:
    """The last look, between the intent and its call."""
    return run.stage == "fence" and not needless(node, run) and power.may_send(node, run, now)


def obstacle(run: Run, fence: Fence, seen: Seen, now: float) -> Wait | None:
    """What forbids an "off", whatever the machine says."""
    assert seen.heartbeat is not None
    if not seen.heartbeat.silent:
        return _alive(seen.heartbeat)
    if fence.asked_by:
        return None
    if seen.breaker:
        detail = f"{seen.breaker}; nodes with an overdue Lease count too"
        recheck = machines.pause(now - run.since, _LOOK_AGAIN)
        return Wait(Code.BREAKER_OPEN, "the fence waits", (detail,), "breaker", recheck, stops_clock=True)
    if 0 < (left := seen.api_server_away_at + seen.heartbeat.duration - now) <= seen.heartbeat.duration:
        detail = f"the API server was away, so the kubelet has until {clock(now + left, now)} to report"
        return Wait(Code.API_SERVER_WAS_AWAY, "the fence waits", (detail,), recheck=left, stops_clock=True)
    return None


def taint_on(node: Node) -> Taint | None:
    """Ours or someone else's."""
    return next((one for one in node.spec.taints if (one.key, one.effect) == (TAINT.key, TAINT.effect)), None)


def stands(node: Node, run: Run, heartbeat: Heartbeat) -> bool:
    """Whether the kubelet has shown no sign of life since the proof."""
    assert run.fence is not None
    booted = run.signal is not None and run.signal.outlived_by(node)
    return node.ready == "Unknown" and heartbeat.renewed == run.fence.lease and not booted


def sort_pods(pods: Iterable[TolerantPod], taint: Taint) -> tuple[list[TolerantPod], list[TolerantPod]]:
    """Those to delete, and those that stay with their volumes. No kubelet would start the others again."""
    going: list[TolerantPod] = []
    staying: list[TolerantPod] = []
    for pod in pods:
        if any(toleration.tolerates(taint) for toleration in pod.spec.tolerations):
            staying += [] if pod.finished else [pod]
        elif not (pod.finished and (not pod.deleting or pod.metadata.deletion_grace_period_seconds == 0)):
            going.append(pod)
    return going, staying


def awaits_eviction(node: Node, pod: TolerantPod, now: float) -> bool:
    """Whether it is too soon to delete this pod.

    Kubernetes answers the taint by deleting each pod by its name alone. If we were first, that would hit a replacement
    of the same name, such as a StatefulSet's, on its healthy node.
    """
    if pod.deleting or pod.controller is None or pod.controller.kind in _NEW_NAMES:
        return False
    return _since_the_taint(node, now) < _EVICTED_WITHIN


def _since_the_taint(node: Node, now: float) -> float:
    ours = fenced(node)
    return now - ours.at if ours else _EVICTED_WITHIN


def decide(node: Node, run: Run, seen: Seen, now: float) -> Verdict:
    fence, signal = run.fence, run.signal
    assert fence is not None
    if signal and signal.outlived_by(node):
        return FenceOver("the machine has booted", ending="not_needed")
    if fence.proved:
        return _free(node, run, seen, now)
    if signal is None and (why := needless(node, run)):
        return FenceOver(why, ending="not_needed")
    if not node.boot_id:
        return FenceOver("the node reports no boot ID, so nothing could tell when it is back")
    if wait := calls.pending(run, seen.call, now):
        return wait
    if signal is None:
        return _power_off(node, run, fence, seen, now) if fence.sends_off else _take_a_word(node, run, fence, seen)
    return _after_off(node, run, fence, signal, seen, now)


def _take_a_word(node: Node, run: Run, fence: Fence, seen: Seen) -> Verdict:
    """A person's, or an earlier run's."""
    assert seen.heartbeat is not None
    if stands(node, run, seen.heartbeat):
        return Proved()
    who = f"{fence.confirmed_by} confirmed" if fence.confirmed_by else "an earlier run proved"
    return FenceOver(f"its kubelet has reported since {who} that it is off")


def _power_off(node: Node, run: Run, fence: Fence, seen: Seen, now: float) -> Verdict:
    if (left := fence.retry_at - now) > 0 or seen.heartbeat is None:
        return _not_yet(fence.error, max(left, power.AT_ONCE))
    if wait := obstacle(run, fence, seen, now):
        return wait
    waits, causes = [], [f"{provider}: {why}" for provider, why in fence.refused.items()]
    for index, step in candidates(run, fence):
        reading = seen.readings.get(step.provider)
        if reading is None:  # an obstacle has gone only just now
            return _not_yet("", power.AT_ONCE)
        if (problem := problem_with(node, step, reading)) is None:
            intent = _ask(run, fence, seen, reading, now)
            if isinstance(intent, Wait):
                return intent
            exemptions = machines.unverified(node, step, reading)
            return PowerOff(index, intent, reading.machine, reading.power == "off", seen.heartbeat.renewed, exemptions)
        if problem.kind in ("identity", "setup"):
            return FenceOver(f"{step.provider}: {problem.text}")
        if problem.kind == "unreachable":
            waits.append(machines.unreachable(step, problem.text, machines.pause(now - run.since)))
        causes.append(f"{step.provider}: {problem.text}")
    return waits[0] if waits else FenceOver("; ".join(dict.fromkeys(causes)) or "no step that is left can prove off")


def _after_off(node: Node, run: Run, fence: Fence, signal: Signal, seen: Seen, now: float) -> Verdict:
    step, last, off = run.step, signal.calls[-1], signal.landed("power_off")
    assert step is not None
    reading, refused = seen.readings.get(step.provider), last.result == "refused"
    so_already = may_be_off_already(signal)
    problem = power.problem_since(node, signal, reading) if reading else None
    is_off = reading is not None and not problem and reading.power in ("off", "gone")
    if off is None and (not so_already or fence.confirmed_by or (reading and not is_off)):
        return NotSent(last.error, refused) if fence.steps else FenceOver(f"{step.provider}: {last.error}")
    if fence.confirmed_by and seen.heartbeat:
        return _take_a_word(node, run, fence, seen)
    if reading is None or seen.heartbeat is None:
        return _not_yet("", power.AT_ONCE) if so_already else power.look_again(signal, step, now)
    if problem:
        return machines.unreachable(step, problem.text, reading.retry_in or machines.pause(now - signal.at))
    if is_off and _is_current(fence, signal, now):
        return _check_lease(node, fence, step, seen.heartbeat)
    if not power.off_in_doubt(signal):
        return power.awaiting(step, "off", now - signal.at)
    if why := needless(node, run):
        return FenceOver(why, ending="not_needed")
    return obstacle(run, fence, seen, now) or _ask(run, fence, seen, reading, now)


def _is_current(fence: Fence, signal: Signal, now: float) -> bool:
    """Whether a report of off says more than one from before our "off" did."""
    last, off = signal.calls[-1], signal.landed("power_off")
    if not fence.was_off or last.problem == machines.CONFLICT or (off and off.result == "returned"):
        return True
    return may_be_off_already(signal) and now >= last.at + _STALE_FOR


def _check_lease(node: Node, fence: Fence, step: LadderStep, heartbeat: Heartbeat) -> Verdict:
    if heartbeat.renewed == fence.lease:
        return Proved() if node.ready == "Unknown" and heartbeat.silent else _alive(heartbeat)
    if not fence.lease_read_off:
        return NoteLease(heartbeat.renewed)
    return Fail(Code.FENCE_DISPROVED, f"{step.provider} reports the machine off, yet its kubelet renews its Lease")


def _free(node: Node, run: Run, seen: Seen, now: float) -> Verdict:
    assert seen.heartbeat is not None
    assert run.fence is not None
    if revived := run.fence.revived:
        if node.ready == "Unknown" and now < min(revived + _STATUS_WITHIN, run.deadline):  # it may have booted
            return _alive(seen.heartbeat)
        return Fail(Code.FENCE_DISPROVED, NEVER_OFF)
    if not stands(node, run, seen.heartbeat):
        return Revived()
    if seen.left is None:
        return Proved()  # someone has removed the taint, without which no volume detaches
    if seen.left.unevicted:
        detail = f"{some(seen.left.unevicted, 5)}: Kubernetes has yet to act on the taint"
        soon = machines.pause(_since_the_taint(node, now), 0.05)
        return Wait(Code.FENCED, "off, and its pods are being deleted", (detail,), recheck=soon)
    recheck = machines.pause(now - run.since, _LOOK_AGAIN)
    if refusals := seen.left.refusals:
        details = tuple(f"{pod}: {why}" for pod, why in sorted(refusals.items())[:5])
        return Wait(Code.PODS_NOT_FREED, "off, but its pods cannot be deleted", details, "pods", recheck)
    if seen.left.volumes:
        details = (f"{some(seen.left.volumes, 5)}: still attached",)
        return Wait(Code.VOLUMES_ATTACHED, "off, and waiting on volumes", details, recheck=recheck)
    return FenceOver("its pods are deleted and their volumes detached", ending="freed")


def _ask(run: Run, fence: Fence, seen: Seen, reading: Reading, now: float) -> RecordIntent | Wait:
    if seen.intent_id is None or (now >= run.deadline and not fence.held):
        return _not_yet(fence.error, power.AT_ONCE)
    return RecordIntent(seen.intent_id, reading.call_timeout, "power_off")


def _not_yet(error: str, recheck: float) -> Wait:
    if error:
        return Wait(Code.PROVIDER_UNREACHABLE, "waiting on the provider", (error,), "off", recheck)
    return Wait(Code.FENCING, "fencing", ("no power-off is known to have landed",), recheck=recheck)


def _alive(heartbeat: Heartbeat) -> Wait:
    recheck = min(heartbeat.silent_in, _LOOK_AGAIN) if heartbeat.silent_in > 0 else _LOOK_AGAIN
    return Wait(Code.KUBELET_ALIVE, "the fence waits", ("its kubelet has reported lately",), recheck=max(recheck, 0.5))
