"""Wait until the rebooted node is fit for work."""

from nodemend._decisions.stages import verify as decide
from nodemend._decisions.stages.verdicts import Verdict
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step


@stage
def verify(step: Step) -> Verdict:
    lacking, memo = decide.shortcomings(step.node, step.run, step.change.faults.values()), step.memo
    memo.healthy_since, memo.ready_transition = decide.streak(step.node, lacking, memo, step.now)
    return decide.decide(step.run, lacking, memo.healthy_since, step.now)
