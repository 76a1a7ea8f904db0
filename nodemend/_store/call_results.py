"""What became of each intent to call a provider, until a step has moved that to the Node."""

from collections.abc import Mapping

import msgspec

from nodemend._records.steps import CallResult
from nodemend._store.connection import PREFIX, Redis

_RESULT = PREFIX + "call:"
_KEPT_SECONDS = 7 * 86_400


def save(redis: Redis, results: Mapping[str, CallResult], *, running_for: float) -> None:
    """`running` lapses after `running_for` seconds, so that it does not outlive its worker."""
    with redis.pipeline(transaction=False) as pipeline:
        for intent_id, result in results.items():
            seconds = running_for if result.state == "running" else _KEPT_SECONDS
            pipeline.set(_RESULT + intent_id, msgspec.json.encode(result), px=int(seconds * 1000))
        pipeline.execute()


def load(redis: Redis, intent_id: str) -> CallResult | None:
    text = redis.get(_RESULT + intent_id)
    return msgspec.json.decode(text, type=CallResult) if text else None
