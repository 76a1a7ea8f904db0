"""What a place in the budget records, and when that of a terminated node is given up."""

from collections.abc import Iterable

from nodemend._records.ledger import Ledger, Place
from nodemend._records.objects import Node
from nodemend._records.run import Run

_REPLACEMENTS_KEPT = 1000


def describe(node: Node, run: Run, keys: Iterable[str]) -> dict[str, object]:
    """The fields of a place that follow its run, so that they are known once the Node has gone."""
    return {
        "action": run.action,
        "labels": {key: node.labels[key] for key in keys if key in node.labels},
        "deleted": run.signal.while_deleting if run.signal else node.deleting,
    }


def place_for(node: Node, run: Run, keys: Iterable[str], leader: str, now: float) -> Place:
    held = {"node": node.name, "run": run.id, "control_plane": node.control_plane, "node_version": node.version}
    return Place.model_validate(held | describe(node, run, keys) | {"by": leader, "since": now})


def replaced(ledger: Ledger, ready: Iterable[Node], timeout: float, now: float) -> Ledger:
    """Free the places of terminated nodes: one for each new node among `ready`, and any whose time is up."""
    places, used = dict(ledger.places), list(ledger.replacements)
    vacant = sorted((place.terminated, uid) for uid, place in places.items() if place.terminated is not None)
    if not any(place.action == "terminate" for place in places.values()):
        used = []
    new = []
    if vacant:
        earliest, names = min(places[uid].since for _, uid in vacant), {places[uid].node for _, uid in vacant}
        new = [node for node in ready if (node.created >= earliest or node.name in names) and node.uid not in used]
    for since, uid in vacant:
        place = places[uid]
        heir = next((node for node in new if _replaces(node, place)), None)
        if heir:
            new.remove(heir)
            used.append(heir.uid)
        if heir or now >= since + timeout:
            del places[uid]
    return ledger.model_copy(update={"places": places, "replacements": used[-_REPLACEMENTS_KEPT:]})


def _replaces(node: Node, place: Place) -> bool:
    return (node.created >= place.since or node.name == place.node) and node.control_plane == place.control_plane
