"""Which faults a health event is about. Intake and the controller must agree on this, and keys are stored."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from nodemend._records.health_events import ALERT, ALERTMANAGER, HealthEvent
from nodemend._text import colon, shorten
from nodemend._values.digests import digest

Identity = tuple[str, str, str, str, str]  # agent, component class, check, entity, error code
Component = tuple[str, ...]  # entities of different types that name one thing, such as "NIC mlx5_0" and "NICPort 1"

_PART_BYTES = 80
_SUMMARY_BYTES = 200
_TYPES_KEPT = 6


class Subject(NamedTuple):
    """What one fault is about."""

    check: tuple[str, str, str]  # with its agent and component class
    component: Component
    code: str

    @property
    def key(self) -> str:
        return _key_of(self)

    @property
    def identity(self) -> Identity:
        return (*self.check, self.component[0] if self.component else "", self.code)


def part(text: str) -> str:
    """Bounded, so that a node's faults fit into an annotation, and still distinct."""
    return text if len(text.encode()) <= _PART_BYTES else shorten(text, _PART_BYTES - 12) + digest(text)


def type_of(entity: str) -> str:
    return entity.partition(" ")[0]


def components(entities: Iterable[str]) -> list[Component]:
    """The things that these entities name. A type that is given once belongs to each of them.

    Types that are given equally often pair up in order. If the numbers differ, nothing says which belong together.
    """
    by_type: dict[str, list[str]] = defaultdict(list)
    for entity in entities:
        by_type[type_of(entity)].append(entity)
    shared = [found[0] for found in by_type.values() if len(set(found)) == 1]
    lists = [found for found in by_type.values() if len(set(found)) > 1]
    rows: Iterable[Component] = [()]
    if len(set(map(len, lists))) == 1:
        rows = zip(*lists, strict=True)
    elif lists:
        rows = [(entity,) for found in lists for entity in found]
    return list(dict.fromkeys((*row, *shared)[:_TYPES_KEPT] for row in rows))


def check_of(event: HealthEvent) -> tuple[str, str, str]:
    return part(event.agent), part(event.component_class), part(event.check_name)


def named_by(event: HealthEvent) -> tuple[list[Component], list[str]]:
    """Its components and error codes. An alert is known by its labels alone, whatever else they say."""
    entities = _entities(event)
    if _is_alert(event):
        return [(entities[0],)], [""]
    return components(entities), [part(code) for code in event.error_code] or [""]


def subjects(event: HealthEvent) -> list[Subject]:
    check, (found, codes) = check_of(event), named_by(event)
    return [Subject(check, component, code) for component in found for code in codes]


def summary(event: HealthEvent, subject: Subject | None = None) -> str:
    """Such as "SysLogsXIDError 79 on PCI 0000:3b:00: GPU has fallen off the bus"."""
    if subject is None:
        found, codes = named_by(event)
        subject = Subject(check_of(event), found[0], codes[0])
    (agent, _, check), component, code = subject
    if _is_alert(event):
        component = tuple(_entities(event)[1:_TYPES_KEPT]) or component
        code = part(", ".join(event.error_code))
    place = f"on {', '.join(component)}" if component else ""
    text = " ".join(filter(None, [check or agent or "health event", code, place]))
    return shorten(colon(text, event.message), _SUMMARY_BYTES)


def _entities(event: HealthEvent) -> list[str]:
    return [part(f"{entity.entity_type} {entity.entity_value}") for entity in event.entities_impacted]


def _is_alert(event: HealthEvent) -> bool:
    return event.agent == ALERTMANAGER and any(first.entity_type == ALERT for first in event.entities_impacted[:1])


@lru_cache(4096)
def _key_of(subject: Subject) -> str:
    first, *others = sorted(subject.component) or [""]
    return digest(*subject.check, first, subject.code, *others)
