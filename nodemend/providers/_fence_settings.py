"""The settings of the type `fence_agent`, and the lines that they make for one Node."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from nodemend.config.fields import Mapped, Text
from nodemend.config.sections import Check
from nodemend.providers._addresses import Address, Template, fill, host_address
from nodemend.providers._inventory import Target
from nodemend.providers._inventory_rows import Row
from nodemend.providers._targets import TargetSettings

# One program under seven names. It runs ipmitool.
_IPMI_AGENTS = re.compile(r"fence_(ipmilan|ipmilanplus|idrac|ilo3|ilo4|ilo5|imm)")
_KEY = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")
_OLD_NAMES = {"ipaddr": "ip", "port": "plug", "login": "username", "passwd": "password", "sudo": "use_sudo"}
_SECRET = re.compile(r"passw|passphrase|pwd|^pass$|(secret|token|community|credentials?|(?<!tls)key|kg)$")
_OURS = "nodemend chooses the action; leave it out"
_REFUSED = {
    **dict.fromkeys(("action", "option", "operation", "op", "o", "help", "version"), _OURS),
    "missing_as_off": "a machine that the agent cannot find would count as off; leave it out",
    "plug_separator": "plugs are separated by commas; leave it out",
}
_TARGET_KEYS = ("ip", "ipport", "plug", "username")
_PICK_NO_MACHINE = ("debug", "debug_file", "logfile", "identity_file", "cookie_file", "token_file", "nodename")
_LINE_BYTES = 250  # agents in C read a longer line as two


def usual_name(key: str) -> str:
    """Agents know an option by several spellings."""
    key = key.lower().replace("-", "_")
    return _OLD_NAMES.get(key, key)


class FenceAgentSettings(TargetSettings):
    agent: Text = Field(
        description="A name such as `fence_ipmilan`, looked for on `PATH` and in `/usr/sbin`; or a path."
    )
    options: Mapped[dict[Text, Template]] = Field(
        {}, description="The other options in the agent's manual page, by their STDIN names. Values are templates."
    )
    option_files: Mapped[dict[Text, Path]] = Field(
        {}, description="Options that are secret, each with its file: `{community: /etc/nodemend/pdu/community}`."
    )

    @staticmethod
    def parse_address(text: str) -> Address:
        return host_address(text)

    @property
    def runs_ipmitool(self) -> bool:
        return bool(_IPMI_AGENTS.fullmatch(Path(self.agent).name))

    def option(self, name: str) -> str:
        return next((value for key, value in self.options.items() if usual_name(key) == name), "")

    def target(self, name: str, row: Row | None = None) -> Target:
        """The options for the address, the plug and the login stand in for those keys, so that both are compared."""
        row = row or Row(0, name, fill(self.address or self.option("ip"), name))
        target = super().target(name, row)
        target = replace(
            target,
            system=target.system or fill(self.option("plug"), name),
            username=target.username or fill(self.option("username"), name),
        )
        port = fill(self.option("ipport"), name)
        if target.address and target.address.port is None and port:
            if not re.fullmatch("[0-9]{1,5}", port) or not 0 < int(port) < 65_536:
                raise ValueError("ipport must be a number from 1 to 65535")
            target = replace(target, address=replace(target.address, port=int(port)))
        if target.system and self.runs_ipmitool:
            raise ValueError(f"{self.agent} ignores a system or plug; give each machine an address of its own")
        if target.system and not all(plug.strip() for plug in target.system.split(",")):
            raise ValueError("system has an empty plug; write several as 3,4")
        for key, value in self.lines(name, target).items():
            if len(f"{key}={value}".encode()) > _LINE_BYTES and _KEY.fullmatch(key):
                raise ValueError(f"the option {key} is longer than {_LINE_BYTES} bytes; put it in option_files")
        return target

    def lines(self, name: str, target: Target) -> dict[str, str]:
        """All but the secrets and the action."""
        own = {"username": target.username, "plug": target.system}
        if target.address:
            own |= {"ip": target.address.host, "ipport": str(target.address.port or "")}
        lines = {key: fill(value, name) for key, value in self.options.items() if usual_name(key) not in own}
        return lines | {key: value for key, value in own.items() if value}

    def picking_options(self) -> dict[str, str]:
        """The other templates that may tell one machine from the next, as `systems_uri` does."""
        passed_over = (*_TARGET_KEYS, *_PICK_NO_MACHINE)
        return {
            key: value for key, value in self.options.items() if "{" in value and usual_name(key) not in passed_over
        }

    def checks(self) -> list[Check]:
        return [*super().checks(), self._good_agent, self._good_keys, self._said_once, self._some_source]

    def _good_agent(self) -> Iterator[str]:
        if not re.fullmatch(r"\w[\w.-]*|\.{0,2}/[^{}]+", self.agent) or not self.agent.isprintable():
            yield "agent must be a program's name, such as fence_ipmilan, or its path; its arguments go in options"

    def _good_keys(self) -> Iterator[str]:
        for section, keys in (("options", self.options), ("option_files", self.option_files)):
            for key in keys:
                if not _KEY.fullmatch(key):
                    yield f"{section} has a key that is no option's name; write them as `lanplus: 1`, without dashes"
                elif mistake := self._key_mistake(section, usual_name(key)):
                    yield f"{section}.{key}: {mistake}"

    def _key_mistake(self, section: str, name: str) -> str | None:
        if name == "use_sudo" and self.runs_ipmitool:
            return "ipmitool needs no root to reach a BMC, and sudo would drop the password; leave it out"
        if name in ("password", "password_file", "password_script", "passwd_script"):
            return "put the password in a file, and name that in password_file, beside agent"
        if section == "options" and _SECRET.search(name):
            return "settings must hold no secret; put it in a file, and name that in option_files"
        if section == "option_files" and name in (*_TARGET_KEYS, "ipmitool_path"):
            return "this is no secret; write it in options"
        return _REFUSED.get(name)

    def _said_once(self) -> Iterator[str]:
        names = [usual_name(key) for key in (*self.options, *self.option_files) if _KEY.fullmatch(key)]
        for name in sorted({name for name in names if names.count(name) > 1}):
            yield f"the option {name} is given twice; keep one"
        for name, key in (("ip", "address"), ("ip", "inventory"), ("plug", "system"), ("username", "username")):
            if name in names and getattr(self, key):
                yield f"{key} and the option {name} are both set; keep one"

    def _some_source(self) -> Iterator[str]:
        if self.runs_ipmitool and not (self.address or self.inventory or self.option("ip")):
            yield 'set address, such as "{name}-bmc.example.com", or inventory'
