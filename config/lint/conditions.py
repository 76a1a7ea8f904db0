"""Conditions that no node will show, or that are the wrong way round."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import combinations

from nodemend.config.gates import Gate
from nodemend.config.lint.warning import SettingsWarning, conditions
from nodemend.config.rules import Rule
from nodemend.config.settings import Settings

# The kubelet's and node-problem-detector's.
_KNOWN = (
    *("Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"),
    *("KernelDeadlock", "ReadonlyFilesystem", "CorruptDockerOverlay2", "FrequentUnregisterNetDevice"),
    *("FrequentKubeletRestart", "FrequentDockerRestart", "FrequentContainerdRestart"),
)
_NOT_READY = "Write `type: Ready, status: [False, Unknown]`."
# What kubectl, Events and taints call a node's state.
_NOT_TYPES = {
    **dict.fromkeys(["notready", "nodenotready", "kubeletnotready", "unready"], _NOT_READY),
    **dict.fromkeys(["unknown", "unreachable", "nodestatusunknown"], "Write `type: Ready, status: Unknown`."),
    **dict.fromkeys(["nodeready", "kubeletready"], "Write `type: Ready`, with a `status`."),
    **dict.fromkeys(["schedulingdisabled", "unschedulable"], "A cordon is not a condition; choose another type."),
}
_TYPE = re.compile(r"[\w./-]+")
_TROUBLE = re.compile(r"(?:NotReady|NotHealthy|Unready|Unhealthy|Unavailable|Pressure|Problem|Deadlock)$")


def warnings(settings: Settings) -> Iterator[SettingsWarning]:
    for where, condition in conditions(settings):
        if fix := misspelled(condition.type):
            yield SettingsWarning(where, f"{condition.type!r} is not a type of condition that nodes report", fix)
    for rule in settings.rules:
        yield from _takes_healthy_nodes(rule)
    for gate in settings.gates:
        yield from _holds_healthy_nodes(gate)


def misspelled(kind: str) -> str | None:
    """The fix, if no node can be expected to have this type."""
    letters = re.sub(r"[-_ ]", "", kind.lower().removeprefix("node.kubernetes.io/"))
    if kind in _KNOWN:
        return None
    if letters in _NOT_TYPES:
        return _NOT_TYPES[letters]
    known = {name.lower(): name for name in _KNOWN if abs(len(name) - len(letters)) <= 1}
    for nearest in get_close_matches(letters, known, n=1, cutoff=0.88):
        return f"Write {known[nearest]}{', with a `status`' if nearest == 'ready' else ''}."
    if not _TYPE.fullmatch(kind):
        return "Give one type, as `kubectl describe node` shows it. It takes no list, wildcard or status."
    return None


def when_healthy(kind: str) -> str | None:
    """The status that a healthy node has, where the type's name tells."""
    if kind in _KNOWN[1:] or _TROUBLE.search(kind):
        return "False"
    return "True" if kind.endswith(("Ready", "Healthy")) else None


def _takes_healthy_nodes(rule: Rule) -> Iterator[SettingsWarning]:
    if rule.condition is None or rule.action == "ignore":
        return
    kind, healthy = rule.condition.type, when_healthy(rule.condition.type)
    if healthy in rule.condition.status and not misspelled(kind):
        what = f"{kind} is {healthy} on a healthy node, so this rule would {rule.action} healthy nodes"
        sick = "[False, Unknown]" if healthy == "True" else "True"
        yield SettingsWarning(f"rule {rule.name}", what, f"Write `status: {sick}`.")


def _holds_healthy_nodes(gate: Gate) -> Iterator[SettingsWarning]:
    where = f"gate {gate.name}"
    for condition in gate.conditions:
        healthy = when_healthy(condition.type)
        if healthy and healthy not in condition.status and not misspelled(condition.type):
            what = f"{condition.type} is {healthy} on a healthy node, so healthy nodes would keep the taint"
            yield SettingsWarning(where, what, f"Write `status: {healthy}`: a gate names what must hold.")
    for one, other in combinations(gate.conditions, 2):
        if one.type == other.type and not set(one.status) & set(other.status):
            what = f"{one.type} would need two statuses at once, so the taint never goes"
            yield SettingsWarning(where, what, "List them in one `status`.")
