"""Everything that the controller decides about one node, short of admitting it."""

from collections.abc import Sequence

from msgspec.structs import replace
from pydantic import ValidationError

from nodemend._decisions import gates, scope
from nodemend._decisions.faults import conditions, detection, triggers
from nodemend._decisions.node_patch import Change
from nodemend._decisions.result import Context, Planned
from nodemend._decisions.runs import commands, downgrades, external_changes, protection, requests
from nodemend._decisions.scope import Exclusion
from nodemend._errors import RefusedError
from nodemend._records import run as record
from nodemend._records.intake import Command, Input, Reply, Request, Sightings
from nodemend._records.objects import Node
from nodemend._records.run import Ask, Memory, Plan, UnreadableError
from nodemend._text import suggestion
from nodemend.config.problems import explain

_APPLIED_KEPT = 32
_NOT_FOUND = Exclusion("NodeNotFound", "the cluster has no such node")


def plan(name: str, node: Node | None, inputs: Sequence[Input], context: Context) -> Planned:
    planned, settings = Planned(name, context.now, last_seen=dict(context.last_seen)), context.settings
    if node is None:
        return _decline_all(planned, None, inputs, _NOT_FOUND, context)
    try:
        change = planned.change = Change(node, context.now)
    except UnreadableError as error:
        return _unreadable(planned, node, error, inputs, context)
    excluded = scope.exclusion(node, settings)
    protection.protect(change, settings)
    conditions.clear(change)
    external_changes.react(change, settings.label)
    for given in inputs:
        if isinstance(given, Sightings):
            detection.hear(planned, node, given, excluded, context)
        elif isinstance(given, Request | Command):
            _take(planned, change, given, context)
    detection.look(planned, node, excluded, context)
    if not excluded:
        triggers.trigger(change, settings)
    downgrades.revoke(change, settings)
    gates.keep(change, settings.gates, managed=not excluded)
    return planned


def _take(planned: Planned, change: Change, given: Request | Command, context: Context) -> None:
    memory = change.memory
    if given.id in memory.applied:
        planned.replies[given.id] = Reply()
    elif given.at <= memory.forgotten:
        planned.decline(given, Exclusion("Replayed", "it is older than requests that this node has already served"))
    elif given.at + context.skew < change.node.created:  # rounded down, so it never rules out a later request
        planned.decline(given, Exclusion("NodeReplaced", "it was meant for an earlier Node of this name"))
    elif isinstance(given, Command):
        try:
            planned.replies[given.id] = Reply(run=commands.obey(change, given, context.settings))
            _note_applied(memory, given)
        except RefusedError as error:
            planned.replies[given.id] = Reply(refusal=str(error))
    elif isinstance(found := _plan_for(change, given, context), Exclusion):
        planned.decline(given, found)
    else:
        planned.replies[given.id] = Reply(run=requests.submit(change, found, given.policy))
        _note_applied(memory, given)


def _plan_for(change: Change, request: Request, context: Context) -> Plan | Exclusion:
    if excluded := scope.exclusion(change.node, context.settings, force=request.force):
        return excluded._replace(why=f"{excluded.why}; --force passes that") if excluded.code == "Ignored" else excluded
    if change.node.deleting and change.run is None:
        return Exclusion("NodeDeleted", "the Node is being deleted")
    try:
        ask = Ask(**request.asked())
        found = requests.plan_for(change.node, ask, request.policy, context.settings)
    except ValidationError as error:
        return Exclusion("InvalidRequest", explain(error))
    found.in_window, found.demands = request.in_window, {"person": requests.demand(ask)}
    if (name := found.policy.remediate.provider) not in context.providers:
        return Exclusion("UnknownProvider", f"no provider is named {name}; {suggestion(name, context.providers)}")
    return Exclusion("InvalidRequest", problem) if (problem := found.policy.contradiction()) else found


def _note_applied(memory: Memory, given: Input) -> None:
    memory.applied[given.id] = given.at
    while len(memory.applied) > _APPLIED_KEPT:
        memory.forgotten = max(memory.forgotten, memory.applied.pop(next(iter(memory.applied))))


def _decline_all(
    planned: Planned, node: Node | None, inputs: Sequence[Input], why: Exclusion, context: Context
) -> Planned:
    for given in inputs:
        if isinstance(given, Sightings):
            detection.hear(planned, node, given, why, context)
        elif isinstance(given, Request | Command):
            planned.decline(given, why)
    return planned


def unreadable(name: str, error: UnreadableError) -> Exclusion:
    if error.newer:
        return Exclusion("NewerRecord", f"{error}; the node is left alone until this engine is upgraded")
    return Exclusion("CorruptRecord", f"{error}; the node is left alone until `nodemend release --force {name}`")


def _unreadable(
    planned: Planned, node: Node, error: UnreadableError, inputs: Sequence[Input], context: Context
) -> Planned:
    """`release --force` drops what cannot be read. The cordon stays, since nothing says any more whose it is."""
    first = inputs[0] if inputs else None
    if not (isinstance(first, Command) and first.verb == "release" and first.force and not error.newer):
        return _decline_all(planned, node, inputs, unreadable(node.name, error), context)
    readable = {key: value for key, value in node.annotations.items() if key not in record.RECORDS}
    planned = plan(node.name, replace(node, metadata=replace(node.metadata, annotations=readable)), inputs[1:], context)
    assert planned.change is not None
    planned.change.node = node
    _note_applied(planned.change.memory, first)
    planned.replies[first.id] = Reply(run=node.uid)
    return planned
