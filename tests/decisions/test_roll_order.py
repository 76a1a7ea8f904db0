"""The order of a roll, and who is admitted in it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodemend._decisions.admission.fleet_state import FleetState, turns_of
from nodemend._decisions.admission.limits import admit
from nodemend._decisions.rolls import canaries, progress
from nodemend._decisions.rolls.gangs import GangId
from nodemend._decisions.rolls.order import Candidate, order
from nodemend._decisions.rolls.pods import Load
from nodemend._records.ledger import Ledger, Place
from nodemend._records.memory import Outcome
from nodemend._records.reports import Gang
from nodemend._records.rolls import Progress, RollOptions, Vacated
from nodemend._records.run import Run
from nodemend._records.snapshots import Contract, Policy
from nodemend.config.settings import Settings
from tests.decisions.test_decisions import NOON
from tests.decisions.test_gangs import node

GPUS = {"S": 16, "M": 32, "L": 64, "X": 0}


def in_order(text):
    """Nodes in the order of their requests: `name:flags`. A capital is a gang; `p` a lone pod, `w` one that is waited
    for, `v` a vacated node, and `i` one that waits to be idle. X has no GPUs, and 20 nodes."""
    candidates = []
    for number, word in enumerate(text.split()):
        name, _, flags = word.partition(":")
        gangs = frozenset(GangId(flag, "") for flag in flags if flag.isupper())
        load = Load(gangs, gangs, flags.count("p"), flags.count("w"))
        vacated = Vacated(gang="gone", at=NOON) if "v" in flags else None
        candidates.append(Candidate(name, number, load, vacated, "i" in flags))
    return "".join(order(candidates, lambda gang: Gang(kind="", name=gang.name, gpus=GPUS[gang.name], nodes=20)))


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("c b a", "cba"),
        ("a:S b:p c d:pp e", "cebda"),
        ("a:L b:S c:M d:L e:S f:M", "becfad"),
        ("a:X b:M c:S", "cab"),
        ("a:L b:SL c:M d:S", "cbda"),
        ("a:M b:LM c:SL d:S e:L", "cdbea"),
        ("a:S b c:vL d:v e:M", "dbcae"),
        ("a:Sw b:S c:L d:w", "cdab"),
        ("a:Si b:L c", "cba"),
    ],
    ids=[
        "by request",
        "empty, then lone pods, then gangs",
        "the cheapest gang first",
        "without GPUs its nodes are its cost",
        "gangs that share a node cost their sum",
        "and go as they would be interrupted",
        "an interrupted gang is finished first",
        "what would be waited for is last",
        "but for what waits to be idle",
    ],
)
def test_the_order(nodes, expected):
    assert in_order(nodes) == expected


@given(st.permutations([f"{name}:{gang}" for name, gang in zip("abcdefghij", "SSMMMLLXpp", strict=True)]))
def test_whatever_the_requests_order_each_gangs_nodes_come_together(words):
    gang_of = dict(word.split(":") for word in words)

    assert "".join(gang_of[name] for name in in_order(" ".join(words))) == "ppSSXMMMLL"


def run(name, created=0, batch="b", **fields):
    options = {key: fields.pop(key) for key in RollOptions.model_fields if key in fields}
    fields = {"id": name, "action": "reboot", "node_uid": name, "roll": RollOptions(**options)} | fields
    return Run(policy=Policy(), label=Contract(), created=created, batch=batch, **fields)


def fault(name, **fields):
    return run(name, 9, batch="", planned=False, urgent=True, **fields)


def place(name, batch="b", **fields):
    return Place(node=name, run=name, action="reboot", batch=batch, **fields)


def admission(runs, places=(), known=None, budget=None, zones=None, **state):
    ledger = Ledger(places={one.node: one for one in places}, batches={"b": known} if known else {})
    settings = Settings(budget={"max_concurrent": 3} | (budget or {}))
    waiting = [(node(one.id, labels={"zone": (zones or {}).get(one.id, "")}), one) for one in runs]
    return admit(waiting, ledger, FleetState(settings, NOON, managed=100, **state))


def codes(result):
    return {name: reason.code for name, reason in result.queue_reasons.items()}


def test_a_roll_changes_places_only_with_itself():
    runs = [run("a", 1), run("single", 2, batch=""), run("b", 3), run("c", 4)]

    assert admission(runs, turns=turns_of("cba", (1, 3, 4))).order == ["c", "single", "b", "a"]


def test_a_batchs_own_limit_holds_neither_another_batch_nor_a_fault_that_joined_it():
    runs = [run("a", max_concurrent=1), run("b", batch="other"), run("c", max_concurrent=1, planned=False, urgent=True)]

    result = admission(runs, [place("x")], budget={"max_concurrent": 9})

    assert (sorted(result.admitted), codes(result)) == (["b", "c"], {"a": "BatchFull"})


def test_nodes_that_were_held_before_the_batch_keep_to_its_limit_and_a_retry_keeps_its_place():
    runs = [run(name, max_concurrent=2, has_place=True, cordon="ours") for name in "abc"]

    result = admission(runs, [place("a", ""), place("b", ""), place("c")])

    assert (result.admitted, codes(result)) == (["a", "c"], {"b": "BatchFull"})


@pytest.mark.parametrize(
    ("known", "admitted", "code"),
    [
        ({}, "ab", "AwaitingCanary"),
        ({"x": "passed"}, "a", "AwaitingCanary"),
        ({"x": "passed", "y": "open"}, "", "AwaitingCanary"),
        ({"x": "failed"}, "", "CanaryFailed"),
        ({"x": "ended"}, "", "CanaryFailed"),
        ({"x": "passed", "c": "failed"}, "c", "AwaitingCanary"),
        ({"x": "passed", "y": "passed"}, "abc", "BudgetFull"),
    ],
)
def test_the_rest_start_only_when_the_canaries_have_passed(known, admitted, code):
    result = admission([run(name, canary=2) for name in "abcd"], known=Progress(canaries=known))

    assert ("".join(result.admitted), result.queue_reasons["d"].code) == (admitted, code)
    assert len(result.batches["b"].canaries) <= 2


def ended(state, code, batch="b"):
    return [Outcome(id="a", action="reboot", batch=batch, state=state, code=code, message="", ended=NOON)]


RUNNING = {"state": "running", "stage": "drain", "deadline": 1, "cordon": "ours"}


@pytest.mark.parametrize(
    ("before", "live", "outcomes", "its_place", "expected"),
    [
        ("open", RUNNING, [], {}, "open"),
        ("open", {}, [], {}, "open"),
        ("open", {}, [], None, None),
        ("open", None, ended("succeeded", "RemediationSucceeded"), None, "passed"),
        ("open", None, ended("succeeded", "RemediationSucceeded", "other"), None, None),
        ("open", None, ended("cancelled", "Cancelled"), None, None),
        ("open", RUNNING | {"batch": ""}, ended("failed", "FaultAfterReboot"), {}, "ended"),
        ("open", RUNNING | {"action": "terminate"}, [], {}, None),
        ("open", RUNNING | {"action": "terminate"}, ended("succeeded", "Rebooted"), {}, None),
        ("ended", None, [], {"terminated": NOON}, "ended"),
        ("failed", None, [], {"terminated": NOON}, "ended"),
        ("failed", None, ended("succeeded", "Released"), None, None),
        ("open", {"state": "failed"}, [], {}, "failed"),
        ("open", {"state": "held", "code": "Drained"}, [], {}, "passed"),
        ("open", {"state": "held", "code": "PartlyDrained"}, [], {}, "failed"),
        ("open", {"state": "held", "code": "CancelledAfterSignal"}, [], {}, "failed"),
        ("open", None, [], {"terminated": NOON}, None),
        ("open", None, [], {"lost": NOON}, "ended"),
        ("open", None, [], None, None),
        ("open", None, [], {}, "open"),
        ("failed", RUNNING, ended("failed", "KernelMismatch"), {}, "open"),
        ("failed", None, ended("failed", "Verified"), None, None),
        ("failed", None, ended("failed", "Released"), None, None),
        ("failed", {"state": "parked"}, [], None, None),
        ("failed", None, [], None, "ended"),
        ("passed", {"state": "failed"}, [], {}, "passed"),
    ],
)
def test_what_became_of_a_canary(before, live, outcomes, its_place, expected):
    its_run = None if live is None else run("a", **live)

    assert (
        canaries.result(
            "b", "reboot", before, its_run, outcomes, its_place if its_place is None else place("a", **its_place)
        )
        == expected
    )


ZONES = {"budget": {"per_label": {"zone": 1}}, "zones": {"f": "1"}}
IN_ZONES = [place(name, labels={"zone": zone}) for name, zone in ("x1", "y2", "z3")]


@pytest.mark.parametrize(
    ("runs", "blocked", "options", "expected"),
    [
        ([fault("f")], "yx", {}, {"y": "f"}),
        ([fault("f"), fault("g")], "yx", {}, {"y": "f", "x": "g"}),
        ([fault("f"), fault("g")], "y", {}, {"y": "f"}),
        ([fault("f")], "", {}, {}),
        ([fault("f")], "yx", {"budget": {"max_concurrent": 4}}, {}),
        ([fault("f")], "zyx", {"budget": {"max_concurrent": 2}}, {"z": "f", "y": "f"}),
        ([fault("f")], "z", {"budget": {"max_concurrent": 2}}, {}),
        ([fault("f")], "yx", ZONES, {"x": "f"}),
        ([fault("f")], "y", ZONES, {}),
        ([fault("f")], "yx", {"unhealthy": 99}, {}),
        ([run("f", batch="")], "yx", {}, {}),
        ([run("f", batch="other")], "yx", {}, {}),
    ],
)
def test_a_fault_undoes_as_many_waiting_drains_as_let_it_start_and_no_other(runs, blocked, options, expected):
    result = admission(runs, IN_ZONES, blocked=blocked, **options)

    assert (result.requeue, result.places.keys() >= set("xyz")) == (expected, True)


def test_a_place_that_is_promised_to_a_fault_still_counts_in_every_limit():
    runs = [fault("f"), run("y", max_concurrent=1)]

    result = admission(runs, IN_ZONES[:1], blocked="x", **ZONES)

    assert (result.requeue, codes(result)) == ({"x": "f"}, {"f": "GroupFull", "y": "BatchFull"})


@pytest.mark.parametrize(
    ("done", "queued", "running", "width", "seconds"),
    [(0, 4, [], 2, None), (2, 4, [], 2, 200), (2, 3, [30, 80], 2, 220), (2, 0, [30], 2, 70), (2, 1, [500], 1, 100)],
)
def test_the_end_is_estimated_from_the_nodes_that_are_done(done, queued, running, width, seconds):
    ends = progress.ends_at(
        Progress(done=done, seconds=100 * done), queued, [NOON - ago for ago in running], width, NOON
    )

    assert ends == (seconds and NOON + seconds)


def test_a_batch_names_its_latest_interruptions_and_counts_all_each_once():
    gangs = [Gang(kind="JobSet", name=f"ml/{number}", gpus=8, nodes=1) for number in range(150)]

    noted = progress.interrupted(Progress(), [*gangs, *gangs[-3:]])

    assert (noted.gangs, noted.gpus, len(noted.interrupted), noted.interrupted[-1].name) == (150, 1200, 100, "ml/149")
