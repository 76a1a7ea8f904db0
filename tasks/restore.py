"""Look once more. The write that ends the last stage ends the run, and undoes its changes."""

from nodemend._decisions.stages.restore import LastLook
from nodemend._decisions.stages.verify import shortcomings
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step


@stage
def restore(step: Step) -> LastLook:
    lacking = shortcomings(step.node, step.run, step.patch.faults.values(), step.now)
    return LastLook(lacking, step.call_result(), step.cache.untainted[1])
