"""Settings that load, but can hardly mean what was written. `workers/checks/settings.py` adds what needs a cluster."""

from nodemend.config.lint import conditions, limits, patterns, scope, shadowing
from nodemend.config.lint.warning import SettingsWarning
from nodemend.config.settings import Settings


def warnings(settings: Settings) -> list[SettingsWarning]:
    return [warning for part in (conditions, patterns, shadowing, scope, limits) for warning in part.warnings(settings)]
