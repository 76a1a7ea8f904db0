"""Before planned work takes a node out of service: whether any step of its ladder could work."""

from collections.abc import Mapping

from nodemend._decisions.stages import machines
from nodemend._decisions.stages.machines import Problem, Reading
from nodemend._decisions.stages.verdicts import Done, Fail, Wait
from nodemend._records.ladder import LadderStep
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._values.codes import Code

_LONGEST = 300  # seconds; a BMC that is being reset is back by then


def applies(run: Run) -> bool:
    """A faulty node is drained whether or not it can be repaired."""
    if not run.planned or run.deletion or run.cordons_anyway or run.fence:
        return False
    return any(step.reaches_machine for step in run.steps)


def seconds(run: Run) -> float:
    return min(run.step_timeout, _LONGEST)


def candidates(run: Run) -> list[LadderStep]:
    """The steps that could be the first to run."""
    pending = [step for step in run.steps if step.result == "pending"]
    return [step for step in pending if step.method != "terminate" or run.action == "terminate"]


def settles(node: Node, step: LadderStep, reading: Reading) -> bool:
    """Whether the later steps need no look."""
    found = machines.method_for(node, step, reading)
    return not isinstance(found, Problem) or found.kind in ("identity", "setup")


def decide(node: Node, run: Run, seen: Mapping[str, Reading], now: float) -> Done | Wait | Fail:
    """`seen` is by provider."""
    waits, causes = [], []
    for step in candidates(run):
        found = machines.method_for(node, step, seen[step.provider]) if step.reaches_machine else step.method
        if not isinstance(found, Problem):
            return Done(f"{step.title} can work")
        verdict = machines.verdict_on(step, found, now - run.since)
        if isinstance(verdict, Fail):
            return verdict
        if isinstance(verdict, Wait):
            waits.append(verdict)
        causes.append(f"{step.title}: {found.text}")
    if waits:
        return waits[0]
    return Fail(Code.NO_STEP_CAN_WORK, "no step can work", tuple(causes))
