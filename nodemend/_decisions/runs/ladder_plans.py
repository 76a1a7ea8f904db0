"""Which steps a policy gives an action, and what is wrong with them."""

from collections.abc import Iterator

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import transitions
from nodemend._decisions.stages import table
from nodemend._records.ladder import LadderStep
from nodemend._records.snapshots import Policy, Remediate, Step
from nodemend._text import some, suggestion
from nodemend._values.abilities import Catalog
from nodemend._values.actions import UNDER_WAY, Method, strength
from nodemend.config.sections import unless_bad
from nodemend.config.settings import Settings, place_of


def plan(patch: NodePatch, catalog: Catalog) -> None:
    """Until its first signal, a run's action and policy can change, and its ladder follows them."""
    run = patch.run
    if run is None or run.signal or run.verification or run.state not in UNDER_WAY:
        return
    steps = steps_for(run.policy.remediate, run.action, catalog)
    if list(map(_as_written, steps)) != list(map(_as_written, run.steps)):
        run.steps = steps
    run.may_terminate = any(step.method == "terminate" for step in steps) and for_a_fault(patch)
    if run.state == "running" and table.current(run) not in table.of(run):
        transitions.advance(patch)


def steps_for(policy: Remediate, action: str, catalog: Catalog) -> list[LadderStep]:
    """None if one provider that only signals does it all, as in the first version of the record."""
    if not table.signals(action):
        return []
    if not policy.steps and not (policy.provider in catalog and catalog[policy.provider].reaches_machine):
        return []
    steps = []
    for written in _written(policy, action):
        abilities = catalog.get(written.provider)
        step = LadderStep(
            provider=written.provider,
            method=written.method or (abilities.for_reboot if abilities else "restart"),
            timeout=written.timeout or policy.timeout,
            reaches_machine=bool(abilities and abilities.reaches_machine),
            default_method=written.method is None,
        )
        if problem := _lacking(written.provider, written.method, catalog):
            step.result, step.detail = "passed_over", problem
        steps.append(step)
    return steps


def problems(policy: Remediate, action: str, catalog: Catalog) -> Iterator[str]:
    """Each begins with the key that is at fault."""
    if policy.provider not in catalog:
        yield f"remediate.provider: {_lacking(policy.provider, None, catalog)}"
    for index, step in enumerate(policy.steps):
        if problem := _lacking(step.provider, step.method, catalog):
            yield f"remediate.steps[{index}]: {problem}"
    if not table.signals(action):
        return
    first = _written(policy, action)[0]
    if action == "reboot" and first.method == "terminate":
        yield "remediate.steps: none of them reboots; put a restart or a power_cycle first"
    by_provider = first not in policy.steps and first.provider in catalog
    if by_provider and (problem := _lacking(first.provider, first.method, catalog)):
        yield f"remediate.provider: {problem}"


def mistakes(settings: Settings, catalog: Catalog) -> Iterator[str]:
    """Each is named once, at the lowest layer that has it."""
    said: set[tuple[str, str, str]] = set()
    for pool, name in settings.layers():
        with unless_bad():
            rule = settings.rule(name)
            policy = Policy.of(settings.policy_for(pool, name)).remediate
            for problem in problems(policy, rule.action if rule else "", catalog):
                if not {("", "", problem), (pool, "", problem), ("", name, problem)} & said:
                    said.add((pool, name, problem))
                    yield place_of(pool, name) + problem


def unknown(name: str, catalog: Catalog) -> str:
    otherwise = f"expected one of {', '.join(catalog)}, or add it to `providers`, with its `type`"
    return f"no provider is named {name}; {suggestion(name, catalog, otherwise)}"


def _written(policy: Remediate, action: str) -> list[Step]:
    if action == "terminate":
        ending = [step for step in policy.steps if step.method == "terminate"]
        return ending or [Step(provider=policy.provider, method="terminate")]
    return policy.steps or [Step(provider=policy.provider)]


def _lacking(name: str, method: Method | None, catalog: Catalog) -> str | None:
    """No method stands for any way of rebooting."""
    if name not in catalog:
        return unknown(name, catalog)
    has, wanted = catalog[name].methods, method or catalog[name].for_reboot
    if wanted in has:
        return None
    others = [other for other, abilities in catalog.items() if (method or abilities.for_reboot) in abilities.methods]
    fix = f"{some(others, 4)} can" if others else "name one in `providers` that can"
    return f"{name} cannot {method or 'reboot'}, only {some(has)}; {fix}"


def _as_written(step: LadderStep) -> tuple[object, ...]:
    return step.provider, step.method, step.timeout, step.reaches_machine


def for_a_fault(patch: NodePatch) -> bool:
    """A lesser fault that has joined a person's reboot does not make that its own."""
    run = patch.live
    if run.planned or run.action != "reboot":
        return False
    unplanned = (fault for fault in patch.faults.values() if fault.counts)
    if any(strength(fault.wants) >= strength("reboot") for fault in unplanned):
        return True
    return run.urgent and "binding" in run.demands and run.demands["binding"].wants == "reboot"
