"""Wait until the rebooted node is fit for work."""

from nodemend._decisions.stages.verify import Health, shortcomings, streak
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step


@stage
def verify(step: Step) -> Health:
    lacking, cache = shortcomings(step.node, step.run, step.patch.faults.values(), step.now), step.cache
    cache.healthy_since, cache.ready_transition = streak(step.node, lacking, cache, step.now)
    return Health(lacking, cache.healthy_since)
