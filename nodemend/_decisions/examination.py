"""What `doctor` makes of a provider's word on one machine. It judges as a run would."""

from collections.abc import Iterator

from nodemend._decisions.runs import ladder_plans
from nodemend._decisions.stages import machines
from nodemend._decisions.stages.machines import Problem, Reading
from nodemend._records.examinations import Examined, Observation
from nodemend._records.ladder import LadderStep
from nodemend._records.objects import Node
from nodemend._records.snapshots import Policy
from nodemend._values.abilities import Catalog
from nodemend._values.actions import METHODS
from nodemend._values.selectors import matches
from nodemend.config.settings import Settings


class Ladders:
    """The steps that the settings can give a node."""

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings, self._catalog = settings, catalog
        self._steps: dict[tuple[str, str], list[LadderStep]] = {}

    def of(self, node: Node, provider: str) -> list[LadderStep]:
        pool = self._settings.pool_for(node.labels)
        rules = [rule.name for rule in self._settings.rules if matches(rule.nodes, node.labels)]
        return [step for rule in ("", *rules) for step in self._layer(pool, rule) if step.provider == provider]

    def _layer(self, pool: str, rule: str) -> list[LadderStep]:
        if (pool, rule) not in self._steps:
            policy = Policy.of(self._settings.policy_for(pool, rule)).remediate
            ladders = (ladder_plans.steps_for(policy, action, self._catalog) for action in ("reboot", "terminate"))
            self._steps[pool, rule] = [step for ladder in ladders for step in ladder]
        return self._steps[pool, rule]


def examine(node: Node, provider: str, reading: Reading, steps: list[LadderStep]) -> Examined:
    """Without `steps`, only a request would use this provider on this node, and it may well have no address there."""
    if problem := machines.problem_with(node, reading):
        if problem.kind == "address" and not steps:
            return Examined(provider, node.name)
        level = "error" if steps or problem.kind == "setup" else "warning"
        return Examined(provider, node.name, observations=(Observation(problem.kind, level, problem.text),))
    methods = tuple(method for method in METHODS if method in reading.methods and method not in reading.lacks)
    observations = tuple(dict.fromkeys(_observations(node, reading, steps)))
    return Examined(provider, node.name, reading.power, methods, observations)


def _observations(node: Node, reading: Reading, steps: list[LadderStep]) -> Iterator[Observation]:
    if why := machines.why_unverified(node, reading):
        yield Observation("unverified", "warning", f"the identity cannot be checked, since {why}")
    elif not (reading.identified or machines.proved_by_uuid(node, reading)):
        yield Observation("unverified", "warning", "the identity is not checked, since verify_identity is off")
    if reading.power in ("off", "gone"):
        if node.ready == "True":
            yield Observation("identity", "error", f"the machine is {reading.power}, yet its Node is Ready")
        else:
            yield Observation("power", "warning", f"the machine is {reading.power}")
        return
    for step in steps:
        if step.result == "pending" and isinstance(found := machines.method_for(node, step, reading), Problem):
            yield Observation("method", "warning", f"{step.method} would be passed over: {found.text}")
