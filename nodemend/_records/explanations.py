"""Why a run is in its state, in words: the whole message, and beside it the parts, so that nothing has to parse it."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from nodemend._text import shorten

MESSAGE_BYTES = 1024  # the API server's limit for an Event's note
_INDENT = "\n  "


class Explained(Protocol):
    """A stored format with these fields. The parts are None if a release without them wrote it."""

    message: str
    summary: str | None
    details: tuple[str, ...] | None


class Explanation(NamedTuple):
    message: str  # the node's name, the summary, and the details on lines of their own
    summary: str | None
    details: tuple[str, ...] | None

    @classmethod
    def of(cls, source: Explained) -> "Explanation":
        return cls(source.message, source.summary, source.details)

    def apply_to(self, target: Explained) -> None:
        target.message, target.summary, target.details = self

    def fields(self) -> dict[str, Any]:
        return self._asdict()


def parts_of_older(node: str, message: str) -> tuple[str, tuple[str, ...]]:
    """The migration for a message that a release stored without its parts: the inverse of `explanation`."""
    summary, *details = message.removeprefix(f"{node}: ").removeprefix("queued: ").split(_INDENT)
    return summary, tuple(details)


def explanation(node: str, summary: str, details: Iterable[str] = (), *, queued: bool = False) -> Explanation:
    """Cut so that the message fits into an Event."""
    prefix = f"{node}: queued: " if queued else f"{node}: "
    summary = shorten(summary, MESSAGE_BYTES - len(prefix.encode()))
    message, kept = prefix + summary, []
    for detail in details:
        room = MESSAGE_BYTES - len(message.encode()) - len(_INDENT)
        if room <= len("..."):
            break
        kept.append(shorten(detail, room))
        message += _INDENT + kept[-1]
    return Explanation(message, summary, tuple(kept) or None)
