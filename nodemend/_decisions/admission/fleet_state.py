"""What admission knows of the fleet, and the reasons that it gives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, Self

from nodemend._records.ledger import Place
from nodemend._records.objects import Node
from nodemend._records.reports import Pool
from nodemend._records.run import Run
from nodemend._values.codes import Code
from nodemend._values.quantities import nodes_allowed
from nodemend.config.pools import PoolBudget
from nodemend.config.settings import Settings
from nodemend.config.windows import next_opening

Turn = tuple[float, int]  # a time of request, and an order within that


class QueueReason(NamedTuple):
    """Why a run waits. Runs that the same limit holds share one."""

    code: Code
    limit: str
    why: str
    budget_size: int | None = None  # if the limit is a budget
    needs_a_person: bool = False  # nothing that is under way will end it

    def same_limit(self, other: Self) -> bool:
        return (self.code, self.limit, self.budget_size) == (other.code, other.limit, other.budget_size)


@dataclass(frozen=True)
class FleetState:
    settings: Settings
    now: float
    managed: int
    unhealthy: int = 0
    quarantined: int = 0
    leader: str = ""
    ledger_problem: str = ""  # why no place can be reserved
    state_of: Callable[[str], str] = lambda _: "running"  # of the run on a node, by its name
    managed_by_pool: Mapping[str, int] = field(default_factory=dict)
    unhealthy_by_pool: Mapping[str, int] = field(default_factory=dict)
    turns: Mapping[str, Turn] = field(default_factory=dict)  # of planned work, by node
    roll_reason: Callable[[Node, Run], QueueReason | None] = lambda *_: None  # its node is busy, or its turn not known
    blocked: Sequence[str] = ()  # the UIDs of Nodes whose planned drains only wait for pods, the first to undo first

    def allowed(self, limit: str) -> int:
        return nodes_allowed(limit, self.managed)

    @cached_property
    def capacity(self) -> int:
        return min(map(self.allowed, self.settings.budget.max_concurrent))

    @property
    def max_parked(self) -> int:
        return self.allowed(self.settings.budget.max_parked)

    @cached_property
    def breaker_open(self) -> bool:
        return self.unhealthy > self.allowed(self.settings.budget.max_unhealthy)

    @cached_property
    def window_opens(self) -> datetime | None:
        return next_opening(self.settings.windows, self.now)

    def pool(self, name: str, places: Iterable[Place] = ()) -> Pool:
        written, managed = self.settings.pool(name), self.managed_by_pool.get(name, 0)
        budget, unhealthy = written.budget if written else PoolBudget(), self.unhealthy_by_pool.get(name, 0)
        most = None if budget.max_unhealthy is None else nodes_allowed(budget.max_unhealthy, managed)
        return Pool(
            name=name,
            managed=managed,
            places=sum(place.pool == name for place in places),
            max_concurrent=min((nodes_allowed(limit, managed) for limit in budget.max_concurrent), default=None),
            unhealthy=unhealthy,
            max_unhealthy=most,
            breaker_open=most is not None and unhealthy > most,
            window_opens=next_opening(self.settings.windows_of(name), self.now),
        )

    @cached_property
    def pools(self) -> dict[str, Pool]:
        return {name: self.pool(name) for name in self.settings.pool_names()}

    def state_at(self, place: Place) -> str:
        if place.terminated:
            return "terminated"
        return "lost" if place.lost else self.state_of(place.node)


def turns_of(ordered: Sequence[str], created: Iterable[float]) -> dict[str, Turn]:
    """Planned work shares out its times of request anew, so that it stays where it was among the other requests."""
    return {name: (at, index) for index, (name, at) in enumerate(zip(ordered, sorted(created), strict=True))}
