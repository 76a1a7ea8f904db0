from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    check: str
    level: str  # ok, warning or error
    message: str
    fix: str | None = None
    nodes: tuple[str, ...] = ()  # those that a provider's finding is about
