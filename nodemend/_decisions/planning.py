"""Everything that the controller decides about one node, short of admitting it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace
from pydantic import ValidationError

from nodemend._decisions import commands, reactions, record, requests, scope
from nodemend._decisions.change import Change
from nodemend._decisions.objects import Node
from nodemend._decisions.record import Memory, Notice, Plan, UnreadableError
from nodemend._decisions.scope import Exclusion
from nodemend._errors import RefusedError
from nodemend._messages import Command, Input, Reply, Request
from nodemend._text import suggestion
from nodemend.config.problems import explain
from nodemend.config.settings import Settings

_APPLIED_KEPT = 32


@dataclass
class Planned:
    change: Change | None = None
    replies: dict[str, Reply] = field(default_factory=dict)  # by input id; an empty one means "applied before"
    skipped: dict[str, Exclusion] = field(default_factory=dict)  # by request id
    notices: list[Notice] = field(default_factory=list)  # those that belong to no run

    def decline(self, given: Input, code: str, why: str, now: float) -> None:
        if isinstance(given, Command):
            self.replies[given.id] = Reply(refusal=f"{given.node}: {why}")
            return
        message = f"{given.node}: {given.action} skipped: {why}"
        self.skipped[given.id] = Exclusion(code, message)
        self.notices.append(Notice(run=given.id, reason="RemediationSkipped", message=message, at=now))


@dataclass(frozen=True)
class Context:
    settings: Settings
    providers: Collection[str]
    now: float
    skew: float = 0  # how far the API server's clock may be ahead of Redis's


def plan(node: Node | None, inputs: Sequence[Input], context: Context) -> Planned:
    planned, settings, now = Planned(), context.settings, context.now
    if node is None:
        for given in inputs:
            planned.decline(given, "NodeNotFound", "the cluster has no such node", now)
        return planned
    try:
        planned.change = Change(node, now)
    except UnreadableError as error:
        return _unreadable(node, error, inputs, settings, now)
    reactions.react(planned.change, settings.label)
    for given in inputs:
        _take(planned, planned.change, given, context)
    return planned


def _take(planned: Planned, change: Change, given: Input, context: Context) -> None:
    memory = change.memory
    if given.id in memory.applied:
        planned.replies[given.id] = Reply()
    elif given.at <= memory.forgotten:
        planned.decline(given, "Replayed", "it is older than requests that this node has already served", change.now)
    elif given.at + context.skew < change.node.created:  # rounded down, so it never rules out a later request
        planned.decline(given, "NodeReplaced", "it was meant for an earlier Node of this name", change.now)
    elif isinstance(given, Command):
        try:
            planned.replies[given.id] = Reply(run=commands.obey(change, given))
            _note_applied(memory, given)
        except RefusedError as error:
            planned.replies[given.id] = Reply(refusal=str(error))
    elif isinstance(found := _plan_for(change, given, context), Exclusion):
        planned.decline(given, *found, change.now)
    else:
        planned.replies[given.id] = Reply(run=requests.submit(change, found, given.policy))
        _note_applied(memory, given)


def _plan_for(change: Change, request: Request, context: Context) -> Plan | Exclusion:
    settings, providers = context.settings, context.providers
    if excluded := scope.exclusion(change.node, settings):
        return excluded
    if change.node.deleting and change.run is None:
        return Exclusion("NodeDeleted", "the Node is being deleted")
    try:
        policy = settings.overridden(request.policy)
        if change.run:
            change.run.policy.overridden(request.policy)  # joined, the two must still fit on the Node
        asked = {name: getattr(request, name) for name in ("id", "action", "reason", "by")}
        found = Plan(**asked, created=request.at, policy=policy, label=settings.label)
    except ValidationError as error:
        return Exclusion("InvalidRequest", explain(error))
    if (provider := policy.remediate.provider) not in providers:
        return Exclusion("UnknownProvider", f"no provider is named {provider}; {suggestion(provider, providers)}")
    return Exclusion("InvalidRequest", problem) if (problem := policy.contradiction()) else found


def _note_applied(memory: Memory, given: Input) -> None:
    memory.applied[given.id] = given.at
    while len(memory.applied) > _APPLIED_KEPT:
        memory.forgotten = max(memory.forgotten, memory.applied.pop(next(iter(memory.applied))))


def unreadable(name: str, error: UnreadableError) -> Exclusion:
    if error.newer:
        return Exclusion("NewerRecord", f"{error}; the node is left alone until this engine is upgraded")
    return Exclusion("CorruptRecord", f"{error}; the node is left alone until `nodemend release --force {name}`")


def _unreadable(node: Node, error: UnreadableError, inputs: Sequence[Input], settings: Settings, now: float) -> Planned:
    planned = Planned()
    for given in inputs:
        if isinstance(given, Command) and given.verb == "release" and given.force and not error.newer:
            planned.change = _wiped(node, settings, now)
            _note_applied(planned.change.memory, given)
            planned.replies[given.id] = Reply(run=node.uid)
        else:
            planned.decline(given, *unreadable(node.name, error), now)
    return planned


def _wiped(node: Node, settings: Settings, now: float) -> Change:
    """Drop what cannot be read. The cordon stays, since nothing says any more whose it is."""
    readable = {key: value for key, value in node.annotations.items() if key not in (record.RUN, record.MEMORY)}
    change = Change(replace(node, metadata=replace(node.metadata, annotations=readable)), now)
    change.node = node
    reactions.react(change, settings.label)
    return change
