"""Runs that open faults ask for."""

from nodemend._decisions import resources
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.result import Context
from nodemend._decisions.runs import ladder, policies, requests, transitions, verification
from nodemend._decisions.runs.endings import final_state, follows_its_faults
from nodemend._decisions.stages import table
from nodemend._records.faults import Fault
from nodemend._records.rolls import RollOptions
from nodemend._records.run import Run, RunRequest, RunSpec
from nodemend._records.times import past
from nodemend._values.actions import UNDER_WAY, strength
from nodemend._values.codes import Code, EventReason
from nodemend._values.digests import digest
from nodemend._values.durations import format_duration


def trigger(patch: NodePatch, context: Context) -> None:
    """Ask for a run for each fault that has not had one, the strongest first."""
    if patch.run and patch.run.verification:
        if not (fault_since := verification.fresh_fault(patch)):
            return
        verification.reported(patch, fault_since.what)
    run, within = patch.run, context.settings.repeats.within
    patch.memory.reboots = [at for at in patch.memory.reboots if patch.now - at < within]
    if patch.node.deleting or (
        run and run.cordon and run.state in ("failed", "parked") and not follows_its_faults(run)
    ):
        return  # only a person restarts these
    if run and run.state == "running" and run.stage == "remediate" and run.signal and run.signal.boot:
        return  # a fault from after the boot is not served by this reboot, whose platform is still at work
    for fault in patch.faults.values():
        if fault.lapsed and run and run.state in UNDER_WAY and strength(fault.wants) <= strength(run.action):
            fault.handled = fault.lapsed = False  # the node has been taken again, and is as faulty as it was
    fresh = [fault for fault in patch.faults.values() if not fault.handled and not fault.dismissed]
    for fault in sorted(fresh, key=lambda fault: -strength(fault.action)):
        fault.handled = True
        _ask(patch, fault, context)


def _ask(patch: NodePatch, fault: Fault, context: Context) -> None:
    run, settings, repeats = patch.run, context.settings, context.settings.repeats
    verifying = run is not None and run.state == "running" and table.is_after(table.current(run).name, "remediate")
    returned = verifying and fault.since >= int(past(patch.memory.repaired, patch.now))  # conditions have whole seconds
    if returned and run and _fails_the_step(run, fault):
        ladder.step_failed(patch, "failed_verify", Code.FAULT_AFTER_REBOOT, f"rebooted, but then came {fault.what}")
        returned = False
    covered = run is not None and run.state in UNDER_WAY and run.action == "reboot" and not returned
    note = ""
    if fault.action == "reboot" and not covered and len(patch.memory.reboots) >= repeats.limit:
        fault.escalated = repeats.then
        note = f"after {len(patch.memory.reboots)} automatic reboots within {format_duration(repeats.within)}"
    spec = _spec(patch, fault, note, context)
    if returned or (note and run and run.signal and run.state == "held"):
        assert run is not None
        state = "failed" if returned else final_state(run)
        if returned and run.step:
            run.step.detail, run.step.result = f"rebooted, but then came {fault.what}", "failed_verify"
        transitions.replace(patch, spec, state, Code.FAULT_AFTER_REBOOT, f"rebooted, but then came {fault.what}")
    else:
        requests.submit(patch, spec, settings.overrides_of(fault.rule))
    if note:
        text = f"{patch.node.name}: {fault.wants} instead of another reboot, {note}: {fault.what}"
        patch.record_event(EventReason.REPEAT_LIMIT_REACHED, text, warning=True, durable=True)


def _fails_the_step(run: Run, fault: Fault) -> bool:
    """Otherwise the fault gets a run of its own. So the run must have a step left that it may take."""
    if fault.planned or fault.action == "terminate":
        return False
    return run.can_climb(to_terminate=fault.action == "reboot")


def _spec(patch: NodePatch, fault: Fault, note: str, context: Context) -> RunSpec:
    node, settings = patch.node, context.settings
    rule = settings.rule(fault.rule)
    request = RunRequest(
        id=digest(node.uid, node.version, fault.key),
        action=fault.wants,
        reason=f"{fault.what}, {note}" if note else fault.what,
        by=fault.asker,
        created=patch.now,
    )
    spec = requests.spec_for(node, request, settings.policy_for(settings.pool_for(node.labels), fault.rule), settings)
    spec.planned, spec.urgent = fault.planned, policies.is_urgent(fault)
    if not fault.planned:
        spec.resources = resources.expected(node, context.peak, patch.now)
    if fault.binding:
        spec.demands = {"binding": requests.demand(request).model_copy(update={"rule_digest": fault.rule_digest})}
    spec.in_window = not (rule and rule.ignore_windows)
    if fault.planned and rule and rule.when_idle:
        spec.roll = RollOptions(idle_until=patch.now + rule.when_idle)
    return spec
