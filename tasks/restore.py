"""Undo the run's changes. There is nothing to wait for: the write that ends the stage ends the run."""

from nodemend._decisions.verdicts import Done, Verdict
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step


@stage
def restore(step: Step) -> Verdict:
    return Done("restored")
