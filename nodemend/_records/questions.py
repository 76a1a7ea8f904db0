"""What a client asks of the history, and what the API says of itself. Formats that may only gain fields."""

from typing import Generic, TypeVar

from msgspec import Raw, Struct

T = TypeVar("T")

PAGE_AT_MOST = 1000
OTHER_POOLS = "the API has other `pools` than the controller, so it serves only those who have a verb on all pools"


class Question(Struct, frozen=True, kw_only=True, omit_defaults=True):
    about: str  # history, audit, gaps or report
    since: float | None = None
    until: float | None = None
    node: str | None = None
    user: str | None = None
    system_uuid: str | None = None
    outcomes: tuple[str, ...] = ()
    pools: tuple[str, ...] | None = None  # None stands for all
    limit: int = PAGE_AT_MOST
    cursor: str | None = None


class Page(Struct, Generic[T]):
    items: list[T]
    next: str | None = None
    """The `cursor` of the next page. None after the last."""


class Answer(Struct, omit_defaults=True):
    found: Raw = Raw(b"null")
    error: str = ""


class ApiStatus(Struct, frozen=True, omit_defaults=True):
    address: str
    database: str = ""
    lacks: tuple[str, ...] = ()  # the permissions that it needs and does not have
    problem: str = ""  # why the history is not being recorded
    last_gap: float = 0  # when the latest that matters ended
    last_gap_why: str = ""
    other_pools: bool = False  # than the leader has
    replica: str = ""  # which has posted it
