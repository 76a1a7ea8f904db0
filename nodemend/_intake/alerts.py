"""Alertmanager's webhook. It does not retry a 400, so one bad alert must not cost the others in its group."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec

from nodemend._errors import InvalidInputError
from nodemend._intake.events import METADATA_ENTRIES, Skipped, parse_event, require_batch_size
from nodemend._records.health_events import ALERT, ALERTMANAGER, HealthEvent
from nodemend._text import printable
from nodemend._values.digests import digest
from nodemend._values.names import host_name

_GPU_LABELS = {"GPU": ("gpu",), "PCI": ("pci_bus_id",), "GPU_UUID": ("UUID", "uuid")}  # by type of entity
_CODE_LABELS = ("err_code", "xid")


class _Alert(msgspec.Struct, rename="camel"):
    status: Literal["firing", "resolved"]
    labels: Annotated[dict[str, str], msgspec.Meta(max_length=METADATA_ENTRIES)]
    annotations: dict[str, str] | None = None
    starts_at: str | None = None
    ends_at: str | None = None


class _Webhook(msgspec.Struct, rename="camel"):
    alerts: list[Any]
    truncated_alerts: Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)] | None = None


def parse_alerts(document: Any, node_labels: Sequence[str]) -> Iterator[HealthEvent | Skipped]:
    try:
        webhook = msgspec.convert(document, _Webhook)
    except (msgspec.ValidationError, UnicodeError) as error:  # JSON can spell half of a surrogate pair
        raise InvalidInputError(f"not an Alertmanager webhook: {error}"[:500]) from None
    require_batch_size(len(webhook.alerts))
    if webhook.truncated_alerts:
        why = "Alertmanager left them out of a webhook (truncatedAlerts); set max_alerts to 0 on the receiver"
        yield Skipped("truncated", "alerts past max_alerts", why, webhook.truncated_alerts)
    for given in webhook.alerts:
        yield _parse_alert(given, node_labels)


def _parse_alert(given: object, node_labels: Sequence[str]) -> HealthEvent | Skipped:
    try:
        alert = msgspec.convert(given, _Alert)
    except (msgspec.ValidationError, UnicodeError) as error:
        return Skipped("invalid", "an alert", printable(f"it is malformed: {error}"[:500]))
    what = printable(f"alert {alert.labels.get('alertname', 'without a name')[:80]}")
    if not (host := _host(alert.labels, node_labels)):
        return Skipped("no node", what, _why_no_node(alert.labels, node_labels))
    try:
        return parse_event(_fields(alert, host), "it is malformed")
    except InvalidInputError as error:
        return Skipped("invalid", f"{what} for {host}", str(error))


def _host(labels: Mapping[str, str], node_labels: Sequence[str]) -> str | None:
    """The leader matches it to a Node."""
    for key in node_labels:
        with suppress(ValueError):
            return host_name(labels.get(key, ""))
    return None


def _why_no_node(labels: Mapping[str, str], node_labels: Sequence[str]) -> str:
    for key in node_labels:
        if value := labels.get(key):
            return f"its label {key} is {value[:80]!r}, which is not a host's name or address"
    return f"it has none of the labels in alertmanager.node_labels: {', '.join(node_labels)}"


def _fields(alert: _Alert, host: str) -> dict[str, Any]:
    """An alert is dated by its start, so that Alertmanager's repeats of it do not look new after a reboot."""
    resolved, notes = alert.status == "resolved", alert.annotations or {}
    # Two GPUs of one node raise two alerts of one name, and each is resolved by itself. Stored keys rest on the digest.
    entities = {ALERT: digest(*sorted(alert.labels.items())), **_gpu(alert.labels)}
    return {
        "nodeName": host,
        "agent": ALERTMANAGER,
        "checkName": alert.labels.get("alertname"),
        "isHealthy": resolved,
        "message": (notes.get("summary") or notes.get("description") or "")[:1024],
        "metadata": alert.labels,
        "entitiesImpacted": [{"entityType": kind, "entityValue": value} for kind, value in entities.items()],
        "errorCode": _first(alert.labels, _CODE_LABELS) or None,
        "generatedTimestamp": alert.ends_at if resolved else alert.starts_at,
    }


def _gpu(labels: Mapping[str, str]) -> dict[str, str]:
    found = {kind: value for kind, keys in _GPU_LABELS.items() if (value := _first(labels, keys))}
    if "GPU" not in found and not found.get("GPU_UUID", "").startswith("GPU-"):  # disks have UUIDs too
        found.pop("GPU_UUID", None)
    return found


def _first(labels: Mapping[str, str], keys: Sequence[str]) -> str:
    """Cut, so that a label which only adds detail cannot make the alert invalid."""
    return next((labels[key][:128] for key in keys if labels.get(key)), "")
