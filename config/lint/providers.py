"""Fence agents that pass a secret on to another program as an argument."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from nodemend.config.lint.warning import SettingsWarning
from nodemend.config.settings import Settings

_AGENTS = re.compile(r"fence_(\w+_snmp|cisco_mds|emerson|ibmblade|ifmib|intelmodular|ipdu|vmware)")
_OPTIONS = re.compile(r"hexadecimal.kg|community|snmp.priv.passwd", re.IGNORECASE)


def warnings(settings: Settings) -> Iterator[SettingsWarning]:
    for name, keys in settings.providers.items():
        agent, files = PurePath(str(keys.get("agent", ""))).name, keys.get("option_files")
        secrets = []
        if isinstance(files, Mapping):
            secrets = [key for key in files if _OPTIONS.fullmatch(str(key))]
        if keys.get("password_file") and _AGENTS.fullmatch(agent):
            secrets.append("the password")
        if agent and secrets:
            what = f"{agent} puts {' and '.join(secrets)} on a command line, which other processes can read"
            yield SettingsWarning(f"provider {name}", what, "Run the workers where you trust every other process.")
