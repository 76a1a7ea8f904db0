"""Which faults a health event is about. Intake and the controller must agree on this, and keys are stored."""

import hashlib
from functools import lru_cache
from itertools import product

from nodemend._records.health_events import HealthEvent
from nodemend._text import colon, shorten

Identity = tuple[str, str, str, str, str]  # agent, component class, check, entity, error code

_PART_BYTES = 80
_SUMMARY_BYTES = 200


def digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:12]


def part(text: str) -> str:
    """Bounded, so that a node's faults fit into an annotation, and still distinct."""
    return text if len(text.encode()) <= _PART_BYTES else shorten(text, _PART_BYTES - 12) + digest(text)


def identities(event: HealthEvent) -> list[Identity]:
    agent, kind, check = part(event.agent), part(event.component_class), part(event.check_name)
    entities = [part(f"{entity.entity_type} {entity.entity_value}") for entity in event.entities_impacted]
    codes = [part(code) for code in event.error_code]
    return [(agent, kind, check, entity, code) for entity, code in product(entities or [""], codes or [""])]


@lru_cache(4096)
def key_of(identity: Identity) -> str:
    return digest(*identity)


def summary(event: HealthEvent, identity: Identity | None = None) -> str:
    """Such as "SysLogsXIDError 79 on PCI 0000:3b:00: GPU has fallen off the bus"."""
    agent, _, check, entity, code = identity or identities(event)[0]
    text = " ".join(filter(None, [check or agent or "health event", code, entity and f"on {entity}"]))
    return shorten(colon(text, event.message), _SUMMARY_BYTES)
