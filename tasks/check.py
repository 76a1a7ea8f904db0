"""Ask the providers whether a step could work, before planned work cordons its node."""

from nodemend._decisions.stages.check import candidates, settles
from nodemend._decisions.stages.machines import Problem, Reading
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step


@stage
def check(step: Step) -> dict[str, Reading]:
    seen = {}
    for candidate in candidates(step.run):
        if not candidate.reaches_machine:
            break
        seen[candidate.provider] = read_once(step, candidate.provider)
        if settles(step.node, candidate, seen[candidate.provider]):
            break
    return seen


def read_once(step: Step, provider: str) -> Reading:
    """While a stage waits for one provider, it must not try another's wrong password again."""
    if refusal := step.cache.refused_in_check.get(provider):
        return Reading(problem=Problem("login", refusal))
    reading = step.read_machine(provider, for_rivals=True)
    if reading.problem and reading.problem.kind == "login":
        step.cache.refused_in_check[provider] = reading.problem.text
    return reading
