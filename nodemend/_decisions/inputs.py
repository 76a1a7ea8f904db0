"""Checks one request or command against its node, and applies it once."""

from pydantic import ValidationError

from nodemend._decisions import resources, rights, scope
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.result import Context, ReconcileResult
from nodemend._decisions.runs import (
    commands,
    fence_requests,
    policies,
    requests,
    verification,
)
from nodemend._decisions.scope import Exclusion
from nodemend._errors import RefusedError
from nodemend._records.intake import Command, Input, Reply, Request
from nodemend._records.rolls import RollOptions
from nodemend._records.run import RunRequest, RunSpec
from nodemend._records.times import past
from nodemend._values import kernels
from nodemend._values.codes import Code
from nodemend._values.problems import explain

_APPLIED_KEPT = 32


def apply_input(result: ReconcileResult, patch: NodePatch, given: Request | Command, context: Context) -> None:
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
            note_applied(patch, given)
        except RefusedError as error:
            result.replies[given.id] = Reply(refusal=str(error))
    elif isinstance(found := _spec_for(patch, given, context), Exclusion):
        result.decline(given, found)
    else:
        verification.call_off(patch, f"called off, since {given.by} has asked for a {given.action}")
        result.replies[given.id] = Reply(run=requests.submit(patch, found, given.policy))
        note_applied(patch, given)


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
    if any(fault.counts for fault in patch.faults.values()) or patch.node.ready != "True":
        spec.resources = resources.expected(patch.node, context.peak, patch.now)
    spec.in_window, spec.demands = request.in_window, {"person": requests.demand(asked)}
    spec.demands["person"].pool = rights.limited_to(request.grant, asked.action, spec.pool)
    return spec


def _options(request: Request) -> RollOptions | None:
    if not (request.batch and (request.max_concurrent or request.canary or request.when_idle)):
        return None
    idle_until = request.at + request.when_idle if request.when_idle else 0
    return RollOptions(max_concurrent=request.max_concurrent, canary=request.canary, idle_until=idle_until)


def note_applied(patch: NodePatch, given: Input) -> None:
    memory = patch.memory
    memory.applied[given.id] = given.at
    while len(memory.applied) > _APPLIED_KEPT:
        oldest = memory.applied.pop(next(iter(memory.applied)))
        memory.forgotten = max(past(memory.forgotten, patch.now), past(oldest, patch.now))
