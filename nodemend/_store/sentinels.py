"""Asks the Sentinels where the primary is."""

import math
import time
from typing import Any, NamedTuple

from redis import AuthenticationError, ConnectionError, RedisError
from redis.sentinel import Sentinel

from nodemend.config.urls import SentinelUrl, host_and_port

_TIMEOUT_SECONDS = 1
_FRESH_SECONDS = 0.5  # after a failover many connections are made at once, and they share one answer


class _Answer(NamedTuple):
    epoch: int
    address: tuple[str, int]


class Sentinels:
    """`Sentinel.discover_master` believes the first that answers, even one that has missed a failover."""

    def __init__(self, url: SentinelUrl, tls_options: dict[str, Any]) -> None:
        options = {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS, "protocol": 2}
        manager: Any = Sentinel(
            url.sentinels, sentinel_kwargs={"decode_responses": True} | options | url.sentinel_login | tls_options
        )
        self._clients = dict(zip(url.sentinels, manager.sentinels, strict=True))
        self._service = url.service
        self._answer: _Answer | None = None
        self._asked_at = -math.inf

    def primary(self) -> tuple[str, int]:
        """The answer with the highest epoch, which each failover raises.

        The last answer stays in the running unless most Sentinels answer. Then it is dropped, since Sentinels that
        were set up anew count their epochs from 0.
        """
        if self._answer and time.monotonic() - self._asked_at < _FRESH_SECONDS:
            return self._answer.address
        answers, problems = [], []
        for where, client in self._clients.items():
            try:
                epoch = client.sentinel_master(self._service)["config-epoch"]
                if address := client.sentinel_get_master_addr_by_name(self._service):
                    answers.append(_Answer(epoch, address))
            except AuthenticationError:
                problems.append(f"{host_and_port(*where)}: it needs the right sentinel_password, an option of the URL")
            except RedisError as error:
                problems.append(f"{host_and_port(*where)}: {error}")
        if self._answer and len(answers) <= len(self._clients) / 2:
            answers.append(self._answer)
        if not answers:
            raise ConnectionError(f"no Sentinel names the primary of {self._service} ({'; '.join(problems)})")
        self._answer, self._asked_at = max(answers, key=lambda answer: answer.epoch), time.monotonic()
        return self._answer.address
