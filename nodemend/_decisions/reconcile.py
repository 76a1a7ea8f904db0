"""Everything that the controller decides about one node, short of admitting it."""

from collections.abc import Sequence

from msgspec.structs import replace

from nodemend._decisions import gates, scope
from nodemend._decisions.faults import condition_rules, detection, rule_changes, triggers
from nodemend._decisions.inputs import apply_input, note_applied
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.result import Context, ReconcileResult
from nodemend._decisions.runs import (
    boots,
    clock_steps,
    downgrades,
    external_changes,
    fence_plans,
    ladder_plans,
    pool_changes,
    protection,
)
from nodemend._decisions.scope import Exclusion
from nodemend._records import keys
from nodemend._records.base import UnreadableError
from nodemend._records.intake import Command, HealthEvents, Input, Reply, Request
from nodemend._records.objects import Node
from nodemend._values.codes import Code

_NOT_FOUND = Exclusion(Code.NODE_NOT_FOUND, "the cluster has no such node")


def reconcile(name: str, node: Node | None, inputs: Sequence[Input], context: Context) -> ReconcileResult:
    result, settings = ReconcileResult(name, context.now, last_seen=dict(context.last_seen)), context.settings
    if node is None:
        return decline_all(result, None, inputs, _NOT_FOUND, context)
    try:
        patch = result.patch = NodePatch(node, context.now, boot=context.boot)
    except UnreadableError as error:
        return _unreadable(result, node, error, inputs, context)
    excluded = scope.exclusion(node, settings)
    clock_steps.correct(patch)
    if inputs or (patch.run and patch.run.state != "running"):  # else the worker's next write notes it
        boots.note(patch)
    fence_plans.untaint(patch)
    fence_plans.rejoin(patch)
    external_changes.end_verification(patch)
    protection.protect(patch, settings)
    rules_changed = rule_changes.rejudge(patch, context)
    condition_rules.clear(patch)
    external_changes.react(patch, settings.label)
    lapse = pool_changes.withdraw(patch, settings) or (downgrades.RULE_CHANGED if rules_changed else None)
    for given in inputs:
        if isinstance(given, HealthEvents):
            detection.take_events(result, node, given, excluded, context)
        elif isinstance(given, Request | Command):
            apply_input(result, patch, given, context)
    detection.take_conditions(result, node, excluded, context)
    if not excluded:
        triggers.trigger(patch, context)
    downgrades.downgrade(patch, settings, lapse)
    if due := protection.let_go(patch):
        result.recheck = min(due, result.recheck or due)
    if patch.run and settings.pools and patch.run.pool not in settings.pool_names():
        patch.run.pool = settings.pool_for(node.labels)
    ladder_plans.plan(patch, context.providers)
    fence_plans.plan(patch, context)
    gates.keep(patch, settings.gates, managed=not excluded)
    return result


def decline_all(
    result: ReconcileResult, node: Node | None, inputs: Sequence[Input], why: Exclusion, context: Context
) -> ReconcileResult:
    for given in inputs:
        if isinstance(given, HealthEvents):
            detection.take_events(result, node, given, why, context)
        elif isinstance(given, Request | Command):
            result.decline(given, why)
    return result


def unreadable(name: str, error: UnreadableError) -> Exclusion:
    if error.newer:
        return Exclusion(Code.NEWER_RECORD, f"{error}; the node is left alone until this engine is upgraded")
    return Exclusion(Code.CORRUPT_RECORD, f"{error}; the node is left alone until `nodemend release --force {name}`")


def _unreadable(
    result: ReconcileResult, node: Node, error: UnreadableError, inputs: Sequence[Input], context: Context
) -> ReconcileResult:
    """`release --force` drops what cannot be read. The cordon stays, since nothing says any more whose it is."""
    first = inputs[0] if inputs else None
    if not (isinstance(first, Command) and first.verb == "release" and first.force and not error.newer):
        return decline_all(result, node, inputs, unreadable(node.name, error), context)
    readable = {key: value for key, value in node.annotations.items() if key not in keys.RECORDS}
    result = reconcile(
        node.name, replace(node, metadata=replace(node.metadata, annotations=readable)), inputs[1:], context
    )
    assert result.patch is not None
    result.patch.node = node
    note_applied(result.patch, first)
    result.replies[first.id] = Reply(run=node.uid)
    return result
