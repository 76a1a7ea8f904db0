"""The budget's ledger, a stored format: who holds a place, and when it is given up."""

from collections.abc import Iterable

from nodemend._records.objects import Node
from nodemend._records.run import VERSION, Run, Stored

_REPLACEMENTS_KEPT = 1000


class Place(Stored):
    node: str
    run: str
    action: str
    control_plane: bool = False
    labels: dict[str, str] = {}  # those that `per_label` names; a terminated node still counts in its group
    since: float = 0  # when it was reserved; a Node created later is new
    by: str = ""  # the leader that reserved it
    node_version: int = 0  # the PATCH that uses the place holds only for this version of the Node
    deleted: bool = False  # someone else began the Node's deletion, so no replacement is due
    terminated: float | None = None  # when our signal removed the node, for which a replacement is due


class Ledger(Stored):
    version: int = VERSION
    places: dict[str, Place] = {}  # by node UID
    replacements: list[str] = []  # the UIDs of new nodes that have each freed a place
    paused: str | None = None  # by whom, since when, and why
    pause_changed: tuple[float, str] = (0, "")  # the time and id of the last `pause` or `resume`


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
    earliest, names = min((places[uid].since for _, uid in vacant), default=0), {places[uid].node for _, uid in vacant}
    new = [node for node in (ready if vacant else ()) if node.created >= earliest or node.name in names]
    new = [node for node in new if node.uid not in used]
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
