"""Keeps the credentials fresh, so that a process outlasts its first token or certificate.

They are renewed when they are about to expire, and after a 401. A renewal reads the same context again, takes it only
if it still leads to the same server, and logs in. A login that fails is tried again with backoff, the first too.

A login can run a plugin or call an identity provider, and the request that set it off may be the one that keeps the
Lease. So a renewal runs in a thread of its own, one at a time. That request waits for it briefly, and the others not
at all: they go on with the old credentials, which usually have minutes left. Until there are any, nothing is sent.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

import structlog

from nodemend._errors import InvalidInputError, UnavailableError
from nodemend._kube.client_config import ClientConfig
from nodemend._kube.kubeconfig import ClusterEntry, KubeconfigError
from nodemend._kube.login.credential import Credential, LoginError, deadline_seconds
from nodemend._kube.login.methods import log_in
from nodemend._kube.login.oidc import Oidc
from nodemend._kube.transport import Transport

log = structlog.get_logger()

T = TypeVar("T")

_TOKEN_SECONDS = 1  # between renewals, at least; twice as long after each failure
_LONGEST_BACKOFF = 16
_RELOAD_SECONDS = 5  # between renewals for a 401
_PATIENCE_SECONDS = 3  # with a renewal; well within the default Lease
_GRACE_SECONDS = 1  # past the deadline, for a login to end by itself and say why


class Credentials:
    def __init__(self, config: ClientConfig) -> None:
        """Raises for a mistake in the kubeconfig. After a login that may yet succeed, `headers` raises instead."""
        self._config, self._oidc = config, Oidc()
        self._credential: Credential | None = None
        self._renewing = threading.Lock()
        self._failures, self._failure = 0, ""
        self._tried_at, self._refused_at = time.monotonic(), float("-inf")
        try:
            self.transport = Transport(config.context.cluster, config.context.user)
            self._log_in(config)
        except LoginError as error:
            self._failures, self._failure = 1, str(error)
            log.warning("cannot log in to the cluster", error=self._failure)
        except KubeconfigError as error:
            raise InvalidInputError(f"cannot use {config.source}: {error}") from None

    def headers(self) -> dict[str, str]:
        if self._is_due():
            self._start_renewal()
        if self._credential is None:
            raise UnavailableError(f"cannot log in to the API server at {self.transport.address}: {self._failure}")
        if not self._credential.authorization:
            return {}
        return {"Authorization": self._credential.authorization.strip()}

    def refused(self) -> None:
        """After a 401."""
        if time.monotonic() - self._refused_at >= max(_RELOAD_SECONDS, self._backoff()):
            self._start_renewal()
            self._refused_at = time.monotonic()

    def _backoff(self) -> float:
        return _TOKEN_SECONDS * min(1 << self._failures, _LONGEST_BACKOFF)

    def _is_due(self) -> bool:
        if self._credential and time.time() < self._credential.renew_at:
            return False
        return time.monotonic() - self._tried_at >= self._backoff()

    def _start_renewal(self) -> None:
        if not self._renewing.acquire(blocking=False):
            return
        patience: float | None = _PATIENCE_SECONDS
        if self._credential is None:
            patience = None
        thread = threading.Thread(target=self._renew, name="credentials", daemon=True)
        thread.start()
        thread.join(patience)
        if thread.is_alive():
            log.warning("renewing the credentials is slow; going on with the old ones")

    def _renew(self) -> None:
        self._tried_at = time.monotonic()
        try:
            self._log_in(self._reloaded())
        except KubeconfigError as error:
            self._failures, self._failure = self._failures + 1, str(error)
            log.warning("cannot renew the credentials", error=self._failure)
        finally:
            self._renewing.release()

    def _reloaded(self) -> ClientConfig:
        try:
            config = _within_deadline(self._config.reload, "reading the kubeconfig")
            if _route(config.context.cluster) == _route(self._config.context.cluster):
                return config
            why = "the context now leads to another server; restart nodemend if that is meant"
        except (InvalidInputError, LoginError, OSError) as error:
            why = str(error)
        log.warning("going on with the kubeconfig as it was", error=why)
        return self._config

    def _log_in(self, config: ClientConfig) -> None:
        context, old = config.context, self._credential or Credential()
        credential = _within_deadline(lambda: log_in(context, self._oidc), "logging in")
        if credential.key_pair != old.key_pair or context != self._config.context:
            self.transport = Transport(context.cluster, context.user, credential.key_pair)
        self._config, self._credential = config, credential  # after the transport, which a request reads second
        self._failures, self._tried_at = 0, time.monotonic()


def _route(cluster: ClusterEntry) -> tuple[str, str, str]:
    """Behind another proxy or TLS name, the same address can be another cluster."""
    return cluster.server, cluster.proxy_url, cluster.tls_server_name


def _within_deadline(work: Callable[[], T], what: str) -> T:
    """A plugin is killed and a socket times out. A read from a dead mount, or a reply that drips, is left behind."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="login", daemon=True).start()
    seconds = deadline_seconds()
    if not wait([future], seconds + _GRACE_SECONDS).done:
        raise LoginError(f"{what} took over {seconds} s")
    return future.result()
