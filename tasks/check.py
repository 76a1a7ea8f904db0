"""Ask the providers whether a step could work, before planned work cordons its node."""

from nodemend._decisions.stages.check import candidates, settles
from nodemend._decisions.stages.machines import Reading
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step


@stage
def check(step: Step) -> dict[str, Reading]:
    seen = {}
    for candidate in candidates(step.run):
        if not candidate.reaches_machine:
            break
        seen[candidate.provider] = step.read_machine(candidate.provider, for_rivals=True)
        if settles(step.node, candidate, seen[candidate.provider]):
            break
    return seen
