"""The budget's ledger: who holds a place. `workers/controller/budget.py` has the protocol."""

from typing import Annotated

from nodemend._records.base import IF_SET, Record, Stored
from nodemend._records.rolls import Progress


class GoingDown(Stored):
    """A signal that the platform may be acting on. Ready stays True for a while after a machine has gone off."""

    boot_id: str
    until: float


class Place(Stored):
    node: str
    run: str
    action: str
    control_plane: bool = False
    pool: Annotated[str, IF_SET] = ""
    batch: Annotated[str, IF_SET] = ""  # for which the node was last admitted
    labels: dict[str, str] = {}  # those that `per_label` names; a terminated node still counts in its group
    since: float = 0  # when it was reserved; a Node created later is new
    by: str = ""  # the leader that reserved it
    node_version: int = 0  # the PATCH that uses the place holds only for this version of the Node
    deleted: bool = False  # someone else began the Node's deletion, so no replacement is due
    terminated: float | None = None  # when our signal removed the node, for which a replacement is due
    unverified: Annotated[bool, IF_SET] = (
        False  # an earlier run on the node signalled, and nothing has returned it to service
    )
    lost: float | None = None  # when its run vanished with the node still out of service; this never expires

    going_down: GoingDown | None = None  # only if the run's cordon vanished with it

    @property
    def vacant_since(self) -> float | None:
        return self.lost if self.terminated is None else self.terminated


class Ledger(Record):
    places: dict[str, Place] = {}  # by node UID
    replacements: list[str] = []  # the UIDs of new nodes that have each freed a place
    paused: str | None = None  # by whom, since when, and why
    pause_changed: tuple[float, str] = (0, "")  # the time and id of the last `pause` or `resume`
    batches: Annotated[dict[str, Progress], IF_SET] = {}  # by id; an older engine drops it, and canaries are repeated
