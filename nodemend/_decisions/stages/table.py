"""The stages of a run, in their order. No other file gives that order.

The chain, the timeout task, the finalizers, the labels, the metrics and the previews all derive from `STAGES`. A stage
is a row here, a decision file beside this one, and a task file of its name in `tasks/`. Decision files do not import
this one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nodemend._decisions.stages import check, detach_volumes, drain, fence, jobs, remediate, restore, verify
from nodemend._decisions.stages.verdicts import Verdict
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._records.snapshots import Policy
from nodemend._records.versions import FIRST
from nodemend._values.actions import Action
from nodemend._values.codes import Code, EventReason


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: str
    since: int  # the format version that has it; a run that was opened with a lower one passes it over
    actions: tuple[Action, ...]
    finalizer: str | None  # on the Node from the start of the run until this stage is done
    deadline: str  # the section of the policy whose `timeout` it has
    decide: Callable[[Node, Run, Any, float], Verdict]  # from what its task observed, and the time
    doing: str  # what the status says as it begins
    code: Code = Code.STAGE_STARTED
    timeout_code: Code | None = Code.STAGE_TIMEOUT  # None if its deadline ends nothing
    on_timeout: Callable[[Run], str] = lambda _: "fail"
    needs_written_record: bool = False  # the stage before it may not defer its write
    only_if: Callable[[Run], bool] | None = None  # if some runs lack it; those that have it have its version anyway
    seconds: Callable[[Run], float] | None = None  # if its timeout is not simply the policy's
    cordons: bool = True
    event: EventReason | None = None  # as it begins

    def timeout(self, policy: Policy) -> float:
        seconds: float = getattr(policy, self.deadline).timeout
        return seconds


STAGES = (
    Stage(
        name="check",
        since=2,
        actions=("reboot", "terminate"),
        finalizer=None,
        deadline="remediate",
        decide=check.decide,
        doing="asking the provider, before the cordon",
        code=Code.CHECKING,
        timeout_code=Code.CHECK_TIMEOUT,
        only_if=check.applies,
        seconds=check.seconds,
        cordons=False,
    ),
    Stage(
        name="fence",
        since=2,
        actions=("reboot", "terminate"),
        finalizer=None,
        deadline="fence",
        decide=fence.decide,
        doing="its kubelet is unreachable; fencing it, to free its pods",
        code=Code.FENCING,
        timeout_code=Code.FENCE_TIMEOUT,
        on_timeout=fence.on_timeout,
        needs_written_record=True,
        only_if=fence.applies,
        event=EventReason.FENCE_STARTED,
    ),
    Stage(
        name="drain",
        since=1,
        actions=("drain", "reboot", "terminate"),
        finalizer="nodemend.io/drain-protection",
        deadline="drain",
        decide=drain.decide,
        doing="evicting pods",
        code=Code.DRAINING,
        timeout_code=Code.DRAIN_TIMEOUT,
        on_timeout=drain.on_timeout,
        needs_written_record=True,
    ),
    Stage(
        name="detach_volumes",
        since=1,
        actions=("drain", "reboot", "terminate"),
        finalizer="nodemend.io/volume-protection",
        deadline="volumes",
        decide=detach_volumes.decide,
        doing="checking volumes",
        code=Code.DETACHING_VOLUMES,
        timeout_code=Code.VOLUME_DETACH_TIMEOUT,
        on_timeout=detach_volumes.on_timeout,
    ),
    Stage(
        name="before_jobs",
        since=2,
        actions=("reboot", "terminate"),
        finalizer=None,
        deadline="remediate",  # until a Job is created, which then has its own
        decide=jobs.decide,
        doing="drained; starting its Jobs",
        code=Code.JOB_STARTING,
        on_timeout=jobs.on_timeout,
        needs_written_record=True,
        only_if=lambda run: bool(run.policy.remediate.before),
    ),
    Stage(
        name="remediate",
        since=1,
        actions=("reboot", "terminate"),
        finalizer="nodemend.io/remediation",
        deadline="remediate",
        decide=remediate.decide,
        doing="preparing the signal",
        code=Code.REMEDIATING,
        timeout_code=Code.REMEDIATION_TIMEOUT,
        seconds=lambda run: run.step_timeout,
        needs_written_record=True,
    ),
    Stage(
        name="verify",
        since=1,
        actions=("reboot",),
        finalizer=None,
        deadline="verify",
        decide=verify.decide,
        doing="rebooted; checking its health",
        code=Code.VERIFYING,
        timeout_code=Code.VERIFY_TIMEOUT,
    ),
    Stage(
        name="verify_jobs",
        since=2,
        actions=("reboot",),
        finalizer=None,
        deadline="verify",
        decide=jobs.decide,
        doing="healthy so far; starting its Jobs",
        code=Code.JOB_STARTING,
        needs_written_record=True,
        only_if=lambda run: bool(run.policy.verify.jobs),
    ),
    Stage(
        name="restore",
        since=1,
        actions=("reboot",),
        finalizer=None,
        deadline="verify",
        decide=restore.decide,
        doing="healthy; returning to service",
        code=Code.RESTORING,
        timeout_code=None,  # it is a single write, and so is failing it: it is retried without end
    ),
)

BY_NAME = {stage.name: stage for stage in STAGES}
FINALIZERS = tuple(stage.finalizer for stage in STAGES if stage.finalizer)
NEWEST = max(stage.since for stage in STAGES)
_POSITION = {stage.name: position for position, stage in enumerate(STAGES)}


def for_action(action: str) -> list[Stage]:
    return [stage for stage in STAGES if action in stage.actions]


def version_for(action: str) -> int:
    """The format version of a run that is opened now."""
    return max((stage.since for stage in for_action(action) if not stage.only_if), default=FIRST)


def of(run: Run) -> list[Stage]:
    return [stage for stage in for_action(run.action) if _has(run, stage)]


def _has(run: Run, stage: Stage) -> bool:
    if run.verification and not is_after(stage.name, "remediate"):
        return False
    return stage.only_if(run) if stage.only_if else stage.since <= run.version


def current(run: Run) -> Stage:
    assert run.stage is not None
    return BY_NAME[run.stage]


def ahead(run: Run) -> list[Stage]:
    """The run's stages after its current one."""
    return [stage for stage in of(run) if is_after(stage.name, current(run).name)]


def is_after(name: str, other: str) -> bool:
    return _POSITION[name] > _POSITION[other]


def signals(action: str) -> bool:
    return action in BY_NAME["remediate"].actions


def finalizers_from(run: Run) -> list[str]:
    """Those of the current stage and of all later ones, whatever the action: a stronger request may yet join."""
    later = STAGES[_POSITION[current(run).name] :]
    return [stage.finalizer for stage in later if stage.finalizer and stage.since <= run.version]


def finalizers_before(run: Run) -> dict[str, str]:
    """By stage name."""
    earlier = STAGES[: _POSITION[current(run).name]]
    return {stage.name: stage.finalizer for stage in earlier if stage.finalizer}
