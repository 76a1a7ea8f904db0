"""Settings that load, but can hardly mean what was written. `workers/checks/settings.py` adds what needs a cluster."""

from nodemend.config.lint import conditions, history, jobs, limits, patterns, pools, providers, scope, shadowing
from nodemend.config.lint.warning import SettingsWarning
from nodemend.config.settings import Settings


def warnings(settings: Settings) -> list[SettingsWarning]:
    parts = (conditions, patterns, shadowing, scope, limits, pools, providers, jobs, history)
    return [warning for part in parts for warning in part.warnings(settings)]
