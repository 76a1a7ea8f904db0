"""The frame around every stage: claim the lease, look, decide, write, then go on or park.

This is the one place where a stage's exceptions become outcomes.
"""

import random
from dataclasses import dataclass, field

import msgspec
import structlog

from nodemend._decisions.runs import progress
from nodemend._decisions.runs.interruptions import interruption
from nodemend._decisions.stages.verdicts import Interest, LetGo, Memo, Send, Sent, Verdict, Wait
from nodemend._kube.api import ApiError, ConflictError
from nodemend._records.objects import Node
from nodemend._records.run import STAGES, Outcome, Run, UnreadableError
from nodemend._store import metrics, schedule, shared_clock
from nodemend._store.connection import Redis
from nodemend._text import printable, shorten
from nodemend.tasks.messages import DONE, FAILED, GOES_ON, STOPPED, WAITING, Result, Ticket
from nodemend.tasks.runtime import Runtime
from nodemend.tasks.step import MovedOnError, Step, Work

log = structlog.get_logger()

_LOOKS = 6  # in one task: conflicts, and writes that leave the run in its stage
_ERRORS_BEFORE_TIMEOUT = 3  # so that one failed request at the deadline does not fail finished work
_BACKOFF_FIRST, _BACKOFF_MOST = 0.5, 30.0


@dataclass
class Ending:
    kind: str
    text: str
    due_in: float = 0
    code: str = ""
    message: str = ""
    interest: Interest = field(default_factory=Interest)


class Attempt:
    def __init__(self, runtime: Runtime, ticket: Ticket, stage: str, work: Work, *, timing_out: bool = False) -> None:
        self._runtime, self._ticket, self._stage, self._work = runtime, ticket, stage, work
        self._timing_out = timing_out
        self._name = ticket.node.name
        self._memo = Memo(run=ticket.run)
        self._attached: list[str] = []
        self._took: dict[str, float] = {}  # by stage: those that this attempt's write ended
        self.timed_out = ""  # the timeout's message, if it was applied

    def run(self) -> Result:
        """Raises only if Redis is away, and then the lease lapses."""
        runtime, ticket = self._runtime, self._ticket
        claimed = schedule.renew(runtime.redis, self._name, ticket.token, runtime.lease)
        if claimed is None:
            return Result(ticket, STOPPED, ticket.farewell or f"{self._name}: this message is out of date")
        memo, self._attached = claimed
        stored = msgspec.json.encode(memo)
        self._memo = memo if memo.run == ticket.run else self._memo
        with runtime.renewing(self._name, ticket.token):
            ending = self._settle()
        with runtime.redis.pipeline(transaction=False) as pipeline:
            self._measure(pipeline, ending)
            if msgspec.json.encode(self._memo) != stored:
                schedule.keep(pipeline, self._name, ticket.token, self._memo)
            if ending.kind != GOES_ON:
                said = (ending.code, ending.message, ending.interest)
                schedule.park(
                    pipeline, ticket.token, ending.due_in, schedule.Report(self._name, ticket.run, self._stage, *said)
                )
            pipeline.execute()
        return Result(ticket, ending.kind, ending.text)

    def _measure(self, redis: Redis, ending: Ending) -> None:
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

    def _settle(self) -> Ending:
        stale = self._timing_out or self._ticket.node.version < self._memo.node_version
        for _ in range(_LOOKS):
            try:
                if stale and not self._read_node():
                    return self._stopped("the Node is gone")
                if ending := self._look():
                    return ending
                stale = False
            except (ConflictError, MovedOnError):
                stale = True
            except UnreadableError as error:
                return self._stopped(str(error))
            except ApiError as error:
                return self._retry(error)
        return self._retry(RuntimeError("the Node keeps changing"))

    def _drop_unwritten(self) -> None:
        """The record then names an earlier stage, from which the controller sends the chain again."""
        self._memo.write_each |= self._ticket.unwritten is not None
        self._ticket.unwritten, self._ticket.took = None, {}

    def _read_node(self) -> bool:
        self._drop_unwritten()
        node = self._runtime.cluster.node(self._name)
        if node is None or node.uid != self._ticket.node.uid:
            return False
        self._ticket.node = node
        return True

    def _step(self, node: Node) -> Step:
        return Step(self._runtime, node, self._memo, self._attached, self._ticket.unwritten)

    def _look(self) -> Ending | None:
        """None asks for another look at once."""
        step = self._step(self._ticket.node)
        if ending := self._not_ours(step):
            return ending
        overdue = self._timing_out and progress.overdue(step.run, step.now)
        try:
            verdict = self._work(step)
            self._memo.errors = 0
        except (ConflictError, MovedOnError):
            raise
        except Exception as error:  # a provider can raise anything
            if not overdue or self._memo.errors < _ERRORS_BEFORE_TIMEOUT:
                return self._retry(error)
            verdict = _retrying(error)
        if overdue and isinstance(verdict, Wait):
            progress.time_out(step.change, verdict)
            self._write(step)
            self.timed_out = step.change.notices[0].message
        else:
            progress.apply(step.change, verdict)
            can_wait = progress.write_can_wait(step.change, verdict) and not (self._timing_out or self._memo.write_each)
            self._pass_on(step) if can_wait else self._write(step)
        ending, before = self._ending(step, verdict), step.change.before
        if before and ending and ending.kind in (GOES_ON, DONE, FAILED):
            (self._ticket.took if self._ticket.unwritten else self._took)[self._stage] = max(step.now - before.since, 0)
        return ending

    def _pass_on(self, step: Step) -> None:
        self._ticket.node, self._ticket.unwritten = step.node, step.change.unwritten()

    def _write(self, step: Step) -> None:
        ticket = self._ticket
        ticket.node = step.commit()
        self._took |= ticket.took
        ticket.unwritten, ticket.took = None, {}

    def _not_ours(self, step: Step) -> Ending | None:
        """Messages come twice and late, and the controller or a person may have moved the run meanwhile."""
        run = step.change.run
        if run is None or run.id != self._ticket.run or run.state != "running" or run.stage is None:
            return self._stopped("the run is no longer running")
        if why := interruption(step.change):
            return self._stopped(why)
        if STAGES.index(run.stage) > STAGES.index(self._stage):
            return Ending(GOES_ON, f"{self._name}: done earlier")
        return Ending(STOPPED, run.message) if run.stage != self._stage else None

    def _ending(self, step: Step, verdict: Verdict) -> Ending | None:
        change, run = step.change, step.change.run
        if run is None or run.id != self._ticket.run:
            return self._over(change.memory.outcomes[-1])
        if run.state != "running" or run.stage is None:
            return self._over(run)
        if STAGES.index(run.stage) > STAGES.index(self._stage):
            return Ending(GOES_ON, self.timed_out or f"{self._name}: {getattr(verdict, 'message', '')}")
        if isinstance(verdict, LetGo) and not self._ticket.node.metadata.finalizers:
            return Ending(DONE, f"{self._name}: the Node is gone", due_in=self._runtime.lease)
        if isinstance(verdict, Send | Sent | LetGo):
            return None
        if isinstance(verdict, Wait) and not self.timed_out:
            return self._waiting(step, verdict, min(verdict.recheck or float("inf"), run.deadline - shared_clock.now()))
        return Ending(WAITING, run.message)

    def _over(self, end: Run | Outcome) -> Ending:
        kind, text = (FAILED, f"{end.code}: {end.message}") if end.state == "failed" else (DONE, end.message)
        return Ending(kind, text, due_in=self._runtime.lease)

    def _waiting(self, step: Step, wait: Wait, due_in: float) -> Ending:
        message = progress.describe(step.change, wait)
        if (said := f"{self._stage} {wait.code}") not in self._memo.announced and wait.warn is None:
            self._memo.announced.add(said)
            log.info(message, code=wait.code)
        return Ending(WAITING, f"{wait.code}: {message}", max(due_in, 0), wait.code, message, wait.interest)

    def _retry(self, error: Exception) -> Ending:
        self._drop_unwritten()
        step, wait = self._step(self._ticket.node), _retrying(error)
        if ending := self._not_ours(step):
            return ending
        if not isinstance(error, ApiError) and not self._memo.errors:
            log.warning("a step failed", exc_info=error)
        progress.apply(step.change, wait)
        step.announce()
        backoff = min(_BACKOFF_FIRST * 2 ** min(self._memo.errors, 10), _BACKOFF_MOST) * random.uniform(0.5, 1)
        self._memo.errors += 1
        left = step.run.deadline - shared_clock.now()
        return self._waiting(step, wait, min(backoff, left) if left > 0 else min(backoff, self._runtime.lease))

    def _stopped(self, why: str) -> Ending:
        """The controller sees the same on its watch, and takes the run off the schedule or wakes it."""
        return Ending(STOPPED, f"{self._name}: {why}", due_in=self._runtime.lease)


def _retrying(error: Exception) -> Wait:
    known = isinstance(error, ApiError)
    text = str(error) if known else shorten(printable(f"{type(error).__name__}: {error}"), 400)
    return Wait("StageRetrying", "retrying after errors", (text,), warn=str(getattr(error, "status", type(error))))
