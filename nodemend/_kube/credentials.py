"""Keeps the credentials fresh, so that a process outlasts its first token or certificate.

There are two ways to renew them. At most once a second the client is asked for its token, and it fetches a new one if
the old one is about to expire. After a 401 the whole configuration is loaded again, from the same context, and is
taken only if it still names the same server.

Either can run a plugin or call an identity provider, and the request that set it off may be the one that keeps the
Lease. So a renewal runs in a thread of its own, one at a time. That request waits for it briefly, and the others not
at all: they go on with the old credentials, which usually have minutes left.
"""

import threading
import time
from collections.abc import Callable

import structlog

from nodemend._errors import InvalidInputError
from nodemend._kube.client_config import ClientConfig
from nodemend._kube.kubeconfig import KubeconfigError
from nodemend._kube.transport import Transport

log = structlog.get_logger()

_TOKEN_SECONDS = 1
_RELOAD_SECONDS = 5  # at most this often, since it can run a plugin
_PATIENCE_SECONDS = 3  # with a renewal; well within the default Lease


class Credentials:
    def __init__(self, config: ClientConfig) -> None:
        self.transport, self._config = Transport(config.configuration), config
        self._headers: dict[str, str] = {}
        self._read_at = self._reloaded_at = float("-inf")
        self._renewing = threading.Lock()
        self._read()

    def headers(self) -> dict[str, str]:
        if time.monotonic() - self._read_at > _TOKEN_SECONDS:
            self._renew(self._read)
        return self._headers

    def refused(self) -> None:
        """After a 401. The client itself renews no certificate, no token file, and no token without an expiry."""
        if time.monotonic() - self._reloaded_at >= _RELOAD_SECONDS:
            self._renew(self._reload)

    def _renew(self, how: Callable[[], None]) -> None:
        def renew() -> None:
            try:
                how()
            finally:
                self._renewing.release()

        if self._renewing.acquire(blocking=False):
            thread = threading.Thread(target=renew, name="credentials", daemon=True)
            thread.start()
            thread.join(_PATIENCE_SECONDS)
            if thread.is_alive():
                log.warning("renewing the credentials is slow; going on with the old ones")

    def _reload(self) -> None:
        try:
            config = self._config.reload()
            if config.configuration.host != self._config.configuration.host:
                raise InvalidInputError("the context now names another server; restart nodemend if that is meant")
            self.transport, self._config = Transport(config.configuration), config
            self._read()
        except InvalidInputError as error:
            log.warning("cannot renew the credentials", error=str(error))
        self._reloaded_at = time.monotonic()

    def _read(self) -> None:
        try:
            settings = self._config.configuration.auth_settings().values()
            self._headers = {one["key"]: one["value"].strip() for one in settings if one["value"]}
        except KubeconfigError as error:
            log.warning("cannot renew the token; going on with the old one", error=str(error))
        except Exception as error:  # from a file or an identity provider; its text may quote a token
            log.warning("cannot renew the token; going on with the old one", error=type(error).__name__)
        self._read_at = time.monotonic()
