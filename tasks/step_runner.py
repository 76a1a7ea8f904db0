"""The frame around every stage: claim the lease, look, decide, write, then go on or park.

This is the one place where a stage's exceptions become outcomes.
"""

import random
from dataclasses import dataclass, field

import msgspec
import structlog

from nodemend._decisions.runs import progress
from nodemend._decisions.runs.interruptions import interruption
from nodemend._decisions.stages.verdicts import RemoveFinalizers, Send, Sent, StepCache, Verdict, Wait, WakeOn
from nodemend._kube.api import ApiError, ConflictError
from nodemend._records.objects import Node
from nodemend._records.run import STAGES, Outcome, Run, UnreadableError
from nodemend._store import metrics, schedule, shared_clock
from nodemend._store.connection import Redis
from nodemend._text import printable, shorten
from nodemend.tasks.messages import DONE, FAILED, GOES_ON, STOPPED, WAITING, StepMessage, TaskResult
from nodemend.tasks.runtime import Runtime
from nodemend.tasks.step import NodeChangedError, Step, Work

log = structlog.get_logger()

_LOOKS = 6  # in one task: conflicts, and writes that leave the run in its stage
_ERRORS_BEFORE_TIMEOUT = 3  # so that one failed request at the deadline does not fail finished work
_BACKOFF_FIRST, _BACKOFF_MOST = 0.5, 30.0


@dataclass
class StepResult:
    kind: str
    text: str
    due_in: float = 0
    code: str = ""
    message: str = ""
    wake_on: WakeOn = field(default_factory=WakeOn)


class StepRunner:
    def __init__(
        self, runtime: Runtime, message: StepMessage, stage: str, work: Work, *, timing_out: bool = False
    ) -> None:
        self._runtime, self._message, self._stage, self._work = runtime, message, stage, work
        self._timing_out = timing_out
        self._name = message.node.name
        self._cache = StepCache(run=message.run)
        self._attached: list[str] = []
        self._took: dict[str, float] = {}  # by stage: those that this attempt's write ended
        self.timed_out = ""  # the timeout's message, if it was applied

    def run(self) -> TaskResult:
        """Raises only if Redis is away, and then the lease lapses."""
        runtime, message = self._runtime, self._message
        claimed = schedule.renew(runtime.redis, self._name, message.token, runtime.lease)
        if claimed is None:
            return TaskResult(message, STOPPED, message.closing_text or f"{self._name}: this message is out of date")
        cache, self._attached = claimed
        stored = msgspec.json.encode(cache)
        self._cache = cache if cache.run == message.run else self._cache
        with runtime.renewing(self._name, message.token):
            ending = self._settle()
        with runtime.redis.pipeline(transaction=False) as pipeline:
            self._measure(pipeline, ending)
            if msgspec.json.encode(self._cache) != stored:
                schedule.keep(pipeline, self._name, message.token, self._cache)
            if ending.kind != GOES_ON:
                said = (ending.code, ending.message, ending.wake_on)
                schedule.requeue_after(
                    pipeline,
                    message.token,
                    ending.due_in,
                    schedule.StepReport(self._name, message.run, self._stage, *said),
                )
            pipeline.execute()
        return TaskResult(message, ending.kind, ending.text)

    def _measure(self, redis: Redis, ending: StepResult) -> None:
        """Only the worker whose conditional write ended a stage observes it, so several never count it twice."""
        result = "timeout" if self.timed_out else "failed" if ending.kind == FAILED else "done"
        for stage, seconds in self._took.items():
            metrics.STAGE_DURATION.observe(redis, seconds, stage, result if stage == self._stage else "done")
        if self.timed_out:
            metrics.STAGE_TIMEOUTS.add(redis, self._stage)
        if ending.code:
            metrics.STAGE_RETRIES.add(redis, self._stage, ending.code)
        if ending.code == "StageRetrying":
            metrics.STAGE_ERRORS.add(redis, self._stage)

    def _settle(self) -> StepResult:
        stale = self._timing_out or self._message.node.version < self._cache.node_version
        for _ in range(_LOOKS):
            try:
                if stale and not self._read_node():
                    return self._stopped("the Node is gone")
                if ending := self._look():
                    return ending
                stale = False
            except (ConflictError, NodeChangedError):
                stale = True
            except UnreadableError as error:
                return self._stopped(str(error))
            except ApiError as error:
                return self._retry(error)
        return self._retry(RuntimeError("the Node keeps changing"))

    def _drop_deferred(self) -> None:
        """The record then names an earlier stage, from which the controller sends the chain again."""
        self._cache.write_each |= self._message.deferred is not None
        self._message.deferred, self._message.took = None, {}

    def _read_node(self) -> bool:
        self._drop_deferred()
        node = self._runtime.cluster.node(self._name)
        if node is None or node.uid != self._message.node.uid:
            return False
        self._message.node = node
        return True

    def _step(self, node: Node) -> Step:
        return Step(self._runtime, node, self._cache, self._attached, self._message.deferred)

    def _look(self) -> StepResult | None:
        """None asks for another look at once."""
        step = self._step(self._message.node)
        if ending := self._not_ours(step):
            return ending
        overdue = self._timing_out and progress.overdue(step.run, step.now)
        try:
            verdict = self._work(step)
            self._cache.errors = 0
        except (ConflictError, NodeChangedError):
            raise
        except Exception as error:  # a provider can raise anything
            if not overdue or self._cache.errors < _ERRORS_BEFORE_TIMEOUT:
                return self._retry(error)
            verdict = _retrying(error)
        if overdue and isinstance(verdict, Wait):
            progress.time_out(step.patch, verdict)
            self._write(step)
            self.timed_out = step.patch.events[0].message
        else:
            progress.apply(step.patch, verdict)
            can_wait = progress.write_can_wait(step.patch, verdict) and not (self._timing_out or self._cache.write_each)
            self._pass_on(step) if can_wait else self._write(step)
        ending, before = self._ending(step, verdict), step.patch.before
        if before and ending and ending.kind in (GOES_ON, DONE, FAILED):
            (self._message.took if self._message.deferred else self._took)[self._stage] = max(
                step.now - before.since, 0
            )
        return ending

    def _pass_on(self, step: Step) -> None:
        self._message.node, self._message.deferred = step.node, step.patch.deferred()

    def _write(self, step: Step) -> None:
        message = self._message
        message.node = step.commit()
        self._took |= message.took
        message.deferred, message.took = None, {}

    def _not_ours(self, step: Step) -> StepResult | None:
        """Messages come twice and late, and the controller or a person may have moved the run meanwhile."""
        run = step.patch.run
        if run is None or run.id != self._message.run or run.state != "running" or run.stage is None:
            return self._stopped("the run is no longer running")
        if why := interruption(step.patch):
            return self._stopped(why)
        if STAGES.index(run.stage) > STAGES.index(self._stage):
            return StepResult(GOES_ON, f"{self._name}: done earlier")
        return StepResult(STOPPED, run.message) if run.stage != self._stage else None

    def _ending(self, step: Step, verdict: Verdict) -> StepResult | None:
        patch, run = step.patch, step.patch.run
        if run is None or run.id != self._message.run:
            return self._over(patch.memory.outcomes[-1])
        if run.state != "running" or run.stage is None:
            return self._over(run)
        if STAGES.index(run.stage) > STAGES.index(self._stage):
            return StepResult(GOES_ON, self.timed_out or f"{self._name}: {getattr(verdict, 'message', '')}")
        if isinstance(verdict, RemoveFinalizers) and not self._message.node.metadata.finalizers:
            return StepResult(DONE, f"{self._name}: the Node is gone", due_in=self._runtime.lease)
        if isinstance(verdict, Send | Sent | RemoveFinalizers):
            return None
        if isinstance(verdict, Wait) and not self.timed_out:
            return self._waiting(step, verdict, min(verdict.recheck or float("inf"), run.deadline - shared_clock.now()))
        return StepResult(WAITING, run.message)

    def _over(self, end: Run | Outcome) -> StepResult:
        kind, text = (FAILED, f"{end.code}: {end.message}") if end.state == "failed" else (DONE, end.message)
        return StepResult(kind, text, due_in=self._runtime.lease)

    def _waiting(self, step: Step, wait: Wait, due_in: float) -> StepResult:
        message = progress.describe(step.patch, wait)
        if (said := f"{self._stage} {wait.code}") not in self._cache.announced and wait.warn is None:
            self._cache.announced.add(said)
            log.info(message, code=wait.code)
        return StepResult(WAITING, f"{wait.code}: {message}", max(due_in, 0), wait.code, message, wait.wake_on)

    def _retry(self, error: Exception) -> StepResult:
        self._drop_deferred()
        step, wait = self._step(self._message.node), _retrying(error)
        if ending := self._not_ours(step):
            return ending
        if not isinstance(error, ApiError) and not self._cache.errors:
            log.warning("a step failed", exc_info=error)
        progress.apply(step.patch, wait)
        step.announce()
        backoff = min(_BACKOFF_FIRST * 2 ** min(self._cache.errors, 10), _BACKOFF_MOST) * random.uniform(0.5, 1)
        self._cache.errors += 1
        left = step.run.deadline - shared_clock.now()
        return self._waiting(step, wait, min(backoff, left) if left > 0 else min(backoff, self._runtime.lease))

    def _stopped(self, why: str) -> StepResult:
        """The controller sees the same on its watch, and takes the run off the schedule or wakes it."""
        return StepResult(STOPPED, f"{self._name}: {why}", due_in=self._runtime.lease)


def _retrying(error: Exception) -> Wait:
    known = isinstance(error, ApiError)
    text = str(error) if known else shorten(printable(f"{type(error).__name__}: {error}"), 400)
    return Wait("StageRetrying", "retrying after errors", (text,), warn=str(getattr(error, "status", type(error))))
