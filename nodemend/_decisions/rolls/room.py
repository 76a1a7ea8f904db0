"""Whether a gang would find room, as nearly as can be told without asking the scheduler."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from nodemend._decisions.rolls.needs import Needs, number
from nodemend._decisions.rolls.pods import PodSummary
from nodemend._records.objects import Node

_ROUNDING = 1e-6


def free_on(node: Node, pods: Iterable[PodSummary]) -> dict[str, float]:
    free = defaultdict(float, {name: number(quantity) for name, quantity in node.status.allocatable.items()})
    for pod in pods:
        if not pod.leaving:
            _take(free, pod.needs, 1)
    return free


def fits(needs: Needs, node: Node, free: Mapping[str, float]) -> bool:
    enough = all(free.get(name, 0) + _ROUNDING >= needed for name, needed in needs.requests.items())
    return enough and needs.may_run_on(node)


def _take(free: dict[str, float], needs: Needs, times: int) -> None:
    for name, needed in needs.requests.items():
        free[name] -= times * needed


class Room:
    """The nodes that have been opened, as gangs move onto them.

    A node is offered to each shape of pod once, and again only after it has gained room; a new shape passes over those
    whose GPUs are taken. So the work grows with the fleet, and not with its square.
    """

    def __init__(self, nodes: Mapping[str, Node], pods: Mapping[str, Collection[PodSummary]]) -> None:
        self._nodes, self._pods = nodes, pods
        self._free: dict[str, dict[str, float]] = {}
        self._open: set[str] = set()
        self._offers: dict[str, list[str]] = defaultdict(list)  # by a resource of which they had some left
        self._offers_seen: dict[Needs, int] = defaultdict(int)
        self._spent: dict[tuple[str, float], int] = defaultdict(int)  # the first offers have less than this amount

    def open(self, name: str) -> None:
        self._open.add(name)
        self._offer(name)

    def move(self, gang: Collection[PodSummary]) -> bool:
        """Whether all of its pods fit. If not, it is taken to return to where it was."""
        here = [(pod.node, pod.needs) for pod in gang if pod.node in self._nodes]
        self._book(here, -1)
        there: list[tuple[str, Needs]] = []
        for pod in gang:
            if (name := self._find(pod.needs)) is None:
                self._book(there, -1)
                self._book(here, 1)
                return False
            there.append((name, pod.needs))
            self._book(there[-1:], 1)
        return True

    def _find(self, needs: Needs) -> str | None:
        scarce = resource, needed = max(needs.requests.items(), key=lambda one: ("/" in one[0], one[0] == "pods"))
        offers = self._offers[resource]
        while (spent := self._spent[scarce]) < len(offers) and self._free_on(offers[spent])[resource] < needed:
            self._spent[scarce] += 1
        self._offers_seen[needs] = max(self._offers_seen[needs], spent)
        while (seen := self._offers_seen[needs]) < len(offers):
            if fits(needs, self._nodes[offers[seen]], self._free_on(offers[seen])):
                return offers[seen]
            self._offers_seen[needs] += 1
        return None

    def _book(self, placements: Collection[tuple[str, Needs]], times: int) -> None:
        for name, needs in placements:
            _take(self._free_on(name), needs, times)
        if times < 0:
            for name in dict.fromkeys(name for name, _ in placements if name in self._open):
                self._offer(name)

    def _offer(self, name: str) -> None:
        for resource, left in self._free_on(name).items():
            if left > _ROUNDING and (resource == "pods" or "/" in resource):
                self._offers[resource].append(name)

    def _free_on(self, name: str) -> dict[str, float]:
        if name not in self._free:
            self._free[name] = free_on(self._nodes[name], self._pods.get(name, ()))
        return self._free[name]
