"""Undo the run's changes. There is nothing to wait for: the write that ends the stage ends the run."""

from nodemend._decisions.stages.verdicts import Done, GoBack, Verdict
from nodemend._decisions.stages.verify import shortcomings
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step


@stage
def restore(step: Step) -> Verdict:
    lacking = shortcomings(step.node, step.run, step.patch.faults.values())
    return GoBack("verify", f"unhealthy again: {lacking[0]}") if lacking else Done("restored")
