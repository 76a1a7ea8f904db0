"""What became of each intent to call a provider, until a step has moved that to the Node."""

from collections.abc import Mapping

import msgspec

from nodemend._records.steps import CallResult
from nodemend._store.connection import PREFIX, Redis

_RESULT = PREFIX + "call:"
_KEPT_SECONDS = 7 * 86_400


def save(redis: Redis, intent_id: str, result: CallResult) -> None:
    redis.set(_RESULT + intent_id, msgspec.json.encode(result), ex=_KEPT_SECONDS)


def refresh(redis: Redis, results: Mapping[str, CallResult], *, running_for: float) -> None:
    """Adds those that Redis lacks. `running` lapses after `running_for` seconds, so as not to outlive its worker."""
    with redis.pipeline(transaction=False) as pipeline:
        for intent_id, result in results.items():
            if result.state == "running":
                pipeline.set(_RESULT + intent_id, msgspec.json.encode(result), px=int(running_for * 1000))
            else:
                pipeline.set(_RESULT + intent_id, msgspec.json.encode(result), ex=_KEPT_SECONDS, nx=True)
        pipeline.execute()


def load(redis: Redis, intent_id: str) -> CallResult | None:
    text = redis.get(_RESULT + intent_id)
    return msgspec.json.decode(text, type=CallResult) if text else None
