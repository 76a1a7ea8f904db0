"""Which of the waiting runs get a place."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nodemend._decisions.ledger import Place, place_for
from nodemend._decisions.objects import Node
from nodemend._decisions.record import Run
from nodemend._text import count, some
from nodemend.config.quantities import nodes_allowed
from nodemend.config.settings import Budget


class Hold(NamedTuple):
    """Why a run waits. Runs that the same limit holds share one."""

    code: str
    limit: str
    why: str


@dataclass
class Admission:
    places: dict[str, Place]
    admitted: list[str] = field(default_factory=list)  # node names
    held: dict[str, Hold] = field(default_factory=dict)  # by node name


def capacity(budget: Budget, managed: int) -> int:
    return min(nodes_allowed(limit, managed) for limit in budget.max_concurrent)


def admit(
    waiting: Iterable[tuple[Node, Run]],
    places: Mapping[str, Place],
    budget: Budget,
    managed: int,
    leader: str,
    now: float,
) -> Admission:
    """Runs that claim a place which the ledger lacks come first: their nodes are already out of service."""
    result, size = Admission(dict(places)), capacity(budget, managed)
    control_plane_busy = any(place.control_plane for place in places.values())
    full, behind_control_plane = [], []
    for node, run in sorted(waiting, key=lambda pair: (not pair[1].seated, pair[1].planned, pair[1].created)):
        if node.uid not in places and len(result.places) >= size:
            full.append(node.name)
        elif node.uid not in places and node.control_plane and control_plane_busy:
            behind_control_plane.append(node.name)
        else:
            result.admitted.append(node.name)
            result.places[node.uid] = place_for(node, run, leader, now)
            control_plane_busy |= node.control_plane
    holders = result.places.values()
    why = f"budget.max_concurrent allows {count(size, 'node')} at a time"
    why += f", now {_names(holders)}; starts when a place is free" if size and holders else ", so nothing is admitted"
    result.held |= dict.fromkeys(full, Hold("BudgetFull", "max_concurrent", why))
    why = f"control-plane nodes go one at a time, now {_names(place for place in holders if place.control_plane)}"
    result.held |= dict.fromkeys(behind_control_plane, Hold("ControlPlaneBusy", "control_plane", why))
    return result


def _names(places: Iterable[Place]) -> str:
    return some((f"{p.node} (terminated, not yet replaced)" if p.terminated else p.node for p in places), 5)
