"""Which verbs a request or a command needs, and on which pools.

The API asks Kubernetes which verbs its caller has, and refuses at once what those do not cover. But a request can wait
in Redis while its node gets another run or another pool. So it carries the verbs as its `grant`, and the controller
asks the same question of the very version of the Node that its write is conditional on. What comes straight through
Redis has no grant, and may do anything.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nodemend._decisions.runs.requests import is_a_rerun
from nodemend._records.intake import Command, Grant, Request
from nodemend._records.run import Run
from nodemend._values.actions import ACTIONS, UNDER_WAY, strength
from nodemend.config.pools import DEFAULT

GET, STEER, OVERRIDE, FENCE, PAUSE, PUBLISH = "get", "steer", "override", "fence", "pause", "publish"
POOL_VERBS = (GET, *ACTIONS, FENCE, STEER, OVERRIDE)
FLEET_VERBS = (PAUSE, PUBLISH)
ALL_POOLS = "*"

_OF_A_COMMAND = {
    "cancel": STEER,
    "release": STEER,
    "verify": STEER,
    "retry": STEER,
    "park": OVERRIDE,
    "extend": OVERRIDE,
    "fence": FENCE,
}
_OF_A_METHOD = {"restart": "reboot", "power_cycle": "reboot", "terminate": "terminate"}


class Need(NamedTuple):
    verb: str
    pool: str
    why: str = ""  # unless it is plain from what was asked

    def __str__(self) -> str:
        where = "the whole fleet" if self.pool == ALL_POOLS else f"the pool {self.pool}"
        return f"the verb `{self.verb}` on {where}" + f", since {self.why}" * bool(self.why)


def needs(given: Request | Command, pool: str, run: Run | None) -> list[Need]:
    """`pool` is the node's. A run that began in another pool goes by that one's policy, so that counts too."""
    verbs: dict[str, str] = {}
    for verb, why in (*_by_itself(given), *(_by_the_run(given, run) if run else ())):
        verbs.setdefault(verb, why)
    found = [Need(verb, pool or DEFAULT, why) for verb, why in verbs.items()]
    if run and run.pool and run.pool != (pool or DEFAULT):
        found += [Need(verb, run.pool, "its run began in that pool") for verb in verbs]
    return found


def missing(grant: Grant | None, needed: list[Need]) -> list[Need]:
    if grant is None:
        return []
    return [need for need in needed if need.verb not in (*grant.get(ALL_POOLS, ()), *grant.get(need.pool, ()))]


def limited_to(grant: Grant | None, verb: str, pool: str) -> str:
    """The pool that the node must stay in, for a request that was allowed with this verb. Empty if any will do."""
    if grant is None or verb in grant.get(ALL_POOLS, ()):
        return ""
    return pool or DEFAULT


def _by_itself(given: Request | Command) -> Iterator[tuple[str, str]]:
    if isinstance(given, Request):
        yield given.action, ""
    else:
        yield _OF_A_COMMAND.get(given.verb, OVERRIDE), ""
        if given.confirm_off:
            yield OVERRIDE, "it confirms that the machine is off"
    if given.force:
        yield OVERRIDE, "it has `force`"
    yield from _by_the_policy(given.policy)


def _by_the_policy(policy: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for section, keys in policy.items():
        if keys != {} and not (section == "verify" and keys.keys() == {"kernel"}):
            yield OVERRIDE, f"its policy or `params` set more than verify.kernel, under `{section}`"
    for step in policy.get("remediate", {}).get("steps", ()):
        yield _OF_A_METHOD[step.get("method") or "restart"], "its policy names a step that does that"
    if policy.get("fence", {}).get("enabled"):
        yield FENCE, "its policy turns fencing on"


def _by_the_run(given: Request | Command, run: Run) -> Iterator[tuple[str, str]]:
    if isinstance(given, Request):
        yield from _to_meet(run, given.action, given.by)
        if given.batch and is_a_rerun(run.underlying, given.action, given.canary, given.policy):
            yield STEER, "it would start a failed run anew"
    elif given.verb == "fence":
        yield from _to_meet(run, "reboot", given.by)
    elif given.verb == "retry":
        own = run.underlying
        yield own.retried_as, "that is what it would do again"
        ends_in_terminate = any(step.method == "terminate" for step in own.policy.remediate.steps)
        if own.action == "terminate" or (own.action == "reboot" and ends_in_terminate and not own.planned):
            yield "terminate", "its run's steps end in that"


def _to_meet(run: Run, action: Any, user: str) -> Iterator[tuple[str, str]]:
    """Joining a run can shorten its deadlines and start it past the breaker or a window. Upgrading one ends it."""
    if run.verification:
        yield STEER, "it would call off a verify"
    run = run.underlying
    for joined in filter(None, (run, run.next)):
        if strength(joined.action) > strength(action):
            yield joined.action, f"it would join a {joined.action}"
    if run.state == "parked" and (action == "reboot" or (action, run.action) == ("drain", "cordon")):
        yield STEER, "the node is parked, and it would end that"
    if action != "reboot":
        return
    if run.state == "queued" and run.may_terminate:
        yield "terminate", "it would start a run whose steps end in that"
    asked = run.demands.get("person")
    if asked and strength(asked.wants) < strength("reboot") and (theirs := asked.covers if asked.by == user else asked):
        held = "is under way" if run.state in UNDER_WAY else "holds it"
        yield STEER, f"it would return the node to service, and someone else's {theirs.wants} {held}"
