"""What publishers send, and how."""

from datetime import UTC, datetime

import urllib3

TOKEN = "correct-horse-battery"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
EVENTS, ALERTS = "/v1/health-events", "/v1/alertmanager"


def post(port, path, content, headers=BEARER):
    """A dict or list goes as JSON, anything else as it is."""
    body = {"json" if isinstance(content, dict | list) else "body": content}
    return urllib3.request("POST", f"http://127.0.0.1:{port}{path}", headers=headers, retries=False, timeout=45, **body)


def alert(name, status="firing", summary="", **labels):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")
    return {
        "status": status,
        "labels": {"alertname": name, **labels},
        "annotations": {"summary": summary},
        "startsAt": now,
        "endsAt": now if status == "resolved" else "0001-01-01T00:00:00Z",
        "fingerprint": "c4f1a9e07b3d2865",
    }


def webhook(*alerts):
    return {"version": "4", "receiver": "nodemend", "status": "firing", "truncatedAlerts": 0, "alerts": list(alerts)}


def certificate(sandbox):
    """The `http` settings for a self-signed certificate of 127.0.0.1."""
    return {"tls_cert": str(sandbox.control_plane.certificate), "tls_key": str(sandbox.folder / "tls.key")}
