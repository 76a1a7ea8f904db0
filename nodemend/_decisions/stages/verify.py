"""Whether a rebooted node is fit for work."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nodemend._decisions.conditions import stands, unmet
from nodemend._decisions.resources import amount
from nodemend._decisions.stages.verdicts import Done, Fail, Wait
from nodemend._records.faults import Fault
from nodemend._records.fencing import tainted_by_others
from nodemend._records.objects import OUT_OF_SERVICE, Condition, Node
from nodemend._records.run import Boot, Run, Verification
from nodemend._records.steps import StepCache
from nodemend._records.times import in_future, past
from nodemend._text import printable, shorten, some
from nodemend._values import kernels
from nodemend._values.codes import Code
from nodemend._values.durations import format_duration


@dataclass(frozen=True)
class Health:
    lacking: list[str]
    since: float | None  # since when it has lacked nothing


def shortcomings(node: Node, run: Run, faults: Iterable[Fault], now: float) -> list[str]:
    found = []
    if node.ready != "True":
        found.append(f"Ready is {printable(node.ready or 'not reported')}")
    if tainted_by_others(node):
        found.append(f"someone's taint {OUT_OF_SERVICE} is on it, so no pod can run there")
    if wrong := _wrong_kernel(node, run):
        found.append(wrong)
    found += _missing_resources(node, run)
    for key, value in sorted(run.policy.verify.labels.items()):
        if node.labels.get(key) != value:
            found.append(f"label {key} is {node.labels.get(key, 'missing')} and must be {value}")
    found += _unmet_gates(node, run, now)
    if run.verification:
        faults = [fault for fault in faults if not cleared_by_a_pass(fault, run.verification)]
    if standing := [fault.what for fault in faults if not fault.dismissed and stands(fault, node)]:
        found.append(f"not yet cleared: {some(standing)}")
    return found


def cleared_by_a_pass(fault: Fault, verification: Verification) -> bool:
    """Of a `nodemend verify`. The others wait for their monitor's word, which no person can give in its place."""
    return fault.key in verification.known and fault.condition is None and not fault.awaits_recovery


def streak(node: Node, lacking: list[str], cache: StepCache, now: float) -> tuple[float | None, str]:
    """Since when the node has been healthy, by our clock. A new transition time or boot ID shows a break."""
    ready = node.condition("Ready")
    if lacking or ready is None:
        return None, ""
    transition = f"{ready.last_transition_time} {node.boot_id}"
    since = cache.healthy_since
    if since is not None and transition == cache.ready_transition and not in_future(since, now):
        return since, transition
    return now, transition


def decide(node: Node, run: Run, seen: Health, now: float) -> Done | Wait | Fail:
    if wrong := _wrong_kernel(node, run):  # only another boot would change it, and no further step installs a kernel
        return Fail(Code.KERNEL_MISMATCH, wrong)
    if seen.since is None:
        return Wait(Code.NODE_UNHEALTHY, "verifying", tuple(seen.lacking))
    stable_for = run.policy.verify.stable_for
    if (left := seen.since + stable_for - now) > 0:
        detail = f"healthy, and must stay so for {format_duration(stable_for)}"
        return Wait(Code.STABILIZING, "verifying", (detail,), recheck=left)
    return Done("healthy")


def _wrong_kernel(node: Node, run: Run) -> str | None:
    wanted = run.policy.verify.kernel
    if not wanted or kernels.fits(node.kernel, wanted):
        return None
    return f"its kernel is {shorten(printable(node.kernel), 128) or 'not reported'}, and verify.kernel is {wanted}"


def _missing_resources(node: Node, run: Run) -> Iterator[str]:
    policy = run.policy.verify
    wanted, why = policy.allocatable, ""
    if policy.same_resources and not wanted:
        wanted, why = run.resources, ", as when it was last healthy"
    for resource, needed in sorted(wanted.items()):
        offered = node.status.allocatable.get(resource, "0")
        if amount(offered) < amount(needed):
            yield f"allocatable {resource} is {offered} and must be {needed}{why}"


def _unmet_gates(node: Node, run: Run, now: float) -> Iterator[str]:
    boot = run.last_boot
    for gate, conditions in sorted(run.gates.items()):
        for wanted in conditions:
            found = node.condition(wanted.type)
            if lines := unmet(node, [wanted]):
                yield f"gate {gate}: {lines[0]}"
            elif found and boot and wanted.fresh and not _reported_since(found, boot, now):
                yield f"gate {gate}: {found.type} is {found.status}, but has not been reported since the boot"


def _reported_since(condition: Condition, boot: Boot, now: float) -> bool:
    stamps = [stamp for stamp in (condition.heartbeat, condition.changed) if stamp is not None]
    if stamps and max(stamps) < int(past(boot.at, now)):
        return False
    return boot.before.get(condition.type) != condition.report
