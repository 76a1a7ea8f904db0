"""Everything that the controller decides about one node, short of admitting it."""

from collections.abc import Sequence

from msgspec.structs import replace
from pydantic import ValidationError

from nodemend._decisions import gates, resources, rights, scope
from nodemend._decisions.faults import condition_rules, detection, rule_changes, triggers
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.result import Context, ReconcileResult
from nodemend._decisions.runs import (
    boots,
    clock_steps,
    commands,
    downgrades,
    external_changes,
    fence_plans,
    fence_requests,
    ladder_plans,
    policies,
    pool_changes,
    protection,
    requests,
    verification,
)
from nodemend._decisions.scope import Exclusion
from nodemend._errors import RefusedError
from nodemend._records import keys
from nodemend._records.base import UnreadableError
from nodemend._records.intake import Command, HealthEvents, Input, Reply, Request
from nodemend._records.objects import Node
from nodemend._records.rolls import RollOptions
from nodemend._records.run import RunRequest, RunSpec
from nodemend._records.times import past
from nodemend._values import kernels
from nodemend._values.codes import Code
from nodemend._values.problems import explain

_APPLIED_KEPT = 32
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
            _take(result, patch, given, context)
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


def _take(result: ReconcileResult, patch: NodePatch, given: Request | Command, context: Context) -> None:
    memory = patch.memory
    if given.id in memory.applied:
        result.replies[given.id] = Reply()
        if isinstance(given, Request):  # told only if Redis no longer has its run
            result.skip(given, Exclusion(Code.REPLAYED, "this node has already served it"))
    elif given.at <= past(memory.forgotten, context.now):
        result.decline(given, Exclusion(Code.REPLAYED, "it is older than requests that this node has already served"))
    elif given.at + context.skew < patch.node.created:  # rounded down, so it never rules out a later request
        result.decline(given, Exclusion(Code.NODE_REPLACED, "it was meant for an earlier Node of this name"))
    elif forbidden := _forbidden(patch, given, context):
        result.decline(given, forbidden)
    elif isinstance(given, Command):
        try:
            result.replies[given.id] = _obey(patch, given, context)
            _note_applied(patch, given)
        except RefusedError as error:
            result.replies[given.id] = Reply(refusal=str(error))
    elif isinstance(found := _spec_for(patch, given, context), Exclusion):
        result.decline(given, found)
    else:
        verification.call_off(patch, f"called off, since {given.by} has asked for a {given.action}")
        result.replies[given.id] = Reply(run=requests.submit(patch, found, given.policy))
        _note_applied(patch, given)


def _forbidden(patch: NodePatch, given: Request | Command, context: Context) -> Exclusion | None:
    if given.grant is None:
        return None
    needed = rights.needs(given, context.settings.pool_for(patch.node.labels), patch.run)
    if not (lacking := rights.missing(given.grant, needed)):
        return None
    return Exclusion(Code.FORBIDDEN, f"its pool or run has changed, and {given.by} was not granted {lacking[0]}")


def _obey(patch: NodePatch, command: Command, context: Context) -> Reply:
    if command.verb != "fence":
        return commands.apply(patch, command, context)
    if isinstance(spec := _spec_for(patch, fence_requests.request_for(command, patch.run), context), Exclusion):
        raise RefusedError(f"{patch.node.name}: {spec.why}")
    spec.demands["person"].pool = rights.limited_to(command.grant, rights.FENCE, spec.pool)
    return fence_requests.apply(patch, command, spec, context)


def _spec_for(patch: NodePatch, request: Request, context: Context) -> RunSpec | Exclusion:
    if excluded := scope.exclusion(patch.node, context.settings, force=request.force):
        if excluded.code == Code.IGNORED:
            return Exclusion(excluded.code, f"{excluded.why}; --force passes that")
        return excluded
    if patch.node.deleting and patch.run is None:
        return Exclusion(Code.NODE_DELETED, "the Node is being deleted")
    try:
        asked, options = RunRequest(**request.asked()), _options(request)
    except ValidationError as error:
        return Exclusion(Code.INVALID_REQUEST, explain(error))
    base = context.settings.policy_for(context.settings.pool_for(patch.node.labels))
    if isinstance(policy := policies.checked(base, request.policy, asked.action, context), Exclusion):
        return policy
    sets_kernel = request.batch and "kernel" in (request.policy.get("verify") or ())
    if sets_kernel and kernels.fits(patch.node.kernel, policy.verify.kernel):
        return Exclusion(Code.HAS_KERNEL, f"its kernel matches {policy.verify.kernel} already")
    spec = requests.spec_for(patch.node, asked, policy, context.settings)
    spec.roll = options
    if any(not (fault.dismissed or fault.planned) for fault in patch.faults.values()) or patch.node.ready != "True":
        spec.resources = resources.expected(patch.node, context.peak, patch.now)
    spec.in_window, spec.demands = request.in_window, {"person": requests.demand(asked)}
    spec.demands["person"].pool = rights.limited_to(request.grant, asked.action, spec.pool)
    return spec


def _options(request: Request) -> RollOptions | None:
    if not (request.batch and (request.max_concurrent or request.canary or request.when_idle)):
        return None
    idle_until = request.at + request.when_idle if request.when_idle else 0
    return RollOptions(max_concurrent=request.max_concurrent, canary=request.canary, idle_until=idle_until)


def _note_applied(patch: NodePatch, given: Input) -> None:
    memory = patch.memory
    memory.applied[given.id] = given.at
    while len(memory.applied) > _APPLIED_KEPT:
        oldest = memory.applied.pop(next(iter(memory.applied)))
        memory.forgotten = max(past(memory.forgotten, patch.now), past(oldest, patch.now))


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
    _note_applied(result.patch, first)
    result.replies[first.id] = Reply(run=node.uid)
    return result
