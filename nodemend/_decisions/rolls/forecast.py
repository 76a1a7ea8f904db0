"""What a batch would do to the work on its nodes, in its order."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from nodemend._decisions.rolls import membership
from nodemend._decisions.rolls.gangs import GangId
from nodemend._decisions.rolls.order import Candidate, as_candidate, order
from nodemend._decisions.rolls.pods import PodSummary, load_of, movable, sized
from nodemend._decisions.rolls.room import Room
from nodemend._records.objects import Node
from nodemend._records.reports import Gang
from nodemend._records.run import Run


class Effects(NamedTuple):
    """Of taking one node. These are fields of a Preview."""

    gangs: tuple[str, ...] = ()
    interrupts: tuple[Gang, ...] = ()
    goes_down: tuple[str, ...] = ()


class Forecast:
    """For one moment of the cluster."""

    def __init__(self, nodes: Mapping[str, Node], pods: Mapping[str, Collection[PodSummary]], now: float) -> None:
        self._nodes, self._pods, self._now = nodes, pods, now
        self._gangs: dict[GangId, list[PodSummary]] = defaultdict(list)
        self._replicas: Counter[str] = Counter()
        for pod in (pod for some in pods.values() for pod in some if not pod.leaving):
            if pod.gang:
                self._gangs[pod.gang].append(pod)
            else:
                self._replicas[pod.owner] += 1

    def candidate(self, node: Node, run: Run) -> Candidate:
        load = load_of(self._pods.get(node.name, ()), run.policy.drain, self._now)
        return as_candidate(node, run, load, self._now)

    def order(self, candidates: Collection[Candidate]) -> list[str]:
        return order(candidates, self._sized)

    def effects(self, runs: Mapping[str, Run]) -> dict[str, Effects]:
        """`runs` is by node, in the order in which they would start. Lone pods are taken to keep the room they have."""
        room, found, seen = Room(self._nodes, self._pods), {}, set()
        for name in self._nodes:
            if name not in runs:
                room.open(name)
        for name, run in runs.items():
            pods = movable(self._pods.get(name, ()), run.policy.drain) if membership.evicts(run) else []
            gangs = sorted({pod.gang for pod in pods if pod.gang})
            new = [replace(self._sized(gang), room=room.move(self._gangs[gang])) for gang in gangs if gang not in seen]
            owners = Counter(pod.owner for pod in pods if pod.owner and not pod.gang)
            down = sorted(owner for owner, here in owners.items() if here == self._replicas[owner])
            found[name] = Effects(tuple(gang.name for gang in gangs), tuple(new), tuple(down))
            seen.update(gangs)
            if run.action == "reboot":
                room.open(name)
        return found

    def _sized(self, gang: GangId) -> Gang:
        return sized(gang, self._gangs[gang])
