"""Wait until the rebooted node is fit for work."""

from nodemend._decisions.stages import verify as decide
from nodemend._decisions.stages.verdicts import Verdict
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step


@stage
def verify(step: Step) -> Verdict:
    lacking, cache = decide.shortcomings(step.node, step.run, step.patch.faults.values()), step.cache
    cache.healthy_since, cache.ready_transition = decide.streak(step.node, lacking, cache, step.now)
    return decide.decide(step.run, lacking, cache.healthy_since, step.now)
