"""What a place in the budget records, and when one that has outlived its run is given up.

A place is freed only when its node is back in service or replaced, or a person says so. The exceptions are a
termination's `replacement_timeout`, a Node that someone deletes before any signal of ours, and parking.
"""

from collections.abc import Container, Iterable
from typing import Literal

from nodemend._records.ledger import GoingDown, Ledger, Place
from nodemend._records.memory import Memory
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._values.codes import Code

_REPLACEMENTS_KEPT = 1000
_SEEN_TO = (Code.RELEASED, Code.RETRIED, Code.VERIFIED, Code.REMEDIATION_SUCCEEDED)

# Of a node whose Node has gone: as we asked; after a signal to reboot it; or by someone else's doing alone.
Fate = Literal["terminated", "lost", "deleted"]


def describe(node: Node, run: Run, keys: Iterable[str], place: Place | None = None) -> dict[str, object]:
    """The fields of a place that follow its run, so that they are known once the Node has gone."""
    return {
        "run": run.id,
        "action": run.action,
        "pool": run.pool,
        "labels": {key: node.labels[key] for key in keys if key in node.labels},
        "deleted": run.signal.while_deleting if run.signal else node.deleting,
        "unverified": "unverified" in run.demands or bool(place and (place.unverified or place.lost)),
        "lost": None,
        "going_down": None,
    }


def place_for(node: Node, run: Run, keys: Iterable[str], leader: str, now: float, old: Place | None = None) -> Place:
    held = {"node": node.name, "control_plane": node.control_plane, "node_version": node.version}
    held["batch"] = run.batch or (old.batch if old else "")
    return Place.model_validate(held | describe(node, run, keys, old) | {"by": leader, "since": now})


def fate(action: str, *, signalled: bool, unverified: bool) -> Fate:
    """`signalled` is of the node's last run, and `unverified` of one before it."""
    if signalled and action == "terminate":
        return "terminated"
    if unverified or (signalled and action == "reboot"):
        return "lost"
    return "deleted"


def vacated(place: Place, how: Fate, at: float) -> Place | None:
    """What becomes of the place of a Node that has gone."""
    if how == "terminated" and not place.deleted:
        return place.model_copy(update={"terminated": at, "lost": None})
    if how == "lost" or place.unverified or place.lost is not None:
        return place.model_copy(update={"lost": place.lost or at})
    return None


def going_down(node: Node, run: Run) -> GoingDown | None:
    signal = run.signal
    if signal and signal.standing and not signal.outlived_by(node):
        return GoingDown(boot_id=signal.boot_id, until=run.deadline)
    return None


def still_out(place: Place, node: Node, memory: Memory | None, now: float) -> bool:
    """For a node that has no run with a place: whether the one that it had has vanished and left it out of service."""
    ended = next((one for one in memory.outcomes if one.id == place.run), None) if memory else None
    if node.ready == "True" and not node.cordoned:
        down = place.going_down
        return down is not None and ended is None and down.boot_id == node.boot_id and now < down.until
    if ended:
        return place.unverified and ended.code not in _SEEN_TO
    never_started = memory is not None and memory.write_barrier == place.node_version
    return place.unverified or not never_started


def replaced(ledger: Ledger, ready: Iterable[Node], timeout: float, now: float, present: Container[str] = ()) -> Ledger:
    """Free places whose Nodes have gone: one for each new node among `ready`, and the terminated whose time is up.

    `present` has the UIDs of the Nodes that are still there.
    """
    places, used = dict(ledger.places), list(ledger.replacements)
    gone = ((place.vacant_since, uid) for uid, place in places.items() if uid not in present)
    vacant = sorted((since, uid) for since, uid in gone if since is not None)
    if not places:  # until then, a run that has one may yet lose its machine
        used = []
    new = []
    if vacant:
        earliest = min(places[uid].since for _, uid in vacant)
        names = {places[uid].node for _, uid in vacant}
        new = [node for node in ready if (node.created >= earliest or node.name in names) and node.uid not in used]
    returned = {node.name for node in new}
    for since, uid in sorted(vacant, key=lambda pair: places[pair[1]].node not in returned):
        place = places[uid]
        heirs = (node for node in new if _replaces(node, place))
        heir = min(heirs, key=lambda node: node.name != place.node, default=None)
        if heir:
            new.remove(heir)
            used.append(heir.uid)
        if heir or (place.terminated is not None and now >= since + timeout):
            del places[uid]
    return ledger.model_copy(update={"places": places, "replacements": used[-_REPLACEMENTS_KEPT:]})


def _replaces(node: Node, place: Place) -> bool:
    return (node.created >= place.since or node.name == place.node) and node.control_plane == place.control_plane
