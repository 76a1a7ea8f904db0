"""Asks the Sentinels where the primary is."""

import math
import time
from typing import Any

from redis import ConnectionError, RedisError
from redis.sentinel import Sentinel

from nodemend.config.urls import SentinelUrl, host_and_port

_TIMEOUT_SECONDS = 1
_FRESH_SECONDS = 0.5  # after a failover many connections are made at once, and they share one answer


class Sentinels:
    """`Sentinel.discover_master` believes the first that answers, even one that has missed a failover."""

    def __init__(self, url: SentinelUrl, tls_options: dict[str, Any]) -> None:
        options = {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS, "protocol": 2}
        manager: Any = Sentinel(
            url.sentinels, sentinel_kwargs={"decode_responses": True} | options | url.sentinel_login | tls_options
        )
        self._clients = dict(zip(url.sentinels, manager.sentinels, strict=True))
        self._service = url.service
        self._address: tuple[str, int] | None = None
        self._asked_at = -math.inf

    def primary(self) -> tuple[str, int]:
        """The answer with the highest epoch, which each failover raises. While none answers, the last one stands."""
        if self._address and time.monotonic() - self._asked_at < _FRESH_SECONDS:
            return self._address
        answers, problems = [], []
        for where, client in self._clients.items():
            try:
                epoch = client.sentinel_master(self._service)["config-epoch"]
                if address := client.sentinel_get_master_addr_by_name(self._service):
                    answers.append((epoch, address))
            except RedisError as error:
                problems.append(f"{host_and_port(*where)}: {error}")
        if answers:
            _, self._address = max(answers, key=lambda answer: answer[0])
        self._asked_at = time.monotonic()
        if self._address is None:
            raise ConnectionError(f"no Sentinel names the primary of {self._service} ({'; '.join(problems)})")
        return self._address
