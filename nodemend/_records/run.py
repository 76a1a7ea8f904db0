"""The annotation `nodemend.io/run`: a Node's live run."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from nodemend._records.base import IF_SET, Record, Stored, Time
from nodemend._records.faults import Fault, FaultNote
from nodemend._records.fencing import Fence
from nodemend._records.jobs import OPEN as OPEN_JOBS
from nodemend._records.jobs import JobRun
from nodemend._records.ladder import OPEN, Call, LadderStep
from nodemend._records.objects import Node
from nodemend._records.rolls import RollOptions, Vacated
from nodemend._records.snapshots import Contract, GateCondition, Policy
from nodemend._records.versions import Since
from nodemend._values.actions import UNDER_WAY, Action, Effect

NO_BATCH = ""  # the key of requests that are in no batch, and of batches past the limit
_FAULTS_NOTED = 4
_Policy = Annotated[Policy, BeforeValidator(Policy.shared)]


def signal_id(run_id: str, step_index: int) -> str:
    """Platforms act once for each."""
    return f"{run_id}-{step_index + 1}" if step_index else run_id


class RunRequest(Stored):
    """What was asked for, and by whom."""

    id: str = Field(pattern=r"^[\w-]{1,64}$")
    action: Action
    reason: str = ""
    by: str = ""
    batch: str = ""
    created: Time = 0
    requests: list[str] = []  # the ids of those that joined it
    pool: Annotated[str, IF_SET] = ""  # empty if the settings have no pools
    verify_only: Annotated[bool, IF_SET] = False  # stored as a reboot, since every release must read the action

    @classmethod
    def fields_of(cls, source: object) -> dict[str, Any]:
        """This model's share of a larger record."""
        return {name: getattr(source, name) for name in cls.model_fields}


class Demand(Stored):
    """What stays asked for when a run's faults clear."""

    wants: Action
    reason: str = ""
    by: str = ""
    policy: _Policy | None = None  # its own, once the run has another's
    rule_digest: str | None = None  # of the rule behind a binding one
    roll: Annotated[RollOptions | None, Since(2)] = None  # a batch's
    pool: Annotated[str, IF_SET] = ""  # if the person may ask for this only while the node is in that pool
    covers: "Demand | None" = None  # another person's, which asks for no more


class RunSpec(RunRequest):
    """A request with the settings that it started with."""

    policy: _Policy
    label: Annotated[Contract, BeforeValidator(Contract.shared)]
    gates: dict[str, list[GateCondition]] = {}  # those that selected the node
    ignore_labels: list[str] = []
    # The strongest of a person's requests; of faults whose recovery calls nothing off; and a cordon for a node whose
    # last signal was never followed by a verify.
    demands: dict[Literal["person", "binding", "unverified"], Demand] = {}
    planned: bool = True  # maintenance, not a fault
    urgent: Annotated[bool, IF_SET] = False  # it drains by a fault's policy
    resources: Annotated[
        dict[str, str], IF_SET
    ] = {}  # the extended ones that the node offered when it was last healthy
    in_window: bool = False  # it may start only while one of the `windows` is open
    deletion: bool = False  # it drains a protected Node that someone deleted
    cordons_anyway: Annotated[bool, IF_SET] = False  # a cordon or a drain is asked for too, which needs no provider
    roll: Annotated[RollOptions | None, Since(2)] = None  # of its batch or its planned rule
    direct: Annotated[bool, IF_SET] = False  # a person asks for as much outside its batch

    @property
    def automatic(self) -> bool:
        """No person asked for as much as this."""
        return "person" not in self.demands or self.demands["person"].wants != self.action


class Boot(Stored):
    """What is known of when a node booted. `_decisions/runs/boots.py` says how it is used."""

    id: str
    at: Time  # when the kubelet first reported it, as nearly as is known
    down_since: Time | None = None  # when it had stopped being Ready before that
    before: dict[str, str] = {}  # by condition type: a report that is known to be older
    assumed: bool = Field(False, exclude=True)  # it says only what the signal implies, so it is not stored


class Signal(Stored):
    at: Time = 0
    boot_id: str = ""
    labels: dict[str, str] = {}
    sent: bool = True  # without labels, false until a call to the provider is known to have returned
    standing: bool = True  # the labels and the annotation are still ours to keep on the Node
    while_deleting: bool = False
    acknowledged: bool = False
    rebooted: bool = False
    given_up: bool = False  # the platform reported an error
    boot: Boot | None = Field(None, exclude_if=lambda boot: boot and boot.assumed)  # the latest since the signal
    step: Annotated[int, IF_SET] = 0  # its index in the ladder
    # The rest is for a provider that reaches the machine. Then `sent` is false until no further call is due.
    calls: Annotated[list[Call], IF_SET, Since(2)] = []  # the last, and of each effect the last that may have landed
    machine: Annotated[str, IF_SET] = ""  # a digest of the far end's name for it
    seen_off: Annotated[bool, IF_SET] = False

    def landed(self, *effects: Effect) -> Call | None:
        """The last call with one of these effects, or with any, that may have landed."""
        wanted = (call for call in reversed(self.calls) if call.effect in effects or not effects)
        return next((call for call in wanted if call.may_have_landed), None)

    def outlived_by(self, node: Node) -> bool:
        """Whether the node has booted since."""
        return node.booted_since(self.boot_id)


class Intent(Record):
    """Allows one call to a provider, by the task that wrote it. `_decisions/stages/calls.py` has the protocol.

    It has the annotation `nodemend.io/intent` to itself: inside the run, an older controller would drop it at once.
    """

    id: str = Field(pattern=r"^[\w-]{1,64}$")
    run: str
    expires: Time
    error: str | None = None  # what the call raised


class BatchState(Stored):
    """What is needed to take a batch's request back."""

    asks: dict[str, Demand] = {}  # by batch: what people have asked for since the first one
    before: "Run | None" = None  # the run that the node had then
    handled: list[str] = []  # and the faults which that stood for

    def asks_beside(self, batch: str) -> dict[str, Demand]:
        earlier = self.before.demands.get("person") if self.before else None
        return ({NO_BATCH: earlier} if earlier else {}) | {key: ask for key, ask in self.asks.items() if key != batch}


class Parking(Stored):
    """What a parked run was before, for the history."""

    ends_as: str
    failure: str | None = None  # the code
    note: str  # by whom, and why
    by_engine: Annotated[bool, IF_SET] = False
    stopped: Annotated[Time, IF_SET] = 0  # when it had failed or was held, if the engine has parked it


class Verification(Stored):
    """What makes a run a `nodemend verify`. `_decisions/runs/verification.py` has the rules."""

    before: "Run"  # the run at rest, which the node has again unless this one passes
    known: list[str] = []  # the keys of the faults that were open as it began
    began: Time


class Run(Record, RunSpec):
    node_uid: str
    state: Literal["queued", "running", "held", "failed", "parked"] = "queued"
    stage: str | None = None
    code: str = ""
    message: str = ""
    summary: str | None = None  # the parts of the message
    details: tuple[str, ...] | None = None
    since: Time = 0  # when this stage or state began
    deadline: Time = 0
    has_place: bool = Field(False, alias="seated")  # only the ledger proves it
    cordon: Literal["ours", "theirs"] | None = None
    finalizers: list[str] = []
    drain_since: Time = 0
    drain_deadline: Time = 0
    sent_back: bool = False  # a pod turned up late, so the API server's cache is no longer trusted
    forced: bool = False
    left_behind: list[str] = []  # the stages that `on_timeout: continue` ended
    signal: Signal | None = None
    intent: Intent | None = Field(None, exclude=True)  # until its call has returned; a later run inherits it
    next: RunSpec | None = None  # a stronger request that came after the signal
    batched: BatchState | None = None  # while it is queued
    vacated: Vacated | None = None  # likewise
    requeued: Annotated[Time, IF_SET] = 0  # when its drain was last undone
    other_asks: Annotated[dict[str, Demand], IF_SET] = {}  # once it has started: those of `batched` but its batch's
    was_cordoned: Annotated[bool, IF_SET] = False  # by an earlier run or a quarantine, when this one started
    parking: Parking | None = None
    notes: Annotated[dict[str, str], IF_SET] = {}  # by request id: what of its policy the run did not take
    steps: Annotated[list[LadderStep], IF_SET, Since(2)] = []  # none if one provider that only signals does it all
    may_terminate: Annotated[bool, IF_SET] = False  # an unplanned fault asks for this reboot
    cancelled: Annotated[str, IF_SET] = ""  # by whom, if it goes on only to power its machine on
    fence: Annotated[Fence | None, Since(2)] = None
    untainted: Annotated[Time, IF_SET] = 0  # when our out-of-service taint was lifted
    jobs: Annotated[list[JobRun], IF_SET, Since(2)] = []
    verification: Annotated[Verification | None, Since(2)] = None
    faults: Annotated[list[FaultNote], IF_SET] = []  # those that were open at its reboot
    boot: Boot | None = None  # for its gates, while it is at rest or being verified, and no signal tells of one

    @property
    def underlying(self) -> "Run":
        """The run by which the budget counts the node."""
        return self.verification.before if self.verification else self

    @property
    def pending(self) -> bool:
        """Whether it has yet to take its node."""
        return self.cordon is None and self.state in UNDER_WAY

    @property
    def last_boot(self) -> Boot | None:
        return (self.signal.boot if self.signal else None) or self.boot

    @property
    def open_job(self) -> JobRun | None:
        return next((job for job in self.jobs if job.result in OPEN_JOBS), None)

    def fault_notes(self, standing: Iterable[Fault]) -> list[FaultNote]:
        """Of the faults that it is for, whether or not they are still open."""
        notes = [*(fault.note for fault in standing if not fault.dismissed), *self.faults]
        return list({note.what: note for note in notes}.values())[:_FAULTS_NOTED]

    @property
    def fencing(self) -> Fence | None:
        """Its fence, unless that is over."""
        return self.fence if self.fence and self.fence.ended is None else None

    @property
    def winding_up(self) -> bool:
        """Whether it goes on only to power its machine on."""
        return bool(self.cancelled or (self.fence and self.fence.failure))

    @property
    def emptying(self) -> bool:
        """Whether it is in a stage that takes pods and volumes off the node."""
        return self.stage in ("fence", "drain", "detach_volumes")

    @property
    def step_index(self) -> int:
        """Of the step that is under way or next."""
        return next((index for index, step in enumerate(self.steps) if step.result in OPEN), len(self.steps))

    @property
    def step(self) -> LadderStep | None:
        return self.steps[self.step_index] if self.step_index < len(self.steps) else None

    @property
    def later_steps(self) -> list[LadderStep]:
        """Those that are left to try after the current one. A stronger request that waits comes before them."""
        return [] if self.next else [step for step in self.steps[self.step_index + 1 :] if step.result == "pending"]

    def can_climb(self, *, to_terminate: bool = True) -> bool:
        """Whether it may take one of those, as far as is known now."""
        fair = not any(step.bars_terminate for step in self.steps)
        may_terminate = self.action == "terminate" or (to_terminate and self.may_terminate and fair)
        return any(may_terminate or step.method != "terminate" for step in self.later_steps)

    @property
    def before_signal(self) -> bool:
        """Whether its current step has yet to signal. Between two steps, `signal` is still the earlier one's."""
        return self.signal is None or (self.step is not None and self.step.result == "pending")

    @property
    def signal_id(self) -> str:
        """Of its last signal."""
        return self.signal_id_of(self.signal.step if self.signal else 0)

    def signal_id_of(self, index: int) -> str:
        return signal_id(self.id, index)

    @property
    def provider(self) -> str:
        return self.step.provider if self.step else self.policy.remediate.provider

    @property
    def step_action(self) -> Action:
        """What its current step asks for. A reboot becomes a termination only with that step's signal."""
        return "terminate" if self.step and self.step.method == "terminate" else self.action

    @property
    def step_timeout(self) -> float:
        return self.step.timeout if self.step else self.policy.remediate.timeout

    @property
    def began_as_reboot(self) -> bool:
        return self.action == "reboot" or any(step.method != "terminate" for step in self.steps)

    @property
    def retried_as(self) -> Action:
        """A ladder starts again from its foot."""
        return "reboot" if self.began_as_reboot else self.action

    @property
    def signalled(self) -> bool:
        """Whether this run, or one that it followed, has signalled, and so may have taken the machine down."""
        return self.signal is not None or "unverified" in self.demands

    def needed_version(self) -> int:
        """Its version also says which stages it has, and so never goes down."""
        version = max(self.version, super().needed_version())
        if self.batched and self.batched.before:
            return max(version, self.batched.before.version)
        return version

    def acknowledged_on(self, node: Node) -> bool:
        return node.annotations.get(self.label.annotations.ack) == self.signal_id

    def error_on(self, node: Node) -> str | None:
        """What the platform reports of this run."""
        blamed, _, text = node.annotations.get(self.label.annotations.error, "").partition(":")
        return text if blamed.strip() == self.signal_id else None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.state == "running" and not (self.stage and self.deadline and (self.cordon or self.stage == "check")):
            raise ValueError("a running run needs a stage, a deadline and a cordon")
        if self.signal and not 0 <= self.signal.step < max(len(self.steps), 1):
            raise ValueError("its signal names no step that exists")
        if self.verification and (self.state, self.signal) != ("running", None):
            raise ValueError("a verify runs, and never signals")
        return self


BatchState.model_rebuild()
Verification.model_rebuild()
