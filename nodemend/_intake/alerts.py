"""Alertmanager's webhook."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec

from nodemend._errors import InvalidInputError
from nodemend._intake.events import parse_event, require_batch_size
from nodemend._records.fault_keys import digest
from nodemend._records.health_events import ALERTMANAGER, HealthEvent
from nodemend._values.names import node_name


class _Alert(msgspec.Struct, rename="camel"):
    status: Literal["firing", "resolved"]
    labels: dict[str, str]
    annotations: dict[str, str] | None = None
    starts_at: str | None = None
    ends_at: str | None = None


class _Webhook(msgspec.Struct):
    alerts: list[_Alert]


def parse_alerts(document: Any, node_labels: Sequence[str]) -> tuple[list[HealthEvent], int]:
    """The events, and how many alerts name no node."""
    try:
        alerts = msgspec.convert(document, _Webhook).alerts
    except (msgspec.ValidationError, UnicodeError) as error:  # JSON can spell half of a surrogate pair
        raise InvalidInputError(f"not an Alertmanager webhook: {error}"[:500]) from None
    require_batch_size(len(alerts))
    placed = ((index, alert, _node(alert, node_labels)) for index, alert in enumerate(alerts))
    events = [parse_event(_fields(alert, node), f"alert {index}") for index, alert, node in placed if node]
    return events, len(alerts) - len(events)


def _node(alert: _Alert, node_labels: Sequence[str]) -> str | None:
    """One alert that names no node must not cost the others in its group."""
    with suppress(ValueError):
        return node_name(next((alert.labels[key] for key in node_labels if alert.labels.get(key)), ""))
    return None


def _fields(alert: _Alert, node: str) -> dict[str, Any]:
    """An alert is dated by its start, so that Alertmanager's repeats of it do not look new after a reboot."""
    resolved, notes = alert.status == "resolved", alert.annotations or {}
    return {
        "nodeName": node,
        "agent": ALERTMANAGER,
        "checkName": alert.labels.get("alertname"),
        "isHealthy": resolved,
        "message": (notes.get("summary") or notes.get("description") or "")[:1024],
        "metadata": alert.labels,
        # Two GPUs of one node raise two alerts of one name, and each is resolved by itself.
        "entitiesImpacted": [{"entityType": "alert", "entityValue": digest(*sorted(alert.labels.items()))}],
        "generatedTimestamp": alert.ends_at if resolved else alert.starts_at,
    }
