"""What becomes of a place whose Node has gone while no controller watched."""

import pytest

from nodemend._decisions.admission.places import replaced
from nodemend._decisions.runs import deletions
from nodemend._records.ledger import Ledger, Place
from nodemend._records.status import Status
from tests.decisions.one_node import DAY
from tests.decisions.test_decisions import NOON, a_node


@pytest.mark.parametrize(
    ("action", "place", "status", "becomes"),
    [
        ("reboot", {}, None, "lost"),
        ("reboot", {}, ("running", "drain", "DrainBlocked", None), "lost"),  # a worker may have gone on
        ("reboot", {}, ("failed", "remediate", "RemediationTimeout", None), "lost"),
        ("reboot", {}, ("failed", "remediate", "NodeDeleted", NOON), "lost"),
        ("reboot", {}, ("failed", "drain", "CorruptRecord", None), "lost"),
        ("reboot", {"unverified": True}, ("failed", "drain", "DrainTimeout", None), "lost"),
        ("drain", {"unverified": True}, None, "lost"),
        ("reboot", {}, ("failed", "drain", "DrainTimeout", None), "free"),
        ("reboot", {}, ("parked", "remediate", "Parked", None), "free"),
        ("reboot", {}, ("succeeded", "restore", "RemediationSucceeded", NOON), "free"),
        ("reboot", {"deleted": True}, None, "free"),
        ("drain", {}, None, "free"),
        ("terminate", {}, None, "terminated"),
        ("terminate", {"deleted": True}, None, "free"),
        ("terminate", {"deleted": True, "unverified": True}, None, "lost"),
    ],
)
def test_in_doubt_the_place_is_kept(action, place, status, becomes):
    fields = dict(zip(("state", "stage", "code", "ended"), status or (), strict=False))
    status = status and Status(id="r", node="a", action=action, message="", created=0, **fields)

    left = deletions.missed(Place(node="a", run="r", action=action, **place), status, NOON).place

    assert ("free" if left is None else "lost" if left.lost else "terminated") == becomes


def test_a_lost_place_never_expires_and_goes_to_the_node_that_returns_under_its_name():
    places = {name: Place(node=name, run="r", action="reboot", since=NOON, lost=NOON) for name in "ab"}
    ledger = Ledger(places=places)

    assert replaced(ledger, [a_node("old", created=NOON - 60)], 3600, NOON + 99 * DAY) == ledger
    once = replaced(ledger, [a_node("b", created=NOON + 60)], 3600, NOON + 90)
    assert list(once.places) == list(replaced(once, [a_node("b", created=NOON + 60)], 3600, NOON + 99).places) == ["a"]
