"""Pools that can have no node."""

from collections.abc import Iterator

from nodemend._values.selectors import implies
from nodemend.config.lint.warning import SettingsWarning
from nodemend.config.pools import DEFAULT
from nodemend.config.settings import Settings


def warnings(settings: Settings) -> Iterator[SettingsWarning]:
    named = [pool for pool in settings.pools if pool.name != DEFAULT]
    for index, pool in enumerate(named):
        if earlier := next((one for one in named[:index] if implies(pool.nodes, one.nodes)), None):
            what = f"it has no node, since the pool {earlier.name} comes first and matches them all"
            yield SettingsWarning(f"pool {pool.name}", what, "Put the narrower pool first.")
