"""Gathers what a node's plan needs, and keeps one bad node or input from stopping the controller."""

from dataclasses import dataclass
from functools import partial

import structlog

from nodemend._decisions import reconcile
from nodemend._decisions.result import Context, Planned
from nodemend._decisions.scope import Exclusion
from nodemend._kube.cluster import Cluster
from nodemend._records.intake import Input, Request, Sightings
from nodemend._records.objects import Node
from nodemend._store import faults, shared_clock
from nodemend._store.connection import Redis
from nodemend.config.settings import Settings
from nodemend.providers._installed import provider_names
from nodemend.workers.controller.inputs import Inbox

log = structlog.get_logger()


@dataclass
class Settled:
    """A node's plan, with the inputs that it covers."""

    name: str
    uid: str
    planned: Planned
    inputs: dict[str, Input]  # by entry id
    wrote: bool = False


class Planner:
    def __init__(self, settings: Settings, redis: Redis, inbox: Inbox) -> None:
        self.skew = 0.0
        self.recheck_at: dict[str, float] = {}  # by node: when a rule will have lasted long enough
        self._settings, self._redis, self._inbox = settings, redis, inbox
        self._matching_since: dict[str, dict[str, float]] = {}

    def measure_skew(self, cluster: Cluster) -> None:
        """At most how far the API server's clock is ahead of Redis's; 0 if its whole seconds show no difference."""
        seconds, micros = self._redis.time()
        at_most = cluster.clock() + 1 - (seconds + micros / 1e6)
        self.skew = 0 if 0 <= at_most < 2 else at_most

    def context(self, name: str, last_seen: dict[str, float] | None = None) -> Context:
        since = self._matching_since.get(name, {})
        return Context(self._settings, provider_names(), shared_clock.now(), self.skew, last_seen or {}, since)

    def plan(self, name: str, node: Node | None) -> Settled:
        inputs = self._inbox.next_for(name)
        heard = node is not None and any(isinstance(given, Sightings) for given in inputs.values())
        context = self.context(name, faults.last_seen(self._redis, name) if heard else None)
        try:
            planned = reconcile.plan(name, node, list(inputs.values()), context)
        except Exception:
            log.exception("cannot plan for the node", node=name)
            planned = self._without_poison(name, node, inputs, context)
        self.recheck_at.pop(name, None)
        self._matching_since.pop(name, None)
        if planned.recheck:
            self.recheck_at[name] = planned.recheck
        if planned.matching_since:
            self._matching_since[name] = planned.matching_since
        return Settled(name, node.uid if node else "", planned, inputs)

    def _without_poison(self, name: str, node: Node | None, inputs: dict[str, Input], context: Context) -> Planned:
        """Those that cannot be used leave `inputs`."""
        plan, planned = partial(reconcile.plan, name, node, context=context), Planned(name, context.now)
        usable: list[Input] = []
        unusable: list[Input] = []
        for entry_id, given in list(inputs.items()):
            try:
                planned = plan([*usable, given])
                usable.append(given)
            except Exception as error:
                self._inbox.set_aside(inputs.pop(entry_id), entry_id, error)
                unusable.append(given)
        for given in unusable:
            if isinstance(given, Request):
                planned.skip(given, Exclusion("InvalidRequest", "the controller cannot use it; its log says why"))
        return planned
