"""Checks on a caller's arguments, made before anything is queued."""

import getpass
import math
import os
import socket
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from nodemend._errors import InvalidInputError
from nodemend._records.times import END_OF_TIME
from nodemend._text import count, printable, suggestion
from nodemend._values import names, quantities, selectors
from nodemend._values.actions import ACTIONS, ANSWERS, OUTCOMES, UNKNOWN
from nodemend._values.durations import LONGEST_PAST, format_duration, parse_duration

OUTAGE_SECONDS = 60  # how long a wait bears with a Redis that is away
_REASON_LENGTH = 512
_REQUEST_ID_LENGTH = 256
_BATCH = 10_000
_COMMANDS = ("cancel", "retry", "park", "release", "verify")


def checked(field: str, value: object, check: Callable[[str], str]) -> str:
    if not isinstance(value, str):
        raise InvalidInputError(f"{field}: expected text, not {type(value).__name__}")
    try:
        return check(value)
    except ValueError as error:
        raise InvalidInputError(f"{field}: {error}") from None


def node(value: object) -> str:
    return checked("node", value, names.node_name)


def nodes(value: Iterable[str]) -> list[str]:
    if isinstance(value, str):
        raise InvalidInputError("nodes: expected a list of names; `select` makes one of a selector")
    if not 0 < len(found := list(dict.fromkeys(map(node, value)))) <= _BATCH:
        raise InvalidInputError(f"nodes: give between 1 and {_BATCH}")
    return found


def selector(value: object) -> str:
    if not (text := checked("selector", value, selectors.selector)):
        raise InvalidInputError(
            "selector: an empty one would match every node; to mean that, write kubernetes.io/hostname"
        )
    return text


def outcomes(given: Iterable[str]) -> list[str]:
    return _among("outcome", given, (*OUTCOMES, UNKNOWN))


def answers(given: Iterable[str]) -> list[str]:
    return _among("answer", given, ANSWERS, f" of {', '.join(ANSWERS)}")


def _among(field: str, given: Iterable[str], known: tuple[str, ...], of: str = "") -> list[str]:
    found = [str(word).lower() for word in ([given] if isinstance(given, str) else given)]
    for word in found:
        if word not in known:
            raise InvalidInputError(f"{field}: {word[:80]!r} is not one{of or '; ' + suggestion(word[:80], known)}")
    return list(dict.fromkeys(found))


def pools(given: Iterable[str]) -> tuple[str, ...] | None:
    """None stands for all."""
    named = [given] if isinstance(given, str) else given
    return tuple(dict.fromkeys(checked("pool", name, names.rule_name) for name in named)) or None


def moment(field: str, value: datetime | None) -> float | None:
    if value is None:
        return None
    if not isinstance(value, datetime) or value.tzinfo is None:
        raise InvalidInputError(f"{field}: expected a datetime with a time zone")
    return min(max(value.timestamp(), 0), END_OF_TIME)


def when(field: str, text: str | None) -> datetime | None:
    """As a person types it: a duration ago, or a time, which is in UTC unless it says otherwise."""
    if text is None:
        return None
    with suppress(ValueError):
        return datetime.now(UTC) - timedelta(seconds=parse_duration(text, longest=LONGEST_PAST))
    with suppress(ValueError):
        found = datetime.fromisoformat(text.strip())
        return found if found.tzinfo else found.replace(tzinfo=UTC)
    raise InvalidInputError(
        f"{field}: {text[:80]!r} is neither a duration, such as 12h or 7d, nor a time, such as 2027-01-04T22:00"
    )


def period(since: float | None, until: float | None) -> None:
    if since is not None and until is not None and since >= until:
        raise InvalidInputError("since: it must come before `until`")


def timeout(value: object) -> float:
    if value is None:
        return math.inf
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
        raise InvalidInputError(f"timeout: expected a number of seconds or None, not {value!r}")
    return value


def limit(value: object) -> int:
    if not isinstance(value, int) or value < 0:
        raise InvalidInputError(f"limit: expected a whole number, 0 or more, not {value!r}")
    return min(value, sys.maxsize)


def action(value: object) -> str:
    if isinstance(value, str):
        value = value.strip().lower()
    if value not in ACTIONS:
        hint = suggestion(str(value), ACTIONS, "choose one")
        raise InvalidInputError(f"action: {value!r} is not one of {', '.join(ACTIONS)}; {hint}")
    return str(value)


def command(value: object) -> str:
    if value not in _COMMANDS:
        raise InvalidInputError(f"command: {value!r} is not one; {suggestion(str(value), _COMMANDS)}")
    return str(value)


def reason(value: object) -> str:
    text = printable(checked("reason", value, str.strip))
    if len(text) > _REASON_LENGTH:
        raise InvalidInputError(f"reason: {len(text)} characters are too many; use at most {_REASON_LENGTH}")
    return text


def request_id(value: object) -> str:
    text = checked("request_id", str(value) if isinstance(value, UUID) else value, str.strip)
    if not 0 < len(text) <= _REQUEST_ID_LENGTH or not text.isprintable():
        raise InvalidInputError(f"request_id: give 1 to {_REQUEST_ID_LENGTH} printable characters, such as a UUID")
    return text


def duration(value: object, field: str = "duration") -> str:
    """Longer than nothing. A number is seconds, as every timeout of the Python API is."""
    try:
        if isinstance(value, int | float) and not isinstance(value, bool):
            value = timedelta(seconds=value)
        if (isinstance(value, timedelta) and value < timedelta()) or not (seconds := parse_duration(value)):
            raise ValueError("must be longer than 0s")
    except (ValueError, OverflowError) as error:
        raise InvalidInputError(f"{field}: {error}") from None
    return format_duration(seconds)


def roll(size: int | None, max_concurrent: object, canary: object, when_idle: object) -> dict[str, Any]:
    """The options that are set, as fields of a Request. `size` is the batch's, if that is known."""
    found: dict[str, Any] = {}
    if max_concurrent is not None:
        found["max_concurrent"] = _share("max_concurrent", max_concurrent, size or _BATCH)
    if canary is not None:
        found["canary"] = _share("canary", canary, size or _BATCH)
        if size and found["canary"] > size:
            raise InvalidInputError(f"canary: {found['canary']} is more than the batch's {count(size, 'node')}")
    if when_idle is not None:
        found["when_idle"] = parse_duration(duration(when_idle, "when_idle"))
    return found


def _share(field: str, value: object, size: int) -> int:
    """A number of nodes, or a percentage of the batch."""
    text = str(value).strip() if isinstance(value, int | str) else ""
    with suppress(ValueError):
        if number := quantities.nodes_allowed(quantities.limit(text), size):
            return number
    raise InvalidInputError(f"{field}: give 1 or more nodes, or a share of the batch up to 100%; not {value!r}")


def policy(given: Mapping[str, Any] | None, params: Mapping[str, Any] | None) -> dict[str, Any]:
    if given is None and params is None:
        return {}
    from nodemend.config.policy import parse_overrides  # pydantic takes longer to load than all the rest

    overrides = parse_overrides(dict(given) if isinstance(given, Mapping) else given)
    if params is not None:
        extra = parse_overrides({"remediate": {"params": params}})["remediate"]["params"]
        remediate = overrides.setdefault("remediate", {})
        remediate["params"] = remediate.get("params", {}) | extra
    return parse_overrides(overrides)


def caller() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # containers often run under an id without a name
        user = str(os.getuid())
    return printable(f"{user}@{socket.gethostname()}")[:128]
