"""Settings that do not fit the cluster's nodes as they are now."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from nodemend._decisions import scope
from nodemend._records.objects import Node
from nodemend._text import count, suggestion
from nodemend._values.quantities import nodes_allowed, parse_quantity
from nodemend._values.selectors import matches, satisfiable
from nodemend.config.lint.conditions import misspelled, when_healthy
from nodemend.config.lint.limits import OF_ALL_NODES
from nodemend.config.lint.warning import SettingsWarning, conditions, selectors
from nodemend.config.policy import Verify
from nodemend.config.settings import Settings

_SEE_LABELS = "Compare it with `kubectl get nodes --show-labels`."


def warnings(settings: Settings, nodes: Sequence[Node]) -> Iterator[SettingsWarning]:
    """Without those that `config.lint` gives."""
    if not nodes:
        return
    for label in settings.ignore_labels:
        if not any(scope.ignored(node, [label]) for node in nodes):
            yield SettingsWarning("ignore_labels", f"no node has {label}", _SEE_LABELS)
    if satisfiable(settings.node_selector) and not _among(nodes, settings.node_selector):
        yield SettingsWarning("node_selector", f"no node matches {settings.node_selector!r}", _SEE_LABELS)
    if not (managed := [node for node in nodes if not scope.exclusion(node, settings)]):
        return
    for where, selector in selectors(settings):
        if satisfiable(selector, settings.node_selector) and not _among(managed, selector):
            yield SettingsWarning(where, f"no managed node matches {selector!r}", _SEE_LABELS)
    yield from _unreported(settings, nodes)
    yield from _most_nodes_match(settings, managed)
    for key, limit in settings.budget.per_label.items():
        yield from _per_label(key, limit, managed)
    yield from _each_verify(settings, managed)


def _each_verify(settings: Settings, managed: Sequence[Node]) -> Iterator[SettingsWarning]:
    yield from _verify("", settings.verify, managed)
    for pool in settings.pools:
        members = [node for node in managed if settings.pool_for(node.labels) == pool.name]
        yield from _verify(f"pool {pool.name}: policy.", pool.policy.verify, members)
    for rule in settings.rules:
        yield from _verify(f"rule {rule.name}: policy.", rule.policy.verify, _among(managed, rule.nodes))


def _among(nodes: Iterable[Node], selector: str) -> list[Node]:
    return [node for node in nodes if matches(selector, node.labels)]


def _unreported(settings: Settings, nodes: Sequence[Node]) -> Iterator[SettingsWarning]:
    reported = {condition.type for node in nodes for condition in node.status.conditions}
    for where, condition in conditions(settings):
        if condition.type not in reported and not misspelled(condition.type):
            hint = suggestion(condition.type, sorted(reported), "is what sets it running?")
            fix = f"None is needed if it is set only when it applies. Otherwise, {hint}"
            yield SettingsWarning(where, f"no node has a condition of the type {condition.type}", fix)


def _most_nodes_match(settings: Settings, managed: Sequence[Node]) -> Iterator[SettingsWarning]:
    """It finds a status that is the wrong way round where the type's name does not tell."""
    for rule in settings.rules:
        if not rule.condition or rule.action == "ignore" or rule.planned or when_healthy(rule.condition.type):
            continue
        nodes = _among(managed, rule.nodes)
        shown = [node.condition(rule.condition.type) for node in nodes]
        matching = sum(one is not None and one.status in rule.condition.status for one in shown)
        if matching > max(len(nodes) / 2, 1):
            what = f"it matches {matching} of {count(len(nodes), 'node')} now, and would {rule.action} them"
            yield SettingsWarning(
                f"rule {rule.name}", what, f"Check which status of {rule.condition.type} is the bad one."
            )


def _per_label(key: str, limit: str, managed: Sequence[Node]) -> Iterator[SettingsWarning]:
    where, allowed = f"budget.per_label.{key}", nodes_allowed(limit, len(managed))
    sizes = Counter(node.labels[key] for node in managed if key in node.labels)
    if not sizes:
        known = sorted({name for node in managed for name in node.labels})
        fix = f"Check its name; {suggestion(key, known, 'or label the nodes.')}"
        yield SettingsWarning(where, "no managed node has this label, so all of them are one group", fix)
        return
    # Any limit lets the only node of a group go.
    whole = [(size, value) for value, size in sizes.items() if allowed >= max(size, 2)]
    if whole:
        size, value = max(whole)
        what = f"{limit} allows {count(allowed, 'node')} at a time, and {key}={value} has only {size}"
        yield SettingsWarning(
            where, what, OF_ALL_NODES if "%" in limit else "Lower it, or that whole group can be out."
        )


def _verify(prefix: str, verify: Verify, nodes: Sequence[Node]) -> Iterator[SettingsWarning]:
    for resource, least in verify.allocatable.items():
        if short := sum(not _offers(node, resource, least) for node in nodes):
            what = f"{short} of {count(len(nodes), 'node')} offer less than {least} now, and would fail verify"
            fix = (
                "Compare it with Allocatable in `kubectl describe node`. If nodes differ, set it in rules with `nodes`."
            )
            yield SettingsWarning(f"{prefix}verify.allocatable.{resource}", what, fix)
    for key, value in verify.labels.items():
        if nodes and not any(node.labels.get(key) == value for node in nodes):
            fix = f"None is needed if a reboot brings it. {_SEE_LABELS}"
            yield SettingsWarning(f"{prefix}verify.labels", f"no managed node has {key}={value}", fix)


def _offers(node: Node, resource: str, least: str) -> bool:
    with suppress(ValueError):
        return parse_quantity(node.status.allocatable.get(resource, "0")) >= parse_quantity(least)
    return False
