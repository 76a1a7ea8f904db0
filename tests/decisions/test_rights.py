"""Which verbs each request and command needs."""

import pytest

from nodemend._arguments import policy
from nodemend._decisions import rights
from nodemend._records.intake import Command, Request
from nodemend._records.run import Run, Verification
from nodemend._values.actions import ACTIONS
from tests.records.test_compatibility import sample

LADDER = {"remediate": {"steps": [{"provider": "bmc"}, {"provider": "bmc", "method": "terminate"}]}}


def given(word, **fields):
    fields = {"id": "1", "node": "gpu-7", "by": "me"} | fields | {"policy": policy(fields.get("policy"), None)}
    return Request(action=word, **fields) if word in ACTIONS else Command(verb=word, **fields)


def run(action, state="queued", asked_by=None, **fields):
    demands = {"person": {"wants": action, "by": asked_by}} if asked_by else {}
    same = {"id": "0", "nodeUid": "uid", "label": sample("run")["label"], "policy": {}, "cordon": "ours"}
    return Run.model_validate(same | {"action": action, "state": state, "demands": demands} | fields)


def verifying(before):
    return before.model_copy(update={"action": "reboot", "verification": Verification(before=before, began=0)})


@pytest.mark.parametrize(
    ("asked", "meets", "verbs"),
    [
        *((given(action), None, action) for action in ACTIONS),
        *((given(verb), run("terminate"), "steer") for verb in ("cancel", "release", "verify")),
        *((given(verb), run("reboot"), "override") for verb in ("park", "extend", "from a later release")),
        (given("fence"), None, "fence"),
        (given("fence", confirm_off=True), None, "fence override"),
        (given("drain", force=True), None, "drain override"),
        (given("release", force=True), None, "steer override"),
        (given("reboot", policy={"verify": {"kernel": "6.8.*"}, "drain": {}}), None, "reboot"),
        (given("reboot", policy={"verify": {"kernel": "6.8.*", "jobs": []}}), None, "reboot override"),
        (given("reboot", policy={"remediate": {"params": {"a": 1}}}), None, "reboot override"),
        (given("reboot", policy={"on_failure": "park"}), None, "reboot override"),
        (given("reboot", policy={"fence": {"enabled": True}}), None, "reboot override fence"),
        (given("cordon", policy=LADDER), None, "cordon override reboot terminate"),
        (given("retry", policy=LADDER), run("reboot", "failed"), "steer override reboot terminate"),
        (given("retry"), run("drain", "failed"), "steer drain"),
        (given("retry"), run("terminate", "failed"), "steer terminate"),
        (given("retry"), run("reboot", "failed", policy=LADDER), "steer reboot"),
        (given("retry"), run("reboot", "failed", policy=LADDER, planned=False), "steer reboot terminate"),
        (given("drain"), run("reboot"), "drain reboot"),
        (given("reboot"), run("reboot", next=run("terminate").model_dump()), "reboot terminate"),
        (given("reboot"), run("reboot", asked_by="someone"), "reboot"),
        (given("reboot"), run("reboot", mayTerminate=True), "reboot terminate"),
        (given("fence"), run("terminate"), "fence terminate"),
        (given("fence"), run("reboot"), "fence"),
        (given("reboot"), run("drain", "held"), "reboot"),
        (given("reboot"), run("drain", "held", asked_by="me"), "reboot"),
        (given("reboot"), run("drain", "held", asked_by="someone"), "reboot steer"),
        (given("reboot"), run("drain", "parked"), "reboot steer"),
        (given("drain"), run("cordon", "parked"), "drain steer"),
        (given("drain"), run("drain", "parked"), "drain"),
        (given("reboot", batch="new"), run("reboot", "failed", batch="old"), "reboot"),
        (given("reboot", batch="new", canary=1), run("reboot", "failed", batch="old"), "reboot steer"),
        (given("reboot", batch="new", canary=1), run("reboot", batch="old"), "reboot"),
        (given("drain"), verifying(run("drain", "held")), "drain steer"),
    ],
)
def test_the_verbs(asked, meets, verbs):
    assert [(need.verb, need.pool) for need in rights.needs(asked, "", meets)] == [
        (one, "default") for one in verbs.split()
    ]


@pytest.mark.parametrize(
    ("grant", "lacks"),
    [
        (None, []),
        ({"*": ["steer"]}, []),
        ({"a": ["steer"], "b": ["steer"]}, []),
        ({"b": ["steer"]}, ["a"]),
        ({"a": ["steer"], "b": ["reboot"]}, ["b"]),
        ({}, ["b", "a"]),
    ],
)
def test_a_run_that_began_in_another_pool_needs_the_verb_on_both(grant, lacks):
    needed = rights.needs(given("release"), "b", run("drain", "held", pool="a"))

    assert [need.pool for need in rights.missing(grant, needed)] == lacks
