"""The Lease by which controllers choose a leader."""

import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from nodemend._kube.api import Api, ApiError, ConflictError, NotFoundError
from nodemend._records.objects import Object

NAME = "nodemend"


class _Lease(Object):
    spec: dict[str, Any] = {}


def path(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{NAME}"


class Lease:
    """A Lease has lapsed when we have seen it unchanged for its duration, so clocks need not agree."""

    def __init__(self, api: Api, namespace: str, identity: str, seconds: float) -> None:
        self._api, self._identity, self._seconds = api, identity, math.ceil(seconds)
        self._path = path(namespace)
        self._seen: _Lease | None = None
        self._seen_at = 0.0

    def hold(self) -> bool:
        """Take or renew the Lease if we may."""
        if self._holder() != self._identity and self._taken():
            return False
        try:
            self._write(self._identity)
        except (ConflictError, NotFoundError):
            if self._seen is None:
                raise
            self._see(self._api.find(self._path, _Lease))
        return self._holder() == self._identity

    def hand_over(self) -> None:
        if self._holder() == self._identity:
            with suppress(ApiError):
                self._write("")

    def live_holder(self, patience: float) -> str | None:
        """The holder, if it goes on renewing for `patience` seconds. One that is shutting down gets that long."""
        give_up = time.monotonic() + patience
        while self._taken():
            if self._seen_at > give_up:
                return self._holder()
            time.sleep(0.2)
        return None

    def _taken(self) -> bool:
        self._see(self._api.find(self._path, _Lease))
        lasts = self._seen.spec.get("leaseDurationSeconds", self._seconds) if self._seen else 0
        return self._holder() not in ("", self._identity) and time.monotonic() - self._seen_at < lasts

    def _holder(self) -> str:
        return str(self._seen.spec.get("holderIdentity") or "") if self._seen else ""

    def _see(self, lease: _Lease | None) -> None:
        if lease != self._seen:
            self._seen, self._seen_at = lease, time.monotonic()

    def _write(self, holder: str) -> None:
        version = self._seen.metadata.resource_version if self._seen else ""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": self._seconds, "renewTime": now}
        body = {"metadata": {"name": NAME, "resourceVersion": version}, "spec": spec}
        method, path = ("PUT", self._path) if version else ("POST", self._path.rpartition("/")[0])
        self._see(self._api.write(method, path, body, _Lease))
