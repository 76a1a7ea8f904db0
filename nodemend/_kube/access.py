"""The way to the API server, with credentials that outlast their first token or certificate."""

import threading
import time

import structlog

from nodemend._errors import InvalidInputError
from nodemend._kube.kubeconfig import Found
from nodemend._kube.transport import Transport

log = structlog.get_logger()

_TOKEN_SECONDS = 1
_RELOAD_SECONDS = 5  # at most this often, since it can run a plugin


class Access:
    def __init__(self, found: Found) -> None:
        self.transport, self._found = Transport(found.configuration), found
        self._headers: dict[str, str] | None = None
        self._read_at = self._reloaded_at = float("-inf")
        self._lock = threading.Lock()

    def headers(self) -> dict[str, str]:
        """The client renews a token minutes before it expires. While one thread does that, the others use the old."""
        if time.monotonic() - self._read_at > _TOKEN_SECONDS and self._lock.acquire(blocking=self._headers is None):
            try:
                self._read()
            finally:
                self._lock.release()
        return self._headers or {}

    def refused(self) -> None:
        """After a 401. The client itself renews no certificate, no token file, and no token without an expiry."""
        with self._lock:
            if time.monotonic() - self._reloaded_at < _RELOAD_SECONDS:
                return
            try:
                self._reload()
            except InvalidInputError as error:
                log.warning("cannot renew the credentials", error=str(error))
            self._reloaded_at = time.monotonic()

    def _reload(self) -> None:
        found = self._found.again()
        if found.configuration.host != self._found.configuration.host:
            raise InvalidInputError("the context now names another server; restart nodemend if that is meant")
        self.transport, self._found = Transport(found.configuration), found
        self._read()

    def _read(self) -> None:
        try:
            settings = self._found.configuration.auth_settings().values()
            self._headers = {one["key"]: one["value"].strip() for one in settings if one["value"]}
        except Exception as error:  # from a file, a plugin or an identity provider; its text may quote a token
            log.warning("cannot renew the token; going on with the old one", error=type(error).__name__)
        self._read_at = time.monotonic()
