"""What HTTP and gRPC intake share: the token, the store, and one status for each way of refusing."""

import hmac
from collections.abc import Callable, Sequence
from contextlib import suppress

from redis import RedisError

from nodemend._errors import InvalidInputError, OverloadedError, TooLargeError
from nodemend._records.health_events import HealthEvent
from nodemend._store import metrics, publishing
from nodemend._store.connection import Redis
from nodemend.config.listeners import Http


class RefusalError(Exception):
    """`status` is HTTP's."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class Intake:
    def __init__(self, settings: Http) -> None:
        self.redis: Redis | None = None  # until it is known to be this cluster's
        self._token = settings.token.get_secret_value().encode() if settings.token else None

    def check(self, authorization: str) -> None:
        scheme, _, token = authorization.strip().partition(" ")
        given = token.strip().encode(errors="replace")
        if self._token and not (hmac.compare_digest(given, self._token) and scheme.lower() == "bearer"):
            raise RefusalError(401, "send the token as 'Authorization: Bearer <token>'")

    def take(self, parse: Callable[[], Sequence[HealthEvent]]) -> int:
        """Returns only once Redis has the events."""
        try:
            events = parse()
            if self.redis is None:
                raise RefusalError(503, "the controller is not connected yet; try again")
            publishing.publish(self.redis, events)
        except InvalidInputError as error:
            raise RefusalError(413 if isinstance(error, TooLargeError) else 400, str(error)) from None
        except OverloadedError as error:
            raise RefusalError(429, str(error)) from None
        except RedisError:
            raise RefusalError(503, "the events could not be stored; try again") from None
        return len(events)

    def count_refusal(self, refusal: RefusalError) -> None:
        if refusal.status != 503:  # then Redis is away
            self.count(metrics.REFUSED, str(refusal.status))

    def count(self, metric: metrics.Metric, *labels: str, amount: int = 1) -> None:
        if self.redis is not None:
            with suppress(RedisError):
                metric.add(self.redis, *labels, amount=amount)
