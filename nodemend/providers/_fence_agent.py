"""The type `fence_agent`: a machine's power, through any ClusterLabs fence agent.

An agent reads `key=value` lines, and the last line for a key counts. With no action it reboots, and its own reboot can
report success with the machine left off. So the action is always there, is always last, and is status, off or on.
"""

import os
import re
import shlex
from collections.abc import Collection
from pathlib import Path

from nodemend._errors import UnavailableError
from nodemend._records.job_objects import CANNOT_EXECUTE
from nodemend._text import colon
from nodemend._values.actions import Method, Power
from nodemend.providers import _files, _http
from nodemend.providers._addresses import fill
from nodemend.providers._errors import LoginOrOutageError, NoAddressError, SetupError
from nodemend.providers._fence_process import Ended, find_program, run
from nodemend.providers._fence_settings import FenceAgentSettings, usual_name
from nodemend.providers._inventory import Target
from nodemend.providers._machine_provider import Call, Kubernetes, MachineProvider, MachineStatus, NodeInfo
from nodemend.providers._targets import Targets

_IPMITOOL = Path(__file__).with_name("_ipmitool.sh")
_TIME_AND_LEVEL = re.compile(r"^(\d{4}-\d\d-\d\d [\d:,]+ )?(ERROR|WARNING):(root:)? *")
_IGNORED = re.compile(r"Ignoring unknown option '([\w.-]+)=")
_BROKEN = re.compile(r"usage|error|can't open|cannot open|not found|no such", re.IGNORECASE)


class FenceAgentProvider(MachineProvider[FenceAgentSettings]):
    Settings = FenceAgentSettings

    def __init__(self, settings: FenceAgentSettings, kubernetes: Kubernetes) -> None:
        super().__init__(settings, kubernetes)
        self._targets = Targets(settings)
        self._name = Path(settings.agent).name

    @classmethod
    def methods(cls, settings: FenceAgentSettings) -> Collection[Method]:
        return ("power_cycle", "terminate")

    def check_files(self) -> None:
        self._targets.check_files()
        self._program()
        self._ipmitool()
        self._option_secrets()

    def shared_address(self, name: str) -> str | None:
        settings = self.settings
        templates = [settings.address, settings.system, settings.option("ip"), settings.option("plug")]
        if settings.inventory or "{name}" in "".join([*templates, *settings.picking_options().values()]):
            return None
        try:
            return self._machine(name, self._targets.find(name))
        except NoAddressError:
            return None

    def account(self, name: str) -> str:
        return self._targets.account(name)

    def status(self, node: NodeInfo) -> MachineStatus:
        target = self._targets.find(node.name)
        ended, said = self._run(node.name, target, "status", self.settings.call_timeout)
        self._check_that_it_listened(target, ended)
        if power := _power(ended):
            return MachineStatus(power=power, machine=self._machine(node.name, target), handle=target)
        if ended.code is not None and ended.code < 0:
            raise UnavailableError(said)
        raise LoginOrOutageError(
            f"{said}. The login may be wrong, or the device out of reach: an agent cannot tell which"
        )

    def power_off(self, call: Call) -> None:
        self._switch(call, "off")

    def power_on(self, call: Call) -> None:
        self._switch(call, "on")

    def _switch(self, call: Call, action: str) -> None:
        ended, said = self._run(call.node.name, call.status.handle, action, call.timeout)
        if ended.code != 0:
            raise UnavailableError(said)

    def _machine(self, name: str, target: Target) -> str:
        picked = [f"{key}={fill(value, name)}" for key, value in sorted(self.settings.picking_options().items())]
        return " ".join([target.machine, *picked]).strip() or self._name

    def _run(self, name: str, target: Target, action: str, seconds: float) -> tuple[Ended, str]:
        """How it ended, and a sentence for that as a failure."""
        program, password, secrets = self._program(), target.password(), self._option_secrets()
        env = {key: value for key, value in os.environ.items() if not key.startswith(("NODEMEND_", "PCMK_"))}
        options, folder = secrets | self.settings.lines(name, target), None
        if ipmitool := self._ipmitool():
            options = {key: value for key, value in options.items() if usual_name(key) != "ipmitool_path"}
            # By a relative path, since the agent would split one that has spaces.
            options["ipmitool_path"], folder = f"./{_IPMITOOL.name}", _IPMITOOL.parent
            env |= {"NODEMEND_IPMITOOL": ipmitool, "IPMITOOL_PASSWORD": password}
        elif password:
            options = {"password": password} | options
        lines = "".join(_line(key, value) for key, value in (options | {"action": action}).items())
        ended = run(program, lines, env, folder, seconds)
        words = _last_words(ended.output, [password, *secrets.values()])
        if ended.code in CANNOT_EXECUTE and action == "status":
            raise SetupError(colon(f"{program} cannot be run", words))
        if ended.code is None:
            return ended, f"{self._name} did not finish `{action}` within {seconds:.0f}s"
        return ended, colon(f"{self._name} failed at `{action}` (exit code {ended.code})", words)

    def _check_that_it_listened(self, target: Target, ended: Ended) -> None:
        """An agent only warns of an option that it does not know. If that picks the machine, it acts on another."""
        picking = set(self.settings.picking_options())
        if target.system:
            picking.add("plug")
        if ignored := sorted((picking or {"ip"}) & set(_IGNORED.findall(ended.output))):
            raise SetupError(f"{self._name} has no option {ignored[0]}, and so cannot tell the machines apart by it")

    def _program(self) -> str:
        return find_program(self.settings.agent, "install the package fence-agents, or correct agent")

    def _ipmitool(self) -> str | None:
        if not self.settings.runs_ipmitool:
            return None
        return find_program(self.settings.option("ipmitool_path") or "ipmitool", "install the package ipmitool")

    def _option_secrets(self) -> dict[str, str]:
        files = self.settings.option_files
        return {key: _files.read_secret(files[key], f"option_files.{key}") for key in files}


def _line(key: str, value: str) -> str:
    """The agent takes off the spaces at a line's end, and then one pair of quotes."""
    if not f"{key}{value}".isprintable():  # the settings, the inventory and the secrets each refuse this earlier
        raise SetupError("an option has a line break or a control character")
    if value != value.strip() or (value.startswith('"') and value.endswith('"')):
        value = f'"{value}"'
    return f"{key}={value}\n"


def _power(ended: Ended) -> Power | None:
    """Exit code 2 means off. It is also how a shell, Python and most programs end when they are called wrongly."""
    said = {word.lower() for word in re.findall(r"^Status: (\w+)", ended.output, re.MULTILINE)}
    if ended.code == 0 and said <= {"on"}:
        return "on"
    if ended.code == 2 and (said == {"off"} or not (said or _BROKEN.search(ended.output))):
        return "off"
    return None


def _last_words(output: str, secrets: list[str]) -> str:
    """Without their times, so that equal failures read the same."""
    spellings = {one for secret in secrets for one in (secret, secret.strip(), shlex.quote(secret), repr(secret)[1:-1])}
    for secret in sorted(spellings - {"", "''"}, key=len, reverse=True):
        output = output.replace(secret, "***")
    lines = [_TIME_AND_LEVEL.sub("", line).strip().rstrip(".") for line in output.splitlines()]
    telling = [line for line in dict.fromkeys(lines) if line and not line.startswith("Please use '-h'")]
    return _http.quoted("; ".join(telling[-2:]))
