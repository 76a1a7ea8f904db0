"""What a roll's options do to one node's run, as other requests and faults join it."""

import json

import pytest
from pydantic import ValidationError

from nodemend import InvalidInputError
from nodemend import _arguments as arguments
from nodemend._decisions import uninstall
from nodemend._decisions.rolls import requeueing, taints
from nodemend._decisions.rolls.membership import RULES, less_is_asked_too, options_of, roll_of
from nodemend._decisions.runs import progress, transitions
from nodemend._decisions.stages import verify
from nodemend._records.intake import Request
from nodemend._records.rolls import Vacated
from nodemend.config.settings import Settings
from tests.decisions.one_node import DAY, HEALTHY, OneNode

PLANNED = {"name": "kernel", "condition": {"type": "RebootRequired"}, "action": "reboot", "planned": True}
THEIRS = {"key": "example.com/theirs", "effect": "NoSchedule"}


class Queued(OneNode):
    """Its runs stay queued until `starts`."""

    def reconcile(self, *inputs):
        with pytest.MonkeyPatch.context() as patched:
            patched.setattr(transitions, "give_place", lambda _: None)
            return super().reconcile(*inputs)

    def roll(self, batch="b", action="reboot", **fields):
        request = Request(action=action, batch=batch, **fields, **self.stamp())
        return self.reconcile(request).skips.get(request.id)

    def starts(self):
        self.worker(transitions.give_place)

    def taint(self, effect=taints.BAR):
        self.worker(lambda patch: taints.apply(patch, effect, Vacated(gang="x", at=self.now)))

    @property
    def standing(self):
        return roll_of(self.run), options_of(self.run).canary if self.run else 0


@pytest.mark.parametrize(
    ("joins", "expected"),
    [
        (lambda node: None, ("b", 2)),
        (lambda node: node.publish(), (None, 0)),
        (lambda node: (node.publish(), node.publish(**HEALTHY)), ("b", 2)),
        (lambda node: node.publish(recommendedAction="NONE", drainOverrides={"skip": True}), ("b", 2)),
        (lambda node: node.ask("reboot"), (None, 0)),
        (lambda node: node.ask("terminate"), (None, 0)),
        (lambda node: node.ask("cordon"), ("b", 2)),
        (lambda node: node.roll("c", canary=1), ("c", 1)),
        (lambda node: node.roll("c"), ("c", 0)),
        (lambda node: node.roll("c", "drain"), ("b", 2)),
        (lambda node: (node.roll("c", "terminate"), node.command("cancel", batch="c")), ("b", 2)),
        (lambda node: (node.roll("c", canary=1), node.command("cancel", batch="c")), (None, 0)),
        (lambda node: (node.roll("c", canary=1), node.command("cancel", batch="b")), ("c", 1)),
        (lambda node: (node.starts(), node.roll("c", canary=1)), ("b", 2)),
        (lambda node: (node.condition("RebootRequired", "True"), node.reconcile()), ("b", 2)),
    ],
)
def test_whose_options_a_batchs_run_follows_once_something_has_joined_it(joins, expected):
    node = Queued(rules=[PLANNED])
    node.roll(canary=2)

    joins(node)

    assert node.standing == expected


@pytest.mark.parametrize(("first", "expected"), [("reboot", None), ("terminate", None), ("drain", "b")])
def test_a_batch_does_not_hold_back_what_a_person_had_asked_for_before_it(first, expected):
    node = Queued()
    node.ask(first)

    node.roll(canary=1)

    assert roll_of(node.run) == expected


def test_a_planned_rules_limit_counts_from_its_fault_and_a_retry_waits_for_nothing():
    node = Queued(rules=[PLANNED | {"when_idle": "1d"}])
    node.condition("RebootRequired", "True")
    node.reconcile()
    assert (roll_of(node.run), options_of(node.run).idle_until) == (RULES, node.now + DAY)

    node.starts()
    node.fails()
    node.command("retry")

    assert not options_of(node.run).idle_until


def test_only_options_raise_a_runs_version():
    def version(**fields):
        (node := Queued()).roll(**fields)
        node.taint()
        return json.loads(node.node.annotations["nodemend.io/run"])["version"]

    assert [version(), version(canary=1), version(when_idle=1), version(max_concurrent=1)] == [1, 2, 2, 2]


@pytest.mark.parametrize(
    ("vacated", "stopped", "closed", "in_a_batch", "for_a_rule"),
    [
        (False, False, False, taints.PREFER, None),
        (True, False, False, taints.BAR, taints.BAR),
        (True, False, True, taints.PREFER, None),
        (True, True, False, None, None),
    ],
)
def test_the_pending_taints_effect(vacated, stopped, closed, in_a_batch, for_a_rule):
    batch, rule, cordon, single = (Queued(rules=[PLANNED]) for _ in range(4))
    batch.roll()
    rule.condition("RebootRequired", "True")
    rule.reconcile()
    cordon.roll(action="cordon")
    single.ask()

    effects = [
        taints.wanted(n.run, vacated=vacated, stopped=stopped, closed=closed) for n in (batch, rule, cordon, single)
    ]

    assert effects == [in_a_batch, for_a_rule, None, None]


@pytest.mark.parametrize(
    "ending",
    [
        Queued.starts,
        lambda node: node.command("cancel"),
        lambda node: node.command("cancel", batch="b"),
        lambda node: node.command("park"),
        lambda node: node.worker(transitions.quarantine),
        lambda node: (node.patch(metadata={"annotations": {"nodemend.io/run": None}}), node.reconcile()),
        lambda node: (node.patch(metadata={"labels": {"maintenance": "yes"}}), node.command("cancel")),
        lambda node: (
            node.patch(metadata={"annotations": {"nodemend.io/run": "{"}}),
            node.command("release", force=True),
        ),
        lambda node: node.patch(**uninstall.cleanup(node.node, node.settings).patch),
    ],
)
def test_whatever_takes_the_node_or_ends_its_run_lifts_the_pending_taint_and_no_other(ending):
    node = Queued()
    node.patch(spec={"taints": [THEIRS]})
    node.roll()
    node.taint()
    assert taints.effect_on(node.node) == taints.BAR

    ending(node)

    assert [taint.key for taint in node.node.spec.taints] == [THEIRS["key"]]


@pytest.mark.parametrize("cordoned_before", [False, True])
def test_a_run_that_is_undone_is_as_it_was_in_the_queue(cordoned_before):
    node = Queued()
    node.patch(spec={"unschedulable": cordoned_before})
    node.roll(canary=1)
    queued = node.run
    node.starts()
    assert requeueing.possible(node.run, node.faults)

    node.worker(lambda patch: requeueing.requeue(patch, "a fault needs its place"))

    same = ("id", "state", "created", "roll", "batched", "has_place", "cordon", "drain_deadline")
    assert node.run.model_dump(include=same) == queued.model_dump(include=same)
    assert (node.node.cordoned, node.node.metadata.finalizers) == (cordoned_before, ())
    assert "karpenter.sh/do-not-disrupt" not in node.node.annotations
    assert (node.command("cancel", batch="b"), node.run) == ("", None)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda node: (node.ask("cordon"), node.starts()), None),
        (None, lambda node: node.ask("cordon")),
        (None, lambda node: node.ask("reboot")),
        (None, lambda node: node.publish()),
        (None, lambda node: node.publish(drainOverrides={"skip": True})),
        (lambda node: node.ask("drain"), None),
        (lambda node: (node.ask("drain"), node.starts()), None),
        (None, lambda node: node.signals()),
    ],
)
def test_no_run_is_undone_whose_node_someone_wants_out_of_service(before, after):
    node = Queued()
    for act in filter(None, (before, Queued.roll, Queued.starts, after)):
        act(node)

    assert not requeueing.possible(node.run, node.faults)


@pytest.mark.parametrize("other", ["drain", "reboot"])
@pytest.mark.parametrize("joins_before_the_start", [True, False])
def test_a_run_that_is_undone_still_knows_each_batch_that_asked_for_it(other, joins_before_the_start):
    node, acts = Queued(), [lambda: node.roll("c", other), lambda: node.starts()]
    node.roll()
    for act in acts if joins_before_the_start else reversed(acts):
        act()
    assert requeueing.possible(node.run, node.faults)
    node.worker(lambda patch: requeueing.requeue(patch, "a fault needs its place"))

    assert (node.command("cancel", batch="b"), node.run.action, node.run.batch) == ("", other, "c")
    assert (node.command("cancel", batch="c"), node.run) == ("", None)


@pytest.mark.parametrize("action", ["drain", "reboot", "terminate"])
def test_a_weaker_request_wants_a_waiting_node_cordoned_until_it_is_taken_back(action):
    alone, batch = Queued(), Queued()
    for node in alone, batch:
        node.roll(action=action, when_idle=DAY)
        assert not less_is_asked_too(node.run)
    alone.ask("cordon")
    batch.roll("c", "cordon")
    assert less_is_asked_too(alone.run)
    assert less_is_asked_too(batch.run)

    batch.command("cancel", batch="c")

    assert not less_is_asked_too(batch.run)


@pytest.mark.parametrize("state", ["running", "held for a fault"])
def test_a_node_that_is_out_already_does_not_pass_the_options_of_a_stronger_batch(state):
    node = Queued(rules=[{"name": "xid", "event": {"errorCode": "79"}, "action": "drain"}])
    node.roll("a", "drain") if state == "running" else node.publish()
    node.starts()
    if state != "running":
        node.worker(lambda patch: transitions.hold(patch, "Drained", "drained"))

    node.roll(canary=1)

    assert (node.run.state, node.standing, node.run.has_place, node.node.cordoned) == ("queued", ("b", 1), True, True)


@pytest.mark.parametrize("batch", ["", "b"])
def test_a_rules_idle_wait_holds_on_a_node_that_was_cordoned_to_let_its_jobs_end(batch):
    node = Queued(rules=[PLANNED | {"when_idle": "1d"}])
    node.roll(batch, "cordon")
    node.starts()

    node.condition("RebootRequired", "True")
    node.reconcile()

    assert (node.run.action, options_of(node.run).idle_until) == ("reboot", node.now + DAY)


def with_kernel(version, **settings):
    node = Queued(**settings)
    node.patch(status={"nodeInfo": {"kernelVersion": version}})
    return node


KERNEL = {"verify": {"kernel": "6.8.*"}}


@pytest.mark.parametrize(
    ("first", "again", "state"),
    [
        (Queued.roll, {"canary": 1}, "queued"),
        (Queued.roll, {"policy": KERNEL}, "queued"),
        (Queued.roll, {"max_concurrent": 1}, "failed"),
        (Queued.roll, {"policy": KERNEL, "batch": ""}, "failed"),
        (Queued.ask, {"canary": 1}, "failed"),
        (lambda node: (node.roll(), node.publish()), {"canary": 1}, "failed"),
    ],
)
def test_only_a_roll_that_is_submitted_again_restarts_what_failed_in_the_last_and_a_cancel_undoes_that(
    first, again, state
):
    node = with_kernel("6.5.0")
    first(node)
    node.starts()
    node.signals()
    node.fails("KernelMismatch")

    node.roll(**{"batch": "c"} | again)

    assert (node.run.state, node.run.has_place, node.node.cordoned) == (state, True, True)
    node.command("cancel", batch="c")
    assert (node.run.state, node.run.code, node.node.cordoned) == ("failed", "KernelMismatch", True)


@pytest.mark.parametrize(
    ("version", "settings", "fields", "skipped"),
    [
        ("6.8.0-45-generic", {}, {"policy": KERNEL}, True),
        ("6.80.1", {}, {"policy": KERNEL}, False),
        ("", {}, {"policy": {"verify": {"kernel": "*"}}}, False),
        ("6.8.0", {}, {"policy": KERNEL, "batch": ""}, False),
        ("6.8.0", KERNEL, {}, False),
        ("6.8.0", KERNEL, {"policy": {"verify": {"kernel": ""}}}, False),
    ],
)
def test_only_a_batch_whose_own_request_names_the_kernel_skips_a_node_that_has_it(version, settings, fields, skipped):
    skip = with_kernel(version, **settings).roll(**fields)

    assert (skip and skip.outcome.code) == ("HasKernel" if skipped else None)


@pytest.mark.parametrize(
    ("booted", "expected"), [("6.8.1", "Restoring"), ("6.5.0", "KernelMismatch"), ("", "KernelMismatch")]
)
def test_the_wrong_kernel_fails_the_run_at_once_and_climbs_no_ladder(booted, expected):
    node = with_kernel("6.5.0", remediate={"steps": [{"provider": "label"}] * 2})
    node.roll(policy=KERNEL)
    node.starts()
    node.signals()
    node.reboots()
    node.patch(status={"nodeInfo": {"kernelVersion": booted}})
    node.follows_the_platform()

    node.worker(lambda p: progress.apply(p, verify.decide(p.node, p.run, verify.Health([], p.now), p.now)))

    assert (node.run.code, node.run.signal.step) == (expected, 0)
    assert bool(node.lacking()) == (expected == "KernelMismatch")


@pytest.mark.parametrize(
    "pattern", ["6.8.*", " 6.8.0-45-generic ", "6.[89].*", "6.1[0-2].?-*", "5.14.0-427.el9_4.x86_64+rt"]
)
def test_kernel_patterns(pattern):
    assert arguments.policy({"verify": {"kernel": pattern}}, None) == {"verify": {"kernel": pattern.strip()}}


@pytest.mark.parametrize(
    "pattern", ["6.[8", "6.8]", "6.[]", "[9-0]", r"^6\.8.*$", "6.8|6.9", ">=6.8", "6.8 *", "*" * 200, 6.10, ["6"]]
)
def test_a_malformed_kernel_pattern_is_refused(pattern):
    with pytest.raises(InvalidInputError, match=r"verify\.kernel"):
        arguments.policy({"verify": {"kernel": pattern}}, None)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((None, None, None), {}),
        ((4, "1", "3d"), {"max_concurrent": 4, "canary": 1, "when_idle": 3 * DAY}),
        (("25%", " 1% ", 90), {"max_concurrent": 3, "canary": 1, "when_idle": 90}),
        ((99, 10, None), {"max_concurrent": 99, "canary": 10}),
    ],
)
def test_the_options_of_a_batch_of_ten(given, expected):
    assert arguments.roll(10, *given) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, bad) for name in ("max_concurrent", "canary") for bad in (0, "0%", -1, True, 1.5, "", "two", "101%")),
        ("canary", 11),
        *(("when_idle", bad) for bad in (0, "0s", "3", -5, "soon", "999d", True, float("nan"))),
    ],
)
def test_an_option_that_cannot_be_meant_is_refused_by_name(name, value):
    with pytest.raises(InvalidInputError, match=f"^{name}: "):
        arguments.roll(10, **dict.fromkeys(("max_concurrent", "canary", "when_idle")) | {name: value})


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"gang_keys": ["job=train"]}, "gang_keys"),
        ({"gang_keys": ["a/b/c"]}, "gang_keys"),
        ({"gang_keys": [""]}, "gang_keys"),
        ({"rules": [PLANNED | {"when_idle": "0s"}]}, "when_idle"),
        ({"rules": [PLANNED | {"when_idle": "1d", "planned": False}]}, "planned: true"),
    ],
)
def test_settings_of_rolls_that_cannot_be_meant_are_refused(settings, named):
    with pytest.raises(ValidationError, match=named):
        Settings(**settings)
