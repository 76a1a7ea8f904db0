"""Answers what is asked of the whole fleet: pause and resume, selectors, previews, permissions."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import structlog
from msgspec.structs import replace
from redis import RedisError

from nodemend._decisions import reconcile
from nodemend._decisions.node_patch import NodePatch
from nodemend._kube import permissions
from nodemend._kube.api import ApiError
from nodemend._records.intake import FLEET, Command, Input, Query, Reply, Request
from nodemend._records.reports import Preview
from nodemend._store import intake, shared_clock
from nodemend._text import clock
from nodemend._values.selectors import matches
from nodemend.workers.controller.budget import BudgetLedger
from nodemend.workers.controller.cache import Cache
from nodemend.workers.controller.inputs import Inputs
from nodemend.workers.controller.previews import Previewer, begin_preview
from nodemend.workers.controller.reconciler import Reconciler
from nodemend.workers.startup import Connections

log = structlog.get_logger()


class Queries:
    def __init__(
        self,
        connections: Connections,
        cache: Cache,
        inputs: Inputs,
        budget: BudgetLedger,
        reconciler: Reconciler,
        namespace: str,
    ) -> None:
        self._cluster, self._redis, self._namespace = connections.cluster, connections.redis, namespace
        self._cache, self._inputs, self._budget, self._reconciler = cache, inputs, budget, reconciler
        self._pool = ThreadPoolExecutor(2)  # for answers that take requests to the API server

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def serve(self) -> None:
        for entry_id, given in list(self._inputs.pending.get(FLEET, {}).items()):
            try:
                if not self._serve(given):
                    continue
            except ValueError as error:  # a client checks the selector, but anything can write to Redis
                intake.answer(self._redis, given.id, Reply(refusal=str(error)))
            intake.remove(self._redis, entry_id)
            self._inputs.done(FLEET, [entry_id])

    def _serve(self, given: Input) -> bool:
        """False if it has to wait: a pause is acknowledged only once the ledger has it."""
        match given:
            case Command(verb="pause" | "resume"):
                text = _pause_text(given)
                if not self._budget.set_pause(text, given.id, given.at):
                    return False
                log.info(text or f"resumed by {given.by}")
                intake.answer(self._redis, given.id, Reply())
            case Query(about="nodes"):
                names = [
                    name for name, entry in self._cache.entries.items() if matches(given.selector, entry.node.labels)
                ]
                intake.answer(self._redis, given.id, Reply(names=sorted(names)))
            case Query(about="preview", request=Request() as request):
                self._pool.submit(self._complete, given.id, self._preview(request, given.names))
            case Query(about="permissions"):
                self._pool.submit(self._permissions, given.id)
            case _:
                raise ValueError("this controller does not know that question; it may be older than the client")
        return True

    def _preview(self, request: Request, names: list[str]) -> list[tuple[Preview, NodePatch | None, list[str]]]:
        """The same decisions and admission as for real requests, on drafts that are then thrown away."""
        reconciler, results, now = self._reconciler, {}, shared_clock.now()
        for number, name in enumerate(names):
            context = reconciler.decider.context(name)
            asked = replace(request, node=name, at=now - context.skew + number / 1e6)
            results[name] = reconcile.reconcile(name, self._cache.node(name), [asked], context)
        drafts = {name: result.patch for name, result in results.items() if result.patch}
        waiting = reconciler.waiting({})
        waiting |= {name: (c.node, c.run) for name, c in drafts.items() if c.run and c.run.state == "queued"}
        held = self._budget.would_admit(waiting, self._cache.fleet_state(drafts)).held
        return [
            (
                begin_preview(result, request, held.get(name)),
                result.patch,
                self._cache.attachments.volumes(name),
            )
            for name, result in results.items()
        ]

    def _complete(self, reply_to: str, begun: list[tuple[Preview, NodePatch | None, list[str]]]) -> None:
        previewer = Previewer(self._cluster)
        self._answer(reply_to, Reply(previews=[previewer.complete(*one) for one in begun]))

    def _permissions(self, reply_to: str) -> None:
        try:
            reply = Reply(names=permissions.missing(self._cluster.api, "controller", self._namespace))
        except ApiError as error:
            reply = Reply(refusal=str(error))
        self._answer(reply_to, reply)

    def _answer(self, reply_to: str, reply: Reply) -> None:
        with suppress(RedisError):
            intake.answer(self._redis, reply_to, reply)


def _pause_text(command: Command) -> str | None:
    if command.verb == "resume":
        return None
    text = f"paused by {command.by} at {clock(command.at, 0)}"
    return f"{text} ({command.reason})" if command.reason else text
