"""Finds the providers that are installed."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points

from nodemend.providers import Provider, ProviderError


@cache
def _entry_points() -> EntryPoints:
    return entry_points(group="nodemend.providers")


@cache
def provider_names() -> tuple[str, ...]:
    return tuple(sorted(_entry_points().names))


@cache
def provider(name: str) -> Provider:
    if name not in provider_names():
        raise ProviderError(f"no provider named {name} is installed on this worker")
    loaded: Provider = _entry_points()[name].load()()
    return loaded
