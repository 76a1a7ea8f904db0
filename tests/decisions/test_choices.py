"""What a person is offered on a node, and how a run's stages are shown."""

import pytest

from nodemend._decisions.choices import Situation, choices
from nodemend._records.reports import Step
from nodemend._records.status import Status, TimelineItem
from nodemend._values.codes import Code
from nodemend.workers.api.stages import stages_of

REQUESTS = "cordon drain reboot terminate"


def run(action, state, code="", **fields):
    return Status(id="r", node="n", action=action, state=state, code=code, message="", created=0, **fields)


def node(its_run=None, ready="True", exclusion=None, **fields):
    return Situation(its_run, ready, exclusion, **fields)


@pytest.mark.parametrize(
    ("situation", "offered"),
    [
        (node(), REQUESTS),
        (node(ready="False"), REQUESTS),
        (node(ready="Unknown"), f"{REQUESTS} fence fence+off"),
        (node(has_faults=True), f"release! {REQUESTS}"),
        (node(exclusion=Code.IGNORED), "cordon! drain! reboot! terminate!"),
        (node(exclusion=Code.CONTROL_PLANE, ready="Unknown"), ""),
        (node(exclusion=Code.NODE_NOT_FOUND, ready=None), ""),
        (node(exclusion=Code.NODE_NOT_FOUND, ready=None, has_place=True), "release"),
        (node(run("reboot", "queued", Code.BUDGET_FULL)), "cancel park terminate"),
        (node(run("reboot", "queued", Code.BREAKER_OPEN)), "cancel park reboot terminate"),
        (node(run("drain", "running")), "cancel extend reboot terminate"),
        (node(run("terminate", "running")), "cancel extend"),
        (node(run("reboot", "running", Code.POWER_ON_OWED)), "release! terminate"),
        (node(run("cordon", "held")), "release verify park retry drain reboot terminate"),
        (node(run("reboot", "failed", release_needs_force=True)), "retry verify! park release! terminate"),
        (
            node(run("reboot", "parked", release_needs_force=True, has_verify_jobs=True)),
            "verify retry release! terminate",
        ),
        (node(run("terminate", "held"), deleting=True), "release park retry"),
        (node(deleting=True), ""),
        (node(run("drain", "held"), exclusion=Code.NOT_MANAGED), "release verify park retry"),
    ],
)
def test_choices(situation, offered):
    found = [one.action + "!" * one.force + "+off" * one.confirm_off for one in choices(situation)]
    assert found == offered.split()


def through(*stages, code=""):
    return [TimelineItem(0, "running", stage, code, "") for stage in stages]


@pytest.mark.parametrize(
    ("status", "shown"),
    [
        (run("cordon", "held"), ""),
        (run("reboot", "skipped"), ""),
        (run("reboot", "succeeded", timeline=through("drain")), "drain detach_volumes remediate verify restore"),
        (run("reboot", "succeeded", timeline=through("fence", "verify")), "fence remediate verify restore"),
        (run("reboot", "succeeded", timeline=through("verify"), verify_only=True), "verify restore"),
        (
            run("reboot", "running", timeline=through("check", "remediate")),
            "check drain detach_volumes remediate:current",
        ),
        (run("reboot", "cancelled", timeline=through("drain")), "drain:stopped"),
        (run("drain", "failed", timeline=through("drain", "detach_volumes")), "drain detach_volumes:stopped"),
        (run("drain", "parked", timeline=through("detach_volumes", code=Code.DRAINED)), "drain detach_volumes"),
    ],
)
def test_stages(status, shown):
    assert [f"{one.name}:{one.state}".removesuffix(":done") for one in stages_of(status, None)] == shown.split()


def test_each_step_that_was_tried_has_its_tasks():
    results = ("timed_out", "passed_over", "succeeded", "not_reached")
    steps = tuple(Step(provider="bmc", method="restart", timeout=1, result=result) for result in results)

    tasks = {one.name: one.tasks for one in stages_of(run("reboot", "succeeded", steps=steps), None)}

    assert (tasks["drain"], tasks["verify"]) == (["r-drain"], ["r-3-verify"])
    assert tasks["remediate"] == ["r-remediate", "r-3-remediate"]
