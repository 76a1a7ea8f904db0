"""The Lease by which controllers choose a leader."""

import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from nodemend._decisions.objects import Object
from nodemend._kube.api import Api, ApiError, ConflictError, NotFoundError

_NAME = "nodemend"


class _Lease(Object):
    spec: dict[str, Any] = {}


class Lease:
    """A Lease has lapsed when we have seen it unchanged for its duration, so clocks need not agree."""

    def __init__(self, api: Api, namespace: str, identity: str, seconds: float) -> None:
        self._api, self._identity, self._seconds = api, identity, math.ceil(seconds)
        self._folder = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._seen: _Lease | None = None
        self._seen_at = 0.0

    def hold(self) -> bool:
        """Take or renew the Lease if we may."""
        if self._holder() != self._identity:
            self._see(self._api.find(f"{self._folder}/{_NAME}", _Lease))
            lasts = self._seen.spec.get("leaseDurationSeconds", self._seconds) if self._seen else 0
            if self._holder() not in ("", self._identity) and time.monotonic() - self._seen_at < lasts:
                return False
        try:
            self._write(self._identity)
        except (ConflictError, NotFoundError):
            if self._seen is None:
                raise
            self._see(self._api.find(f"{self._folder}/{_NAME}", _Lease))
        return self._holder() == self._identity

    def hand_over(self) -> None:
        if self._holder() == self._identity:
            with suppress(ApiError):
                self._write("")

    def _holder(self) -> str:
        return str(self._seen.spec.get("holderIdentity") or "") if self._seen else ""

    def _see(self, lease: _Lease | None) -> None:
        if lease != self._seen:
            self._seen, self._seen_at = lease, time.monotonic()

    def _write(self, holder: str) -> None:
        version = self._seen.metadata.resource_version if self._seen else ""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": self._seconds, "renewTime": now}
        body = {"metadata": {"name": _NAME, "resourceVersion": version}, "spec": spec}
        method, path = ("PUT", f"{self._folder}/{_NAME}") if version else ("POST", self._folder)
        self._see(self._api.write(method, path, body, _Lease))
