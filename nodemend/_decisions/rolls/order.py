"""The order in which planned work takes its nodes.

1. The idle nodes of a gang that has been interrupted, which may be waiting for them.
2. Empty nodes, so that there is somewhere finished to go; then those with only lone pods.
3. The other nodes of gangs that have been interrupted.
4. One gang after another, the cheapest first. Gangs that share a node cannot be taken apart, so they count as one.
5. Nodes and gangs with pods that the drain would wait for, since they would hold a place meanwhile.
6. Nodes that wait to fall idle.

Within each, the order is that of the requests. It follows from the cluster alone, so a new leader finds the same one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from nodemend._decisions.admission.fleet_state import QueueReason
from nodemend._decisions.rolls import membership
from nodemend._decisions.rolls.gangs import GangId
from nodemend._decisions.rolls.pods import Load
from nodemend._records.objects import Node
from nodemend._records.reports import Gang
from nodemend._records.rolls import Vacated
from nodemend._records.run import Run
from nodemend._text import clock, some
from nodemend._values.codes import Code


class Candidate(NamedTuple):
    name: str
    created: float
    load: Load
    vacated: Vacated | None = None
    awaits_idle: bool = False


def as_candidate(node: Node, run: Run, load: Load, now: float) -> Candidate:
    """`load` is what its pods make. Those of a dead kubelet do no work that could be lost."""
    if node.ready == "Unknown":
        load = Load()
    awaits_idle = not load.idle and now < membership.options_of(run).idle_until
    if not (membership.evicts(run) or awaits_idle):
        load = Load()
    return Candidate(node.name, run.created, load, run.vacated, awaits_idle)


def awaiting_idle(load: Load | None, until: float, now: float) -> QueueReason:
    """Without a load, the node's pods are not known."""
    what = "its pods cannot be watched"
    if load:
        what = f"it runs {some(map(str, load.gangs))}" if load.gangs else "it runs pods that its drain would wait for"
    why = f"{what}; starts when it is idle, or at {clock(until, now)}"
    return QueueReason(Code.AWAITING_IDLE, why, why)


def cost(gang: Gang) -> int:
    return gang.gpus or gang.nodes


def order(candidates: Iterable[Candidate], sizes: Callable[[GangId], Gang]) -> list[str]:
    by_request = sorted(candidates, key=lambda one: (one.created, one.name))
    vacated = sorted((one for one in by_request if one.vacated), key=_interruption)
    idle = sorted((one for one in by_request if one.load.idle and not one.vacated), key=lambda one: one.load.lone > 0)
    busy = [one for one in by_request if not (one.load.idle or one.vacated)]
    found = [
        *(one for one in vacated if one.load.idle),
        *idle,
        *(one for one in vacated if not one.load.idle),
        *_by_gang(busy, sizes),
    ]
    return [one.name for one in sorted(found, key=lambda one: one.awaits_idle)]


def _interruption(candidate: Candidate) -> tuple[float, str]:
    assert candidate.vacated is not None
    return candidate.vacated.at, candidate.vacated.gang


def _by_gang(busy: Sequence[Candidate], sizes: Callable[[GangId], Gang]) -> list[Candidate]:
    nodes_of = defaultdict(list)
    for candidate in busy:
        for gang in candidate.load.gangs:
            nodes_of[gang].append(candidate)
    costs = {gang: cost(sizes(gang)) for gang in nodes_of}
    groups = [(0, [one]) for one in busy if not one.load.gangs]
    for first in sorted(costs, key=lambda gang: (costs[gang], gang)):
        if first in nodes_of:
            gangs, nodes = _take_connected(first, nodes_of)
            groups.append((sum(costs[gang] for gang in gangs), nodes))
    groups.sort(key=lambda group: (any(one.load.waited_for for one in group[1]), group[0]))
    return [candidate for _, nodes in groups for candidate in nodes]


def _take_connected(first: GangId, nodes_of: dict[GangId, list[Candidate]]) -> tuple[list[GangId], list[Candidate]]:
    """The gangs that draining this one interrupts, in that order, and their nodes. They leave `nodes_of`."""
    gangs, known, nodes = [first], {first}, {}
    for gang in gangs:  # it grows meanwhile
        for candidate in nodes_of.pop(gang):
            nodes[candidate.name] = candidate
            gangs += sorted(candidate.load.gangs - known)
            known |= candidate.load.gangs
    return gangs, list(nodes.values())
