"""What a fault is about, how long it lasts, and how urgent its run is."""

import json

import pytest

from nodemend._records import keys
from nodemend._values.digests import digest
from tests.decisions.one_node import DAY, HEALTHY, OneNode, entities

SLOT = {"GPU": "0", "PCI": "0000:3b:00"}
XID = {"name": "xid", "event": {"errorCode": 79}, "action": "reboot"}
DEAD = {"name": "dead", "condition": {"type": "Ready", "status": ["False", "Unknown"]}, "action": "reboot"}
HUNG = {"name": "hung", "condition": {"type": "Hung"}, "action": "reboot"}
PATIENT = {"timeout": "3d", "wait_for": [{"selector": "kind=job"}]}


@pytest.mark.parametrize(
    ("faulty", "recoveries", "left"),
    [
        ({"NIC": "a", "NICPort": "1"}, [{"NIC": "b", "NICPort": "1"}, {"NIC": "a", "NICPort": "2"}], 1),
        ({"NIC": "a", "NICPort": "1"}, [{"NICPort": "1", "NIC": "a"}], 0),
        ({"NIC": "a", "NICPort": "1"}, [{"NIC": "a"}], 0),
        ({"NIC": "a", "NICPort": "1 2"}, [{"NIC": "a", "NICPort": "2"}], 1),
        ({"NIC": "a b", "NICPort": "1 2"}, [{"NIC": "a", "NICPort": "2"}], 2),
        ({"NIC": "a b", "NICPort": "1 2"}, [{"NIC": "a b", "NICPort": "1 2"}], 0),
        ({"NIC": "c", "NICPort": "1"}, [{"NIC": "a b", "NICPort": "1 2 3"}], 1),
        ({"NVSWITCH": "0", "NVLINK": "3"}, [{"GPU": "1", "NVLINK": "3"}], 1),
        ({"GPU": "0 1"}, [{"GPU": "1"}], 1),
        ({"GPU": "0"}, [{"PCI": "0000:3b:00"}], 1),
        ({"PCI": "0000:3b:00"}, [SLOT | {"GPU_UUID": "a"}], 0),
        (SLOT | {"GPU_UUID": "a"}, [SLOT | {"GPU_UUID": "b"}], 0),  # replaced
        (SLOT | {"GPU_UUID": "a"}, [{"GPU": "0", "PCI": "0000:5e:00", "GPU_UUID": "b"}], 1),  # the next one moved up
        (SLOT | {"GPU_UUID": "a"}, [{"GPU": "1", "PCI": "0000:5e:00", "GPU_UUID": "a"}], 0),
        (SLOT | {"GPU_UUID": "a"}, [{"GPU_UUID": "b"}], 1),
        (SLOT | {"GPU_UUID": "a"}, [{}], 0),
    ],
)
def test_entities_of_different_types_name_one_thing_together(faulty, recoveries, left):
    node = OneNode()
    node.publish(entitiesImpacted=entities(**faulty))

    for healthy in recoveries:
        node.publish(**HEALTHY | {"entitiesImpacted": entities(**healthy)})

    assert len(node.faults) == left


def test_the_faults_that_a_release_opened_for_each_entity_become_one_and_stay_dismissed():
    node, check = OneNode(), ["syslog-health-monitor", "GPU", "SysLogsXIDError"]
    identities = [[*check, entity, "79"] for entity in ("NIC a", "NICPort 1")]
    stored = [
        {"key": digest(*one), "what": "down", "action": "reboot", "since": node.now, "identity": one, "dismissed": True}
        for one in identities
    ]
    node.patch(metadata={"annotations": {keys.FAULTS: json.dumps({"nodeUid": "uid", "open": stored})}})

    assert node.publish(entitiesImpacted=entities(NICPort="1", NIC="a")) == "repeated"
    node.publish(**HEALTHY | {"entitiesImpacted": entities(NIC="b", NICPort="1")})
    assert ([fault.entities for fault in node.faults], node.run) == ([("NIC a", "NICPort 1")], None)


def test_a_node_full_of_the_largest_faults_fits_into_its_annotations():
    node, long = OneNode(), "x" * 200
    texts = dict.fromkeys(("agent", "componentClass", "checkName", "message", "customRecommendedAction"), long)
    for number in range(128):
        named = entities(**{f"T{kind}": f"{number}{long}" for kind in range(9)})
        node.publish(**texts, errorCode=[long], entitiesImpacted=named, metadata={f"k{n}": long for n in range(20)})

    assert len(node.faults) == 128
    assert sum(map(len, node.node.annotations.values())) < 224 << 10


@pytest.mark.parametrize(
    ("overrides", "action"),
    [({"drainOverrides": {"skip": True}}, "cordon"), ({"quarantineOverrides": {"skip": True}}, None), ({}, "reboot")],
)
@pytest.mark.parametrize("rules", [[], [XID]], ids=len)
def test_an_events_overrides_limit_what_it_starts(rules, overrides, action):
    node = OneNode(rules=rules)

    node.publish(**overrides)

    assert (node.run and node.run.action) == action


def changed(rule, **fields):
    return [rule | {key: rule[key] | value if isinstance(value, dict) else value for key, value in fields.items()}]


@pytest.mark.parametrize("binding", [True, False])
@pytest.mark.parametrize(
    ("today", "action"),
    [
        ([], None),
        (changed(HUNG, condition={"status": "False"}), None),
        (changed(HUNG, condition={"for": "1h"}), None),
        (changed(HUNG, nodes="pool=cpu"), None),
        ([HUNG | {"name": "not-here", "action": "ignore"}, HUNG], None),
        (changed(HUNG, action="cordon"), "cordon"),
        (changed(HUNG, action="terminate"), "terminate"),
        (changed(HUNG, name="renamed"), "reboot"),
        ([XID, HUNG], "reboot"),
    ],
)
def test_a_conditions_fault_is_judged_by_todays_rules(today, action, binding):
    node = OneNode(rules=[HUNG | {"cancel_on_recovery": not binding}])
    node.condition("Hung", "True")
    node.reconcile()

    node.settings = OneNode(rules=[rule | {"cancel_on_recovery": not binding} for rule in today]).settings
    node.reconcile()

    assert (node.run and node.run.action, node.node.cordoned) == (action, action is not None)
    assert action or node.outcome.code == "RuleChanged"


@pytest.mark.parametrize(
    ("fields", "today", "action"),
    [
        ({"isFatal": False}, [], None),
        ({"recommendedAction": "CONTACT_SUPPORT"}, [], "drain"),
        ({}, [], "reboot"),
        ({}, changed(XID, action="ignore"), None),
        ({"isFatal": False}, changed(XID, event={"metadata": {"severity": "critical"}}), None),
        ({"isFatal": False}, changed(XID, event={"metadata": {"severity": "warning"}}), "reboot"),
        ({"agent": "alertmanager"}, changed(XID, event={"errorCode": 48}), None),
    ],
)
def test_an_events_fault_is_judged_by_todays_rules(fields, today, action):
    node = OneNode(rules=[XID])
    node.publish(metadata={"severity": "warning"}, **fields)

    node.settings = OneNode(rules=today).settings
    node.reconcile()

    assert (node.run and node.run.action) == action


@pytest.mark.parametrize(
    ("event", "match", "ignored"),
    [
        ({"errorCode": [48, 63]}, {"errorCode": 48}, None),
        ({"entitiesImpacted": entities(NIC="a b", NICPort="1 2 3")}, {"entityType": "NIC"}, None),
        ({"errorCode": list(range(100))}, {"errorCode": 48}, "cordon"),  # too many to keep
        ({"metadata": {"note": "benign" + "x" * 1020}}, {"metadata": {"note": "benign*"}}, "cordon"),
    ],
)
@pytest.mark.parametrize("today", ["drain", "ignore"])
def test_an_edited_rule_leaves_no_part_of_its_event_to_the_default_reboot(event, match, today, ignored):
    rule = {"name": "mild", "event": match, "action": "cordon"}
    node = OneNode(rules=[rule])
    node.publish(**event)

    node.settings = OneNode(rules=[rule | {"action": today}]).settings
    node.reconcile()

    assert (node.run and node.run.action) == (ignored if today == "ignore" else today)


@pytest.mark.parametrize(("today", "action"), [({"limit": 1}, "drain"), ({"limit": 3, "then": "terminate"}, "reboot")])
def test_a_termination_is_judged_by_todays_repeats(today, action):
    node = OneNode(repeats={"limit": 1, "then": "terminate"})
    node.publish()
    node.signals()
    node.reboots()
    node.follows_the_platform()
    node.publish()
    assert node.run.action == "terminate"

    node.settings = OneNode(repeats=today).settings
    node.reconcile()

    assert node.run.action == action


def test_a_dismissed_warning_does_not_hide_the_same_fault_once_it_is_fatal():
    node = OneNode(rules=[{"name": "warning", "event": {"isFatal": False}, "action": "cordon"}])
    node.publish(isFatal=False)
    node.command("release", force=True)

    assert (node.publish(isFatal=False), node.publish(), node.run.action) == ("repeated", "opened", "reboot")


@pytest.mark.parametrize(("today", "goes_on"), [([], False), ([DEAD, HUNG | {"cancel_on_recovery": False}], True)])
def test_a_fault_that_has_cleared_binds_its_run_only_while_its_rule_stands(today, goes_on):
    node = OneNode(rules=[HUNG | {"cancel_on_recovery": False}])
    for status in ("True", "False"):
        node.condition("Hung", status)
        node.reconcile()

    node.settings = OneNode(rules=today).settings
    node.reconcile()

    assert (node.run is not None) == goes_on


def test_a_dismissed_fault_of_a_wrong_rule_does_not_hide_a_real_one():
    node = OneNode(rules=changed(HUNG, condition={"status": "False"}))
    node.condition("Hung", "False")
    node.reconcile()
    node.command("cancel")
    node.condition("Hung", "Unknown")

    node.settings = OneNode(rules=changed(HUNG, condition={"status": ["True", "Unknown"]})).settings
    node.reconcile()

    assert node.run.reason == "Hung=Unknown"


@pytest.mark.parametrize("state", ["running", "failed", "parked"])
@pytest.mark.parametrize("source", ["event", "condition"])
def test_an_uncordon_dismisses_nothing(source, state):
    node = OneNode(rules=[HUNG])
    node.publish() if source == "event" else (node.condition("Hung", "True"), node.reconcile())
    first = node.run.id
    if state != "running":
        node.fails()
    if state == "parked":
        node.command("park")

    node.patch(spec={"unschedulable": None})
    node.reconcile()

    assert ("Uncordoned" in node.warnings(), node.outcome.id, node.faults[0].dismissed) == (True, first, False)
    if source == "event":
        assert not node.node.cordoned
        node.publish()
    assert (node.node.cordoned, node.run.state) == (True, "running")


@pytest.mark.parametrize(
    ("verb", "force", "dismissed"), [("cancel", 0, True), ("release", 1, True), ("release", 0, False)]
)
def test_a_fault_that_an_uncordon_left_open_can_be_dismissed_as_its_warning_says(verb, force, dismissed):
    node = OneNode()
    node.publish()
    node.patch(spec={"unschedulable": None})
    node.reconcile()

    refusal = node.command(verb, force=bool(force))
    node.publish()

    assert ("--force" in refusal, node.node.cordoned) == (not dismissed, not dismissed)


def test_an_uncordon_does_not_return_a_machine_that_never_came_back():
    node = OneNode()
    node.ask()
    node.signals()
    node.condition("Ready", "Unknown")
    node.fails("RemediationTimeout")

    node.patch(spec={"unschedulable": None})
    node.reconcile()

    assert (node.run.state, node.node.cordoned, node.warnings()[-1]) == ("failed", True, "CordonRestored")


@pytest.mark.parametrize("recommended", ["RESTART_BM", "CONTACT_SUPPORT"], ids=["the same action", "a weaker one"])
@pytest.mark.parametrize("fault_first", [False, True])
def test_a_fault_and_planned_work_drain_by_the_faults_policy_until_it_clears(fault_first, recommended):
    node = OneNode()
    steps = [
        lambda: node.ask(batch="roll", drain=PATIENT, remediate={"params": {"firmware": "2"}}),
        lambda: node.publish(recommendedAction=recommended),
    ]
    for step in reversed(steps) if fault_first else steps:
        step()

    policy = node.run.policy
    assert (policy.drain.wait_for, policy.drain.timeout, policy.remediate.params) == ([], 1800, {"firmware": "2"})
    assert node.run.deadline <= node.now + 1800
    node.publish(**HEALTHY)
    assert (len(node.run.policy.drain.wait_for), node.run.deadline > node.now + 2 * DAY) == (1, True)


@pytest.mark.parametrize("order", ["mild xid", "xid mild", "xid person", "xid uncordon batch"])
def test_whoever_else_asks_a_fault_waits_for_no_pod_of_theirs(order):
    mild = {"name": "ecc", "event": {"errorCode": 63}, "action": "reboot", "policy": {"drain": PATIENT}}
    node = OneNode(rules=[mild])
    steps = {
        "mild": lambda: node.publish(errorCode=[63]),
        "xid": node.publish,
        "person": lambda: node.ask(drain=PATIENT),
        "batch": lambda: node.ask(batch="roll", drain=PATIENT),
        "uncordon": lambda: (node.patch(spec={"unschedulable": None}), node.reconcile()),
    }
    for step in order.split():
        steps[step]()

    assert (node.run.policy.drain.wait_for, node.run.deadline <= node.now + 1800) == ([], True)


@pytest.mark.parametrize(("ready", "state"), [("Unknown", "held"), ("True", None)])
def test_cancelling_a_retry_does_not_return_a_machine_that_never_came_back(ready, state):
    node = OneNode()
    node.ask()
    node.signals()
    node.condition("Ready", ready)
    node.fails("RemediationTimeout")

    node.command("retry")
    node.command("cancel")

    assert (node.run and node.run.state, node.node.cordoned) == (state, state is not None)


def test_a_person_who_is_in_more_of_a_hurry_than_the_fault_stays_so():
    node = OneNode()
    node.ask(drain={"timeout": "1m", "on_timeout": "force"})

    node.publish()

    assert (node.run.policy.drain.timeout, node.run.policy.drain.on_timeout) == (60, "force")


@pytest.mark.parametrize(
    ("action", "fails", "state", "ending"),
    [
        ("reboot", True, "failed", " after DrainTimeout; it was parked by ada (RMA 7)"),
        ("cordon", False, "succeeded", "; it was parked by ada (RMA 7)"),
    ],
)
@pytest.mark.parametrize("verb", ["release", "retry"])
def test_the_history_of_a_parked_run_has_what_it_was_and_why_it_was_parked(verb, action, fails, state, ending):
    node = OneNode()
    node.ask(action)
    if fails:
        node.fails()
    node.command("park", reason="RMA 7")

    node.command(verb)

    assert (node.outcome.state, node.outcome.message.endswith(ending)) == (state, True)


@pytest.mark.parametrize(
    ("signalled", "policy", "kept"),
    [
        (False, {"drain": {"timeout": "6h", "on_timeout": "force"}}, "keeps its own drain.timeout; `nodemend extend"),
        (False, {"drain": {"timeout": "5m"}}, None),
        (False, {"drain": {"timeout": "30m"}}, None),
        (True, {"verify": {"stable_for": "1m"}}, "keeps its own verify.stable_for; should it fail"),
    ],
)
def test_a_request_is_told_what_of_its_policy_the_run_did_not_take(signalled, policy, kept):
    node = OneNode()
    node.ask()
    if signalled:
        node.signals()

    request = node.ask(**policy)

    assert (kept or "") in node.run.notes.get(request, "")
    assert (request in node.run.notes) == (kept is not None) == ("PolicyNotApplied" in node.warnings())


def test_an_extended_deadline_outlasts_a_repeated_request_and_reaches_the_platform():
    node = OneNode()
    node.ask()
    deadline = node.run.deadline

    node.command("extend", duration="6h")
    node.ask()
    assert node.run.deadline == node.run.drain_deadline == deadline + 6 * 3600

    node.signals()
    node.command("extend", duration="1d")
    assert json.loads(node.node.annotations["nodemend.io/signal"])["deadline"].startswith("2027-01-05T14:30")
    node.fails()
    assert "`retry` takes `--policy`" in node.command("extend", duration="1h")


@pytest.mark.parametrize("what", ["a reboot", "a fault", "a recovery"])
def test_what_a_fast_clock_dated_does_not_make_fresh_events_stale(what):
    node = OneNode()
    node.now += 600
    node.publish()
    if what == "a reboot":
        node.signals()
        node.reboots()
        node.follows_the_platform()
    elif what == "a recovery":
        node.publish(**HEALTHY)

    node.now -= 600

    assert node.publish(**HEALTHY if what == "a fault" else {}) == ("cleared" if what == "a fault" else "opened")
    assert node.run is None or node.run.deadline <= node.now + 1800
