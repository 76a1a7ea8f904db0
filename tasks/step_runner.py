"""One step of a run, in any stage: claim the lease, observe, decide, write, then go on or requeue.

A message is only a nudge, and may come twice, late or never. So the runner believes the record on the Node and not the
message, and every write is conditional: after a conflict it reads the Node and looks again. A run that has to wait is
requeued in the due set, and occupies no worker. This is the one place where a stage's exceptions become outcomes.
"""

import math
import random
from contextlib import closing
from dataclasses import dataclass

import msgspec
import structlog
from redis import RedisError

from nodemend._decisions import node_records
from nodemend._decisions.runs import deadlines, progress
from nodemend._decisions.runs.interruptions import interruption
from nodemend._decisions.stages import table
from nodemend._decisions.stages.verdicts import (
    CallsDone,
    Done,
    JobMoved,
    PowerOff,
    Proved,
    RecordIntent,
    RemoveFinalizers,
    SendSignal,
    Verdict,
    Wait,
    retrying,
)
from nodemend._kube.api import ApiError, ConflictError
from nodemend._records.base import UnreadableError
from nodemend._records.jobs import OPEN, JobRun
from nodemend._records.memory import Outcome
from nodemend._records.run import Boot, Run
from nodemend._records.steps import StepCache, StepMessage, StepReport
from nodemend._store import metrics, schedule, shared_clock
from nodemend._store.connection import Redis
from nodemend._values.codes import Code, EventReason
from nodemend.tasks.messages import TaskResult, TaskState
from nodemend.tasks.provider_calls import Caller, describe_error
from nodemend.tasks.runtime import Runtime
from nodemend.tasks.step import NodeChangedError, Observe, Step, alike

log = structlog.get_logger()

_LOOKS = 6  # in one task: conflicts, and writes that leave the run in its stage
_ERRORS_BEFORE_TIMEOUT = 3  # so that one failed request at the deadline does not fail finished work
_BACKOFF_FIRST, _BACKOFF_MOST = 0.5, 30.0
_FENCES: dict[str, str] = {EventReason.PODS_FREED: "freed", EventReason.FENCE_UNPROVED: "no_proof"}


@dataclass
class StepResult:
    state: TaskState
    text: str
    due_in: float = 0  # seconds, unless the chain goes on
    wait: StepReport | None = None


class StepRunner:
    def __init__(
        self,
        runtime: Runtime,
        message: StepMessage,
        stage: str,
        observe: Observe,
        next_in_chain: str | None,
        *,
        timing_out: bool,
    ) -> None:
        self.message = message
        self.timed_out = ""  # the timeout's message, if it was applied
        self._runtime, self._stage, self._observe = runtime, stage, observe
        self._next_in_chain, self._timing_out = next_in_chain, timing_out
        self._name = message.node.name
        self._cache, self._caller = StepCache(run=message.run), Caller(runtime.call_log)
        self._attached: list[str] = []
        self._step_index = 0  # of the ladder, as this look found it
        self._took: dict[str, float] = {}  # by stage: those that this step's write ended
        self._fences: list[str] = []  # the results that it wrote

    def run(self) -> TaskResult:
        """Raises only if Redis is away, and then the lease lapses."""
        runtime, message = self._runtime, self.message
        claimed = schedule.renew(runtime.redis, self._name, message.token, runtime.lease)
        if claimed is None:
            if message.closing_text and (ended := node_records.read_run(message.node)):
                runtime.machines.clean_up(message.node, ended)
            text = message.closing_text or f"{self._name}: this message is out of date"
            return TaskResult(message, TaskState.STOPPED, text)
        cache, self._attached = claimed
        stored = msgspec.json.encode(cache)
        if cache.run == message.run:
            self._cache = cache
        with runtime.renewing(self._name, message.token), closing(self._caller):
            result = self._look_until_settled()
        with runtime.redis.pipeline(transaction=False) as pipeline:
            self._measure(pipeline, result)
            if msgspec.json.encode(self._cache) != stored:
                schedule.save_cache(pipeline, self._name, message.token, self._cache)
            if result.state != TaskState.GOES_ON:
                schedule.requeue_after(pipeline, message.token, result.due_in, result.wait or self._report())
            pipeline.execute()
        return TaskResult(message, result.state, result.text)

    def _look_until_settled(self) -> StepResult:
        stale = self._timing_out or self.message.node.version < self._cache.node_version
        for _ in range(_LOOKS):
            try:
                if stale and not self._read_node():
                    return self._stopped("the Node is gone")
                if result := self._look():
                    return result
                stale = False
            except (ConflictError, NodeChangedError):
                stale = True
            except UnreadableError as error:
                return self._stopped(str(error))
            except RedisError:
                raise
            except Exception as error:  # whatever one Node holds, its run backs off and says why
                return self._retry(error)
        return self._retry(RuntimeError("the Node keeps changing"))

    def _look(self) -> StepResult | None:
        """None asks for another look at once."""
        step = self._step()
        if result := self._not_ours(step):
            return result
        self._step_index = step.run.step_index
        overdue = self._timing_out and deadlines.overdue(step.run, step.now)
        try:
            seen = self._observe(step)
            verdict = table.BY_NAME[self._stage].decide(step.node, step.run, seen, step.now)
        except (ConflictError, NodeChangedError):
            raise
        except Exception as error:  # a provider's `prepare` can raise anything
            if not overdue or self._cache.errors < _ERRORS_BEFORE_TIMEOUT:
                return self._retry(error)
            verdict = _retrying(error)
        if not (_is_retry(verdict) or isinstance(verdict, RecordIntent)):
            self._cache.errors = 0
        self._apply(step, verdict, overdue=overdue)
        result = self._result(step, verdict)
        if result and result.state != TaskState.WAITING:
            self._note_duration(step)
            assert step.patch.before is not None
            self._runtime.machines.clean_up(step.node, step.patch.before)
        return result

    def _apply(self, step: Step, verdict: Verdict, *, overdue: bool) -> None:
        if overdue and isinstance(verdict, Wait) and not verdict.stops_clock:
            deadlines.time_out(step.patch, verdict)
            self._write(step)
            self.timed_out = step.patch.events[0].message
            return
        progress.apply(step.patch, verdict)
        if isinstance(verdict, JobMoved):
            self._write_job(step, verdict.job)
            return
        may_defer = not (self._timing_out or self._cache.write_each)
        if may_defer and progress.write_can_wait(step.patch, verdict, self._next_in_chain):
            self.message.node, self.message.deferred = step.node, step.patch.deferred()
        else:
            self._write(step)

    def _write_job(self, step: Step, job: JobRun) -> None:
        self._write(step)
        if job.result not in OPEN:
            metrics.JOBS.add(self._runtime.redis, job.name, job.result)
        if job.result == "timed_out":
            self.timed_out = step.patch.events[0].message

    def _write(self, step: Step) -> None:
        message = self.message
        message.node = step.commit()
        self._took |= message.took
        self._fences += filter(None, (_FENCES.get(event.reason) for event in step.patch.events))
        message.deferred, message.took = None, {}

    def _drop_deferred(self) -> None:
        """The record then names an earlier stage, from which the controller sends the chain again."""
        self._cache.write_each |= self.message.deferred is not None
        self.message.deferred, self.message.took = None, {}

    def _read_node(self) -> bool:
        old, node = self.message.node, self._runtime.cluster.node(self._name)
        # A cordon is followed by a taint and by opt-outs. Those undo no drain, but a taint can undo a verify.
        draining = table.is_after("remediate", self._stage)
        if not (node and draining and alike(old, node)):
            self._drop_deferred()
        if node is None or node.uid != old.uid:
            return False
        self.message.node = node
        return True

    def _step(self) -> Step:
        message = self.message
        boot = Boot.model_validate_json(message.boot) if message.boot else None
        step = Step(self._runtime, message.node, self._cache, self._attached, self._caller, message.deferred, boot)
        step.api_server_away_at = message.api_server_away_at
        return step

    def _not_ours(self, step: Step) -> StepResult | None:
        """The controller, a person or an earlier copy of this message may have moved the run meanwhile."""
        run = step.patch.run
        if run is None or run.id != self.message.run or run.state != "running" or run.stage is None:
            return self._stopped("the run is no longer running")
        if why := interruption(step.patch):
            return self._stopped(why)
        if table.is_after(run.stage, self._stage):
            return self._goes_on(f"{self._name}: done earlier")
        if run.stage != self._stage:
            return StepResult(TaskState.STOPPED, run.message)
        return None

    def _result(self, step: Step, verdict: Verdict) -> StepResult | None:
        run = step.patch.run
        if run is None or run.id != self.message.run:
            return self._over(step.patch.memory.outcomes[-1])
        if run.state != "running" or run.stage is None:
            return self._over(run)
        if table.is_after(run.stage, self._stage):
            said = f"{self._name}: {verdict.message}" if isinstance(verdict, Done) else self.timed_out
            return self._goes_on(said or run.message)
        if isinstance(verdict, PowerOff | Proved):
            return None
        if run.step_index > self._step_index:
            return StepResult(TaskState.FAILED, f"{run.code}: {run.message}")
        if isinstance(verdict, RemoveFinalizers) and not self.message.node.metadata.finalizers:
            return StepResult(TaskState.DONE, f"{self._name}: the Node is gone", self._runtime.lease)
        if isinstance(verdict, SendSignal | RecordIntent | CallsDone | JobMoved | RemoveFinalizers):
            return None
        if isinstance(verdict, Wait) and not self.timed_out:
            return self._waiting(step, verdict)
        return StepResult(TaskState.WAITING, run.message)  # it went back, or its timeout gave it more time

    def _goes_on(self, text: str) -> StepResult:
        """A chain ends early if a stronger action has joined its run. Then the run is due for a new one."""
        return StepResult(TaskState.GOES_ON if self._next_in_chain else TaskState.DONE, text)

    def _over(self, end: Run | Outcome) -> StepResult:
        if end.state == "failed":
            return StepResult(TaskState.FAILED, f"{end.code}: {end.message}", self._runtime.lease)
        return StepResult(TaskState.DONE, end.message, self._runtime.lease)

    def _stopped(self, why: str) -> StepResult:
        """The controller sees the same on its watch, and takes the run off the schedule or wakes it."""
        return StepResult(TaskState.STOPPED, f"{self._name}: {why}", self._runtime.lease)

    def _retry(self, error: Exception) -> StepResult:
        self._drop_deferred()
        step, wait = self._step(), _retrying(error)
        if result := self._not_ours(step):
            return result
        if not isinstance(error, ApiError) and not self._cache.errors:
            log.warning("a step failed", exc_info=error)
        self._step_index = step.run.step_index
        progress.apply(step.patch, wait)
        step.write_events()
        return self._waiting(step, wait)

    def _waiting(self, step: Step, wait: Wait) -> StepResult:
        why, report = deadlines.describe(step.patch, wait), self._report()
        why.apply_to(report)
        report.code, report.wake_on = wait.code, wait.wake_on
        if (said := f"{self._stage} {wait.code}") not in self._cache.announced and wait.warn is None:
            self._cache.announced.add(said)
            log.info(why.message, code=wait.code)
        return StepResult(TaskState.WAITING, f"{wait.code}: {why.message}", self._due_in(step.run, wait), report)

    def _due_in(self, run: Run, wait: Wait) -> float:
        left, seconds = run.deadline - shared_clock.now(), wait.recheck or math.inf
        if _is_retry(wait):
            seconds = min(_BACKOFF_FIRST * 2 ** min(self._cache.errors, 10), _BACKOFF_MOST) * random.uniform(0.5, 1)
            self._cache.errors += 1
        if left > 0:
            return min(seconds, left)
        if wait.code == Code.POWER_ON_OWED and wait.recheck:
            return wait.recheck
        if wait.after_own_error or not deadlines.deadline_counts(run):
            return min(seconds, self._runtime.lease)
        return 0  # for the timeout task

    def _report(self) -> StepReport:
        return StepReport(node=self._name, run=self.message.run, stage=self._stage, step=self._step_index)

    def _note_duration(self, step: Step) -> None:
        assert step.patch.before is not None
        took = self.message.took if self.message.deferred else self._took
        took[self._stage] = max(step.now - step.patch.before.since, 0)

    def _measure(self, redis: Redis, result: StepResult) -> None:
        """Only the worker whose conditional write ended a stage observes it, so several never count it twice."""
        ended = {}
        if self.timed_out:
            ended[self._stage] = "timeout"
            metrics.STAGE_TIMEOUTS.add(redis, self._stage)
        elif result.state == TaskState.FAILED:
            ended[self._stage] = "failed"
        for stage, seconds in self._took.items():
            metrics.STAGE_DURATION.observe(redis, seconds, stage, ended.get(stage, "done"))
        for fence_result in self._fences:
            metrics.FENCES.add(redis, fence_result)
        if result.wait:
            metrics.STAGE_RETRIES.add(redis, self._stage, result.wait.code)
            if result.wait.code == Code.STAGE_RETRYING:
                metrics.STAGE_ERRORS.add(redis, self._stage)


def _retrying(error: Exception) -> Wait:
    return retrying(describe_error(error), cause=str(getattr(error, "status", type(error))))


def _is_retry(verdict: Verdict) -> bool:
    return isinstance(verdict, Wait) and verdict.code == Code.STAGE_RETRYING
