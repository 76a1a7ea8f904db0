"""Whether a rebooted node is fit for work."""

from collections.abc import Iterable

from nodemend._decisions import gates
from nodemend._decisions.faults.conditions import stands
from nodemend._decisions.stages.verdicts import Done, StepCache, Wait
from nodemend._records.objects import Node
from nodemend._records.run import Fault, Run
from nodemend._text import printable, some
from nodemend._values.durations import format_duration
from nodemend._values.quantities import parse_quantity


def shortcomings(node: Node, run: Run, faults: Iterable[Fault]) -> list[str]:
    found = [] if node.ready == "True" else [f"Ready is {printable(node.ready or 'not reported')}"]
    for resource, needed in sorted(run.policy.verify.allocatable.items()):
        offered = node.status.allocatable.get(resource, "0")
        if parse_quantity(offered) < parse_quantity(needed):
            found.append(f"allocatable {resource} is {offered} and must be {needed}")
    for key, value in sorted(run.policy.verify.labels.items()):
        if node.labels.get(key) != value:
            found.append(f"label {key} is {node.labels.get(key, 'missing')} and must be {value}")
    for gate, conditions in sorted(run.gates.items()):
        found += [f"gate {gate}: {unmet}" for unmet in gates.unmet(node, conditions)]
    if standing := [fault.what for fault in faults if not fault.dismissed and stands(fault, node)]:
        found.append(f"not yet cleared: {some(standing)}")
    return found


def streak(node: Node, lacking: list[str], cache: StepCache, now: float) -> tuple[float | None, str]:
    """Since when the node has been healthy, by our clock. A new transition time shows a flap between two looks."""
    ready = node.condition("Ready")
    if lacking or ready is None:
        return None, ""
    transition = str(ready.last_transition_time)
    unbroken = cache.healthy_since is not None and transition == cache.ready_transition
    return cache.healthy_since if unbroken else now, transition


def decide(run: Run, lacking: list[str], healthy_since: float | None, now: float) -> Done | Wait:
    if healthy_since is None:
        return Wait("NodeUnhealthy", "verifying", tuple(lacking))
    stable_for = run.policy.verify.stable_for
    if (left := healthy_since + stable_for - now) > 0:
        detail = f"healthy, and must stay so for {format_duration(stable_for)}"
        return Wait("Stabilizing", "verifying", (detail,), recheck=left)
    return Done("healthy")
