"""Which faults a healthy event clears."""

from collections import defaultdict
from itertools import islice, product

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import boots
from nodemend._records.fault_keys import Component, Subject, check_of, components, named_by, type_of
from nodemend._records.faults import Fault
from nodemend._records.health_events import ALERTMANAGER, HealthEvent
from nodemend._records.intake import OPEN_FAULTS
from nodemend._records.times import past

_HEALTHY, _ANY = "healthy:", "\n"  # no entity or code has a raw newline
_SLOT_TYPES = ("GPU", "PCI")  # a device can get another index or address at a boot


def recover(patch: NodePatch, event: HealthEvent, at: float, last_seen: dict[str, float]) -> str:
    """Returns what became of the event. `last_seen` is brought up to date."""
    check, (healthy, codes) = check_of(event), named_by(event)
    for component, code in islice(product(healthy, codes), OPEN_FAULTS):
        for name in {component, _slot(component) or component}:
            key = _HEALTHY + Subject(check, name or (_ANY,), code or _ANY).key
            last_seen[key] = max(at, past(last_seen.get(key, 0), patch.now))
    effect, memory, named = "healthy", patch.memory, {entity for component in healthy for entity in component}
    for fault in list(patch.faults.values()):
        if not fault.identity or fault.identity[:3] != check or (any(codes) and fault.identity[4] not in codes):
            continue
        if named and not (_may_be_among(fault.entities, named) and any(covers(one, fault.entities) for one in healthy)):
            continue
        last_reported = max(past(fault.since, patch.now), past(last_seen.get(fault.key, 0), patch.now))
        if at < last_reported or _predates_the_boot(patch, fault, at):
            if effect == "healthy":
                effect = "stale"
            continue
        del patch.faults[fault.key]
        memory.recovered = dict([*memory.recovered.items(), (fault.key, at)][-OPEN_FAULTS:])
        effect = "cleared"
    return effect


def _may_be_among(faulty: Component, named: set[str]) -> bool:
    """For an event whose entities do not say which belong together: it must at least name each of the fault's."""
    if named.isdisjoint(faulty):
        return False
    types = set(map(type_of, named))
    unnamed = [entity for entity in _slot(faulty) if entity not in named and type_of(entity) in types]
    return not unnamed or any(entity in named and _is_serial(type_of(entity)) for entity in faulty)


def covers(healthy: Component, faulty: Component) -> bool:
    """Whether a recovery is about the faulty thing: the types that both name agree.

    A serial number may differ if the rest agrees, since the part was replaced. If it agrees, the part may have moved.
    """
    if not healthy:
        return True
    theirs = {type_of(entity): entity for entity in healthy}
    agrees = {type_of(entity): theirs[type_of(entity)] == entity for entity in faulty if type_of(entity) in theirs}
    places = {kind: same for kind, same in agrees.items() if not _is_serial(kind)}
    if any(agrees[kind] for kind in agrees.keys() - places.keys()):
        return all(same for kind, same in places.items() if kind.upper() not in _SLOT_TYPES)
    ours, others = (set(map(type_of, _slot(one))) for one in (faulty, healthy))
    apart = bool(ours - others and others - ours)  # link 3 of a switch is not link 3 of a GPU
    return bool(places) and all(places.values()) and not apart


def last_healthy(subject: Subject, last_seen: dict[str, float], now: float) -> float:
    """The time of the latest recovery that would have cleared this fault, had it come second."""
    whole = subject.component
    names = {whole, _slot(whole), (_ANY,), *((entity,) for entity in whole)}
    keys = (_HEALTHY + Subject(subject.check, name, code).key for name in names for code in (subject.code, _ANY))
    return max(past(last_seen.get(key, 0), now) for key in keys)


def worth_keeping(patch: NodePatch, last_seen: dict[str, float]) -> dict[str, float]:
    """The times of open faults, and of the latest recoveries: one can overtake the fault that it follows."""
    recoveries = sorted((key for key in last_seen if key.startswith(_HEALTHY)), key=last_seen.__getitem__)
    return {key: last_seen[key] for key in (*recoveries[-OPEN_FAULTS:], *(patch.faults.keys() & last_seen.keys()))}


def regroup(patch: NodePatch) -> None:
    """The migration for faults that a release opened for each entity of an event by itself."""
    of_one_event = defaultdict(list)
    for fault in patch.faults.values():
        if fault.identity and fault.entities and fault.judged_by is None:
            check, code = fault.identity[:3], fault.identity[4]
            if fault.key == Subject(check, fault.entities, code).key:
                of_one_event[check, code, fault.since].append(fault)
    for (check, code, _), faults in of_one_event.items():
        by_entity = {fault.entities[0]: patch.faults.pop(fault.key) for fault in faults}
        for component in components(by_entity):
            key = Subject(check, component, code).key
            patch.faults[key] = by_entity[component[0]].model_copy(update={"key": key, "also": component[1:] or None})


def _predates_the_boot(patch: NodePatch, fault: Fault, at: float) -> bool:
    """A monitor's word on the machine as it was before its reboot is not the proof that `wait_for_recovery` asks for.

    An alert is resolved only once, perhaps while the machine is down, and fires anew if the fault is still there.
    """
    assert fault.identity is not None
    if not fault.awaits_recovery or fault.identity[0] == ALERTMANAGER:
        return False
    if boots.awaited(patch) and patch.live.state == "running":
        return at < (boots.down_since(patch) or float("inf"))
    return fault.rebooted and at < past(patch.memory.repaired, patch.now)


def _slot(component: Component) -> Component:
    return tuple(entity for entity in component if not _is_serial(type_of(entity)))


def _is_serial(entity_type: str) -> bool:
    return entity_type.upper().endswith(("UUID", "GUID", "SERIAL"))
