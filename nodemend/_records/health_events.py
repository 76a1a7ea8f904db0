"""A health event, in NVSentinel's format. Public, and stored in Redis."""

from collections.abc import Sequence
from datetime import datetime
from enum import IntEnum

from msgspec import Struct

ALERTMANAGER = "alertmanager"  # the agent of an alert
ALERT = "alert"  # the type of an alert's first entity, whose value is a digest of its labels


class RecommendedAction(IntEnum):
    NONE = 0
    COMPONENT_RESET = 2
    CONTACT_SUPPORT = 5
    RUN_FIELDDIAG = 6
    RESTART_VM = 15
    RESTART_BM = 24
    REPLACE_VM = 25
    RUN_DCGMEUD = 26
    CUSTOM = 27
    UNKNOWN = 99


class ProcessingStrategy(IntEnum):
    UNSPECIFIED = 0
    EXECUTE_REMEDIATION = 1
    STORE_ONLY = 2
    STORE_AND_ANALYSE = 3


class Entity(Struct, frozen=True, rename="camel"):
    """A part of a node, such as ("PCI", "0000:3b:00")."""

    entity_type: str = ""
    entity_value: str = ""


class HealthEvent(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """A monitor's word on a node, in NVSentinel's format. As a dict or JSON, the names are in camelCase."""

    node_name: str
    agent: str = ""
    component_class: str = ""
    check_name: str = ""
    is_fatal: bool = False
    is_healthy: bool = False
    message: str = ""
    recommended_action: str | int = "NONE"
    custom_recommended_action: str = ""
    error_code: Sequence[str] = ()
    entities_impacted: Sequence[Entity] = ()
    metadata: dict[str, str] = {}
    generated_timestamp: datetime | None = None
    processing_strategy: str | int = "UNSPECIFIED"
    id: str = ""  # the publisher's own; it has no effect
    quarantine_overrides: dict[str, bool] = {}  # {"skip": True}: it starts nothing
    drain_overrides: dict[str, bool] = {}  # {"skip": True}: at most a cordon
