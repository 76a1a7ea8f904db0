"""Whether a rebooted node is fit for work."""

from collections.abc import Iterable
from dataclasses import dataclass

from nodemend._decisions.conditions import stands, unmet
from nodemend._decisions.stages.verdicts import Done, Wait
from nodemend._records.faults import Fault
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._records.steps import StepCache
from nodemend._text import printable, some
from nodemend._values.codes import Code
from nodemend._values.durations import format_duration
from nodemend._values.quantities import parse_quantity


@dataclass(frozen=True)
class Health:
    lacking: list[str]
    since: float | None  # how long it has lacked nothing


def shortcomings(node: Node, run: Run, faults: Iterable[Fault]) -> list[str]:
    found = []
    if node.ready != "True":
        found.append(f"Ready is {printable(node.ready or 'not reported')}")
    for resource, needed in sorted(run.policy.verify.allocatable.items()):
        offered = node.status.allocatable.get(resource, "0")
        if parse_quantity(offered) < parse_quantity(needed):
            found.append(f"allocatable {resource} is {offered} and must be {needed}")
    for key, value in sorted(run.policy.verify.labels.items()):
        if node.labels.get(key) != value:
            found.append(f"label {key} is {node.labels.get(key, 'missing')} and must be {value}")
    for gate, conditions in sorted(run.gates.items()):
        found += [f"gate {gate}: {line}" for line in unmet(node, conditions)]
    if standing := [fault.what for fault in faults if not fault.dismissed and stands(fault, node)]:
        found.append(f"not yet cleared: {some(standing)}")
    return found


def streak(node: Node, lacking: list[str], cache: StepCache, now: float) -> tuple[float | None, str]:
    """Since when the node has been healthy, by our clock. A new transition time shows a flap between two looks."""
    ready = node.condition("Ready")
    if lacking or ready is None:
        return None, ""
    transition = str(ready.last_transition_time)
    if cache.healthy_since is not None and transition == cache.ready_transition:
        return cache.healthy_since, transition
    return now, transition


def decide(node: Node, run: Run, seen: Health, now: float) -> Done | Wait:
    if seen.since is None:
        return Wait(Code.NODE_UNHEALTHY, "verifying", tuple(seen.lacking))
    stable_for = run.policy.verify.stable_for
    if (left := seen.since + stable_for - now) > 0:
        detail = f"healthy, and must stay so for {format_duration(stable_for)}"
        return Wait(Code.STABILIZING, "verifying", (detail,), recheck=left)
    return Done("healthy")
