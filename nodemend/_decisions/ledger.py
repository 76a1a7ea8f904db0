"""The budget's ledger, a stored format: who holds a place, and when it is given up."""

from collections.abc import Iterable

from nodemend._decisions.objects import Node
from nodemend._decisions.record import VERSION, Run, Stored


class Place(Stored):
    node: str
    run: str
    action: str
    control_plane: bool = False
    node_version: int = 0  # the PATCH that uses the place holds only for this version of the Node
    terminated: float | None = None  # when our signal removed the node, for which a replacement is due


class Ledger(Stored):
    version: int = VERSION
    places: dict[str, Place] = {}  # by node UID
    replacements: list[str] = []  # the UIDs of new nodes that have each freed a place


def place_for(node: Node, run: Run) -> Place:
    return Place(
        node=node.name, run=run.id, action=run.action, control_plane=node.control_plane, node_version=node.version
    )


def replaced(ledger: Ledger, ready: Iterable[Node], timeout: float, now: float) -> Ledger:
    """Free the places of terminated nodes: one for each new node among `ready`, and any whose time is up."""
    places, used = dict(ledger.places), list(ledger.replacements)
    vacant = sorted((place.terminated, uid) for uid, place in places.items() if place.terminated is not None)
    if not vacant:
        return ledger.model_copy(update={"replacements": []})
    names = {places[uid].node for _, uid in vacant}
    new = [node for node in ready if (node.created >= vacant[0][0] or node.name in names) and node.uid not in used]
    for since, uid in vacant:
        place = places[uid]
        heir = next((node for node in new if _replaces(node, place, since)), None)
        if heir:
            new.remove(heir)
            used.append(heir.uid)
        if heir or now >= since + timeout:
            del places[uid]
    return ledger.model_copy(update={"places": places, "replacements": used})


def _replaces(node: Node, place: Place, since: float) -> bool:
    return (node.created >= since or node.name == place.node) and node.control_plane == place.control_plane
