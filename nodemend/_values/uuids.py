"""System UUIDs, as firmware reports them."""

from functools import lru_cache
from uuid import UUID

# The last is what many boards have before their maker sets one.
_NONE = (UUID(int=0), UUID(int=2**128 - 1), UUID("03000200-0400-0500-0006-000700080009"))


def is_uuid(text: str) -> bool:
    """Whether it identifies anything."""
    return bool(_spellings(text))


def same_uuid(one: str, other: str) -> bool:
    """A BMC and its host can differ on the byte order of the first three fields."""
    return not _spellings(one).isdisjoint(_spellings(other))


@lru_cache(16_384)
def canonical(text: str) -> str:
    """The same for both byte orders. Empty if it identifies nothing."""
    return str(min(_spellings(text), default=""))


@lru_cache(16_384)
def _spellings(text: str) -> frozenset[UUID]:
    try:
        uuid = UUID(text.strip())
    except ValueError:
        return frozenset()
    both = frozenset((uuid, UUID(bytes_le=uuid.bytes)))
    return both if both.isdisjoint(_NONE) else frozenset()
