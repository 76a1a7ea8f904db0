"""Values that are compared as text, but were written as something else."""

import re
from collections.abc import Iterable, Iterator

from nodemend._records.health_events import ALERTMANAGER
from nodemend.config.lint.warning import SettingsWarning, policies
from nodemend.config.rules import EventMatch, Rule
from nodemend.config.settings import Settings

_LIST = "Write a list, as in [48, 79]."
_WILDCARDS = "The only wildcards are * and ?; for alternatives write a list, as in [48, 79]."
_DECIMAL = "Write the plain decimal number, as in 79."

# A pattern that finds it, what it is, and the fix. The first that fits counts.
_Misreading = tuple[str, str, str]
_ANY_TEXT: list[_Misreading] = [
    (r"^$|^\s|\s$", "is blank, or has a space at one end", "Remove the space."),
    (r"\||^\^|\$$|\.[*+]|\\[dwsb.]|\[.+\]|\{.+\}|^\(.+\)$|^=?~|^/.+/$", "looks like a regular expression", _WILDCARDS),
    (r"^(?:!|not )", "looks like a negation", "Put a rule with `action: ignore` before this one."),
    (r"\S[,;]\S|^\w+(?:[,;] \w+)+$", "looks like a list inside one value", _LIST),
]
_ERROR_CODE: list[_Misreading] = [
    (r"^[0-9]+(?:(?: +| or |/)[0-9]+)+$", "looks like a list inside one value", _LIST),
    (r"^[0-9]+ ?(?:-|\.\.) ?[0-9]+$|^[<>]", "looks like a range", _LIST),
    (
        r"(?i)^(?:0[0-9]+|0[xob][0-9a-f]+|\+[0-9]+|[0-9]+\.0+|[0-9.]+e\+?[0-9]+)$",
        "is a number in another notation",
        _DECIMAL,
    ),
    (r"(?i)^s?xid[ :_-]*[0-9]+$", "has a prefix that NVSentinel and DCGM do not send", _DECIMAL),
]
# As Alertmanager's intake and NVSentinel's monitors spell them.
_SPELLINGS = {
    "agent": [ALERTMANAGER, "gpu-health-monitor", "syslog-health-monitor", "csp-health-monitor"],
    "componentClass": ["GPU"],
    "checkName": ["SysLogsXIDError", "SysLogsSXIDError", "SysLogsGPUFallenOff"],
    "entityType": ["GPU", "GPU_UUID", "PCI"],
}


def warnings(settings: Settings) -> Iterator[SettingsWarning]:
    for rule in settings.rules:
        if rule.event:
            for key, values in texts(rule.event).items():
                yield from _misread(f"rule {rule.name}: event.{key}", key, values)
            yield from _too_wide_or_narrow(rule, rule.event)
    yield from _misread("alertmanager.node_labels", "", settings.alertmanager.node_labels)
    for prefix, policy in policies(settings):
        for key, entries in (("wait_for", policy.drain.wait_for), ("skip", policy.drain.skip)):
            for entry in entries:
                if not re.fullmatch(r"(?:[-a-z0-9*?]|\[!?[-a-z0-9]+\])+", entry.namespace):
                    fix = "Give an entry for each namespace, in lower case. The wildcards are * and ?."
                    yield SettingsWarning(f"{prefix}drain.{key}", f"{entry.namespace!r} matches no namespace", fix)


def texts(match: EventMatch) -> dict[str, list[str]]:
    """The values of each key that is given, but for `isFatal`."""
    given = match.model_dump(by_alias=True, exclude={"metadata", "is_fatal"})
    return given | {f"metadata.{key}": values for key, values in match.metadata.items()}


def _misread(where: str, key: str, values: Iterable[str]) -> Iterator[SettingsWarning]:
    misreadings = _ANY_TEXT + _ERROR_CODE if key in ("errorCode", "metadata.err_code") else _ANY_TEXT
    spellings = {word.lower(): word for word in _SPELLINGS.get(key, ())}
    for value in values:
        for pattern, what, fix in misreadings:
            if re.search(pattern, value):
                yield SettingsWarning(where, f"{value!r} {what}, but is compared as it stands", fix)
                break
        if (usual := spellings.get(value.lower(), value)) != value:
            yield SettingsWarning(
                where, f"{value!r} does not match {usual}, since letter case counts", f"Write {usual}."
            )


def _too_wide_or_narrow(rule: Rule, match: EventMatch) -> Iterator[SettingsWarning]:
    where = f"rule {rule.name}"
    narrowing = [key for key, values in texts(match).items() if "*" not in values or key.startswith("metadata.")]
    if not narrowing and not match.is_fatal and rule.action != "ignore":
        what = f"it would {rule.action} a node for any event, harmless ones too"
        yield SettingsWarning(where, what, "Name a check or a code, or write `isFatal: true`.")
    recommends = match.recommended_action and "NONE" not in match.recommended_action
    if match.agent == [ALERTMANAGER] and (match.is_fatal or recommends):
        what = "an alert is never fatal and recommends no action, so this rule never matches"
        yield SettingsWarning(where, what, "Match its labels instead, as in `metadata: {severity: critical}`.")
