"""Events about Nodes and pods."""

import hashlib
import socket
from datetime import UTC, datetime

import structlog

from nodemend._kube.api import Api, ApiError, ConflictError
from nodemend._records.explanations import MESSAGE_BYTES
from nodemend._records.memory import Event
from nodemend._records.objects import Object, Pod
from nodemend._text import colon, shorten

log = structlog.get_logger()


def event_name(node: str, event: Event) -> str:
    digest = hashlib.sha256(f"{event.run} {event.reason} {event.cause}".encode()).hexdigest()
    return f"{node[:200].rstrip('.-')}.{digest[:16]}"


def emit(api: Api, node: str, uid: str, event: Event) -> bool:
    """Write the Event and its log line. A failure never stops a run; the result says whether the Event exists."""
    return _write(api, "default", {"kind": "Node", "name": node, "uid": uid}, event)


def emit_on_pod(api: Api, pod: Pod, event: Event) -> bool:
    regarding = {"kind": "Pod", "namespace": pod.metadata.namespace, "name": pod.name, "uid": pod.uid}
    with structlog.contextvars.bound_contextvars(pod=pod.full_name):
        return _write(api, pod.metadata.namespace, regarding, event)


def _write(api: Api, namespace: str, regarding: dict[str, str], event: Event) -> bool:
    body = {
        "metadata": {"name": event_name(regarding["name"], event), "labels": {"nodemend.io/run": event.run}},
        "eventTime": datetime.fromtimestamp(event.at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "note": shorten(colon(event.code, event.message), MESSAGE_BYTES),
        "action": "Remediate",
        "regarding": {"apiVersion": "v1", **regarding},
        "reportingController": "nodemend",
        "reportingInstance": socket.gethostname()[:128],
    }
    try:
        api.write("POST", f"/apis/events.k8s.io/v1/namespaces/{namespace}/events", body, Object)
    except ConflictError:
        return True
    except ApiError as error:
        log.warning(event.message, code=event.code or event.reason, run=event.run, event_not_written=str(error))
        return False
    write = log.warning if event.warning else log.info
    write(event.message, code=event.code or event.reason, run=event.run)
    return True
