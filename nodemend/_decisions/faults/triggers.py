"""Runs that open faults ask for."""

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import requests, transitions
from nodemend._decisions.stages import table
from nodemend._records.fault_keys import digest
from nodemend._records.faults import Fault
from nodemend._records.run import RunRequest, RunSpec
from nodemend._values.actions import UNDER_WAY, strength
from nodemend._values.codes import Code, EventReason
from nodemend._values.durations import format_duration
from nodemend.config.settings import Settings


def trigger(patch: NodePatch, settings: Settings) -> None:
    """Ask for a run for each fault that has not had one, the strongest first."""
    patch.memory.reboots = [at for at in patch.memory.reboots if patch.now - at < settings.repeats.within]
    if patch.node.deleting or (patch.run and patch.run.state in ("failed", "parked")):
        return  # only a person restarts these
    fresh = [fault for fault in patch.faults.values() if not fault.handled and not fault.dismissed]
    for fault in sorted(fresh, key=lambda fault: -strength(fault.action)):
        fault.handled = True
        _ask(patch, fault, settings)


def _ask(patch: NodePatch, fault: Fault, settings: Settings) -> None:
    run, repeats = patch.run, settings.repeats
    verifying = run is not None and run.state == "running" and table.is_after(table.current(run).name, "remediate")
    returned = verifying and fault.since >= int(patch.memory.repaired)  # conditions count in whole seconds
    covered = run is not None and run.state in UNDER_WAY and run.action == "reboot" and not returned
    note = ""
    if fault.action == "reboot" and not covered and len(patch.memory.reboots) >= repeats.limit:
        fault.escalated = repeats.then
        note = f"after {len(patch.memory.reboots)} automatic reboots within {format_duration(repeats.within)}"
    spec = _spec(patch, fault, note, settings)
    if returned or (note and run and run.signal and run.state == "held"):
        assert run is not None
        state = "failed" if returned else requests.final_state(run)
        transitions.replace(patch, spec, state, Code.FAULT_AFTER_REBOOT, f"rebooted, but then came {fault.what}")
    else:
        requests.submit(patch, spec, settings.overrides_of(fault.rule))
    if note:
        text = f"{patch.node.name}: {fault.wants} instead of another reboot, {note}: {fault.what}"
        patch.record_event(EventReason.REPEAT_LIMIT_REACHED, text, warning=True, durable=True)


def _spec(patch: NodePatch, fault: Fault, note: str, settings: Settings) -> RunSpec:
    node, rule = patch.node, settings.rule(fault.rule)
    request = RunRequest(
        id=digest(node.uid, node.version, fault.key),
        action=fault.wants,
        reason=f"{fault.what}, {note}" if note else fault.what,
        by=fault.asker,
        created=patch.now,
    )
    spec = requests.spec_for(node, request, settings.overridden(settings.overrides_of(fault.rule)), settings)
    spec.planned = fault.planned
    if fault.binding:
        spec.demands = {"binding": requests.demand(request)}
    spec.in_window = not (rule and rule.ignore_windows)
    return spec
