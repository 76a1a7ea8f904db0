"""Makes requests and commands of a caller's arguments, for `Client` and for the API alike."""

import secrets
from collections.abc import Iterable, Mapping
from typing import Any
from uuid import UUID

from msgspec.structs import replace

from nodemend import _arguments as arguments
from nodemend._errors import InvalidInputError
from nodemend._records.intake import Command, Request
from nodemend._values.digests import digest

Values = Mapping[str, Any] | None


def new_id() -> str:
    return secrets.token_hex(6)


def key_for(request_id: str | UUID | None) -> str:
    """Every request has one, so that after an error it can be sent again safely."""
    return new_id() if request_id is None else arguments.request_id(request_id)


def request(action: str, reason: str, policy: Values, params: Values, force: bool, in_window: bool) -> Request:
    """For no node yet."""
    return Request(
        id=new_id(),
        node="",
        action=arguments.action(action),
        reason=arguments.reason(reason),
        policy=arguments.policy(policy, params),
        by=arguments.caller(),
        force=bool(force),
        in_window=bool(in_window),
    )


def for_each(asked: Request, nodes: Iterable[str], key: str, *, batch: bool) -> list[Request]:
    return [replace(asked, id=digest(key, node), node=node, batch=digest(key) if batch else "") for node in nodes]


def to_preview(asked: Request, size: int, options: Mapping[str, Any]) -> Request:
    return replace(asked, **options, batch=new_id()) if options or size > 1 else asked


def commands_for(verb: str, nodes: Iterable[str], reason: str = "", **fields: Any) -> list[Command]:
    """One for each node, in the caller's name."""
    reason, by = arguments.reason(reason), arguments.caller()
    return [Command(id=new_id(), node=n, verb=verb, reason=reason, by=by, **fields) for n in nodes]


def amendments(verb: str, policy: Values, params: Values) -> dict[str, Any]:
    overrides = arguments.policy(policy, params)
    if overrides and verb not in ("retry", "verify", "fence"):
        raise InvalidInputError("policy: only `retry` and `verify` take a policy")
    return overrides
