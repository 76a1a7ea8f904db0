"""Events about Nodes."""

import hashlib
import socket
from datetime import UTC, datetime

import structlog

from nodemend._decisions.node_patch import NOTE_BYTES
from nodemend._kube.api import Api, ApiError, ConflictError
from nodemend._records.objects import Object
from nodemend._records.run import Notice
from nodemend._text import shorten

log = structlog.get_logger()


def event_name(node: str, notice: Notice) -> str:
    digest = hashlib.sha256(f"{notice.run} {notice.reason} {notice.cause}".encode()).hexdigest()
    return f"{node[:200].rstrip('.-')}.{digest[:16]}"


def emit(api: Api, node: str, uid: str, notice: Notice) -> bool:
    """Write the Event and its log line. A failure never stops a run; the result says whether the Event exists."""
    event = {
        "metadata": {"name": event_name(node, notice), "labels": {"nodemend.io/run": notice.run}},
        "eventTime": datetime.fromtimestamp(notice.at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "type": "Warning" if notice.warning else "Normal",
        "reason": notice.reason,
        "note": shorten(f"{notice.code}: {notice.message}" if notice.code else notice.message, NOTE_BYTES),
        "action": "Remediate",
        "regarding": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid},
        "reportingController": "nodemend",
        "reportingInstance": socket.gethostname()[:128],
    }
    try:
        api.write("POST", "/apis/events.k8s.io/v1/namespaces/default/events", event, Object)
    except ConflictError:
        return True
    except ApiError as error:
        log.warning(notice.message, code=notice.code or notice.reason, run=notice.run, event_not_written=str(error))
        return False
    (log.warning if notice.warning else log.info)(notice.message, code=notice.code or notice.reason, run=notice.run)
    return True
