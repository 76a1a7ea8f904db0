"""Finds the providers that are installed, and those that the settings name."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from pydantic import ValidationError

from nodemend._errors import InvalidInputError
from nodemend._text import suggestion
from nodemend._values.abilities import SIGNALS_ONLY, Abilities
from nodemend._values.actions import METHODS
from nodemend._values.problems import MISTAKES_SHOWN, explain
from nodemend.providers import MachineProvider, Provider, ProviderError, ProviderSettings

Written = Mapping[str, Mapping[str, Any]]  # the setting `providers`


@cache
def _entry_points(group: str) -> EntryPoints:
    return entry_points(group=f"nodemend.{group}")


@cache
def provider_names() -> tuple[str, ...]:
    """Those that exist without being named."""
    return tuple(sorted(_entry_points("providers").names))


def type_names() -> list[str]:
    return sorted(_entry_points("provider_types").names)


@cache
def provider(name: str) -> Provider:
    if name not in provider_names():
        raise ProviderError(f"no provider named {name} is installed on this worker, or in its settings")
    loaded: Provider = _entry_points("providers")[name].load()()
    return loaded


@dataclass(frozen=True)
class Configured:
    """An entry of `providers`."""

    kind: type[MachineProvider[Any]]
    settings: ProviderSettings

    @property
    def abilities(self) -> Abilities:
        return Abilities(frozenset(self.kind.methods(self.settings)), reaches_machine=True)


def configured(name: str, keys: Mapping[str, Any]) -> Configured:
    """Raises InvalidInputError, with a line for each mistake."""
    where, written = f"providers.{name}", str(keys.get("type") or "").strip()
    if name in provider_names():
        raise InvalidInputError(f"{where}: a provider of this name exists already; choose another name")
    kind_name = next((one for one in type_names() if one in (written, written.lower().replace("-", "_"))), None)
    if kind_name is None:
        problem = f"no type of provider is named {written}" if written else "is missing"
        fix = suggestion(written, type_names())
        if "ipmi" in written.lower():
            fix = "for IPMI, write `type: fence_agent` and `agent: fence_ipmilan`"
        raise InvalidInputError(f"{where}.type: {problem}; {fix}")
    try:
        kind = _entry_points("provider_types")[kind_name].load()
    except ImportError as error:
        raise InvalidInputError(f"{where}: the type {kind_name} cannot be loaded: {error}") from None
    try:
        return Configured(kind, kind.Settings.model_validate({key: keys[key] for key in keys if key != "type"}))
    except ValidationError as error:
        raise InvalidInputError(explain(error, where, most=MISTAKES_SHOWN)) from None


def mistakes(providers: Written) -> Iterator[str]:
    for name, keys in providers.items():
        try:
            configured(name, keys)
        except InvalidInputError as error:
            yield from str(error).splitlines()


def catalog(providers: Written) -> dict[str, Abilities]:
    """What each provider can do, by name. It reads none of their files, which only workers have.

    One whose entry has mistakes can do anything, so that those are all that is said of it.
    """
    found = dict.fromkeys(provider_names(), SIGNALS_ONLY)
    for name, keys in providers.items():
        try:
            found[name] = configured(name, keys).abilities
        except InvalidInputError:
            found[name] = Abilities(frozenset(METHODS))
    return found
