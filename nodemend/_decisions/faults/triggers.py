"""Runs that open faults ask for."""

from nodemend._decisions.node_patch import Change
from nodemend._decisions.runs import requests, transitions
from nodemend._records.fault_keys import digest
from nodemend._records.intake import UNDER_WAY
from nodemend._records.run import Ask, Fault, Plan, strength
from nodemend._values.durations import format_duration
from nodemend.config.settings import Settings


def trigger(change: Change, settings: Settings) -> None:
    """Ask for a run for each fault that has not had one, the strongest first."""
    change.memory.reboots = [at for at in change.memory.reboots if change.now - at < settings.repeats.within]
    if change.node.deleting or (change.run and change.run.state in ("failed", "parked")):
        return  # only a person restarts these
    fresh = [fault for fault in change.faults.values() if not fault.handled and not fault.dismissed]
    for fault in sorted(fresh, key=lambda fault: -strength(fault.action)):
        fault.handled = True
        _ask(change, fault, settings)


def _ask(change: Change, fault: Fault, settings: Settings) -> None:
    run, repeats, rule = change.run, settings.repeats, settings.rule(fault.rule)
    verifying = run is not None and run.state == "running" and run.stage in ("verify", "restore")
    returned = verifying and fault.since >= int(change.memory.repaired)  # conditions count in whole seconds
    covered = run is not None and run.state in UNDER_WAY and run.action == "reboot" and not returned
    note = ""
    if fault.action == "reboot" and not covered and len(change.memory.reboots) >= repeats.limit:
        fault.escalated = repeats.then
        note = f"after {len(change.memory.reboots)} automatic reboots within {format_duration(repeats.within)}"
    overrides = rule.overrides if rule else {}
    plan = _plan(change, fault, note, settings)
    if returned or (note and run and run.signal and run.state == "held"):
        assert run is not None
        state = "failed" if returned else requests.final_state(run)
        transitions.replace(change, plan, state, "FaultAfterReboot", f"rebooted, but then came {fault.what}")
    else:
        requests.submit(change, plan, overrides)
    if note:
        text = f"{change.node.name}: {fault.wants} instead of another reboot, {note}: {fault.what}"
        change.notify("RepeatLimitReached", text, warning=True, durable=True)


def _plan(change: Change, fault: Fault, note: str, settings: Settings) -> Plan:
    node, rule = change.node, settings.rule(fault.rule)
    ask = Ask(
        id=digest(node.uid, node.version, fault.key),
        action=fault.wants,
        reason=f"{fault.what}, {note}" if note else fault.what,
        by=fault.asker,
        created=change.now,
    )
    plan = requests.plan_for(node, ask, rule.overrides if rule else {}, settings)
    plan.planned, plan.demands = fault.planned, {"binding": requests.demand(ask)} if fault.binding else {}
    plan.in_window = not (rule and rule.ignore_windows)
    return plan
