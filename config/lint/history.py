"""A history that would be lost or go unused."""

from collections.abc import Iterator

from nodemend._values.durations import format_duration
from nodemend.config.lint.warning import SettingsWarning
from nodemend.config.settings import Settings


def warnings(settings: Settings) -> Iterator[SettingsWarning]:
    history, lemons = settings.history, settings.lemons
    url = history.url.get_secret_value() if history.url else ""
    if url.startswith("sqlite:///") and not url.startswith("sqlite:////"):
        yield SettingsWarning(
            "history.url",
            f"the path {url.removeprefix('sqlite:///')} is relative, so each working directory gets another history",
            "Write an absolute path, with four slashes: sqlite:////var/lib/nodemend/history.db.",
        )
    if history.keep < lemons.within:
        yield SettingsWarning(
            "history.keep",
            f"runs, faults and the audit are deleted after {format_duration(history.keep)}, so a lemon's faults are "
            f"not counted for the {format_duration(lemons.within)} of lemons.within",
            "Raise it, or lower lemons.within. `m` means minutes, and `d` days.",
        )
    if lemons.then == "drain" and not settings.api.enabled:
        yield SettingsWarning(
            "lemons.then", "only the API finds lemons, and api.enabled is false", "Run the API, or leave this out."
        )
