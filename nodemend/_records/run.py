"""What nodemend keeps on a Node: the live run, the open faults, and a short memory. All are stored formats."""

from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

import msgspec
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from nodemend._records.fault_keys import Identity
from nodemend._records.intake import ACTIONS, Action
from nodemend._records.objects import Node
from nodemend.config.contract import Contract
from nodemend.config.policy import Policy
from nodemend.config.problems import explain
from nodemend.config.rules import ConditionMatch

VERSION = 1
RUN = "nodemend.io/run"
MEMORY = "nodemend.io/memory"
FAULTS = "nodemend.io/faults"
RECORDS = (RUN, MEMORY, FAULTS)
GATE_PREFIX = "nodemend.io/gate-"
HOLD = "nodemend.io/hold"
STATE_LABEL = "nodemend.io/state"
STAGE_LABEL = "nodemend.io/stage"

Stage = Literal["drain", "detach_volumes", "remediate", "verify", "restore"]
STAGES: tuple[Stage, ...] = get_args(Stage)
FINALIZERS = {
    "drain": "nodemend.io/drain-protection",
    "detach_volumes": "nodemend.io/volume-protection",
    "remediate": "nodemend.io/remediation",
}


def strength(action: str) -> int:
    return ACTIONS.index(action)


class Stored(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, allow_inf_nan=False)

    def encode(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_none=True)


def _time() -> Any:
    """Bounded, so that a damaged record fails as it is read and not in the middle of a sentence about it."""
    return Field(0, ge=0, le=1e11)


def _shared(model: type[BaseModel]) -> BeforeValidator:
    """Most runs have the same policy and label keys, and checking those is most of the cost of reading a record."""
    read = lru_cache(64)(model.model_validate_json)
    return BeforeValidator(lambda given: read(msgspec.json.encode(given)) if isinstance(given, dict) else given)


class Event(Stored):
    """An Event to write. Its run, reason and cause name it, so that a repeat adds none."""

    run: str
    reason: str
    message: str
    warning: bool = False
    cause: str = ""
    code: str = ""  # the run's, where that says more than the reason
    at: float = _time()


class RunRequest(Stored):
    """What was asked for, and by whom."""

    id: str = Field(pattern=r"^[\w-]{1,64}$")
    action: Action
    reason: str = ""
    by: str = ""
    batch: str = ""
    created: float = _time()
    requests: list[str] = []  # the ids of those that joined it

    @classmethod
    def fields_of(cls, source: object) -> dict[str, Any]:
        """This model's share of a larger record."""
        return {name: getattr(source, name) for name in cls.model_fields}


class Signal(Stored):
    at: float = _time()
    boot_id: str = ""
    labels: dict[str, str] = {}
    sent: bool = True  # false until a provider that acts by itself has been called
    standing: bool = True  # the labels and the annotation are still ours to keep on the Node
    while_deleting: bool = False
    acknowledged: bool = False
    rebooted: bool = False
    given_up: bool = False  # the platform reported an error

    def outlived_by(self, node: Node) -> bool:
        """Whether the node has booted since."""
        return node.boot_id not in ("", self.boot_id)


class Demand(Stored):
    """What stays asked for when a run's faults clear."""

    wants: Action
    reason: str = ""
    by: str = ""
    policy: Policy | None = None  # its own, once the run has another's


class RunSpec(RunRequest):
    """A request with the settings that it started with."""

    policy: Annotated[Policy, _shared(Policy)]
    label: Annotated[Contract, _shared(Contract)]
    gates: dict[str, list[ConditionMatch]] = {}  # those that selected the node
    ignore_labels: list[str] = []
    # The strongest of a person's requests; of faults whose recovery calls nothing off; and a cordon for a node whose
    # last signal was never followed by a verify.
    demands: dict[Literal["person", "binding", "unverified"], Demand] = {}
    planned: bool = True
    in_window: bool = False  # it may start only while one of the `windows` is open
    deletion: bool = False  # it drains a protected Node that someone deleted

    @property
    def automatic(self) -> bool:
        """No person asked for as much as this."""
        return "person" not in self.demands or self.demands["person"].wants != self.action


class BatchState(Stored):
    """What is needed to take a batch's request back."""

    asks: dict[str, Demand] = {}  # by batch: what people have asked for since the first one
    before: "Run | None" = None  # the run that the node had then
    handled: list[str] = []  # and the faults which that stood for


class Run(RunSpec):
    version: int = VERSION
    node_uid: str
    state: Literal["queued", "running", "held", "failed", "parked"] = "queued"
    stage: Stage | None = None
    code: str = ""
    message: str = ""
    since: float = _time()  # when this stage or state began
    deadline: float = _time()
    has_place: bool = Field(False, alias="seated")  # only the ledger proves it
    cordon: Literal["ours", "theirs"] | None = None
    finalizers: list[str] = []
    drain_since: float = _time()
    drain_deadline: float = _time()
    sent_back: bool = False  # a pod turned up late, so the API server's cache is no longer trusted
    forced: bool = False
    left_behind: list[Stage] = []  # the stages that `on_timeout: continue` ended
    signal: Signal | None = None
    next: RunSpec | None = None  # a stronger request that came after the signal
    batched: BatchState | None = None  # while it is queued

    @property
    def verified(self) -> bool:
        return self.stage == "restore" and self.state == "held"

    def acknowledged_on(self, node: Node) -> bool:
        return node.annotations.get(self.label.annotations.ack) == self.id

    def error_on(self, node: Node) -> str | None:
        """What the platform reports of this run."""
        blamed, _, text = node.annotations.get(self.label.annotations.error, "").partition(":")
        return text if blamed.strip() == self.id else None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.state == "running" and not (self.stage and self.deadline and self.cordon):
            raise ValueError("a running run needs a stage, a deadline and a cordon")
        if self.state == "running" and self.stage in STAGES[2:] and self.action in ("cordon", "drain"):
            raise ValueError(f"a {self.action} has no stage {self.stage}")
        return self


class Outcome(RunRequest):
    state: str
    stage: str | None = None
    code: str
    message: str
    ended: float = _time()


class Memory(Stored):
    version: int = VERSION
    node_uid: str
    applied: dict[str, float] = {}  # the latest requests and commands, with their times of acceptance
    forgotten: float = _time()  # the time of the newest one that no longer fits into `applied`
    outcomes: list[Outcome] = []  # so that a controller which was away can still report how a run ended
    events: list[Event] = Field([], alias="notices")  # those that must survive a crash of their writer
    write_barrier: int = Field(0, alias="fence")  # changed only to void a PATCH in flight
    protected: bool = False  # the Node carries the finalizers between runs too
    repaired: float = _time()  # when we saw the boot ID of the last reboot
    reboots: list[float] = []  # the signals of automatic ones, for `repeats`
    recovered: dict[str, float] = {}  # by fault key: the time of the event that cleared it


class Fault(Stored):
    key: str
    what: str
    action: Action
    rule: str = ""
    since: float = _time()
    condition: ConditionMatch | None = None
    identity: Identity | None = None  # an event's, to compare with a recovery's
    awaits_recovery: bool = False
    binding: bool = False
    planned: bool = False
    handled: bool = False  # a run was asked for
    dismissed: bool = False  # by a person: it starts nothing until it clears and returns
    rebooted: bool = False  # it has had the reboot that it asked for
    escalated: Action | None = None  # what `repeats` gave it instead

    @property
    def wants(self) -> Action:
        return self.escalated or self.action

    @property
    def asker(self) -> str:
        return f"rule {self.rule}" if self.rule else (self.identity and self.identity[0]) or "a health event"


class Faults(Stored):
    version: int = VERSION
    node_uid: str
    open: list[Fault] = []


class UnreadableError(Exception):
    """An annotation of ours is damaged, or comes from a newer release."""

    def __init__(self, message: str, *, newer: bool = False) -> None:
        super().__init__(message)
        self.newer = newer


class Versioned(msgspec.Struct):
    version: int = VERSION


S = TypeVar("S", bound=Stored)


def _refuse_newer(text: str, what: str) -> None:
    if (version := msgspec.json.decode(text, type=Versioned).version) > VERSION:
        raise UnreadableError(f"{what} has format {version}, from a newer nodemend", newer=True)


def decode(model: type[S], text: str, what: str) -> S:
    try:
        _refuse_newer(text, what)
        return model.model_validate_json(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnreadableError(f"{what} is corrupt ({error})") from None
    except ValidationError as error:
        raise UnreadableError(f"{what} is corrupt ({explain(error).splitlines()[0]})") from None


def read_run(node: Node) -> Run | None:
    """A record that was copied from another Node, by a restore for instance, is not this Node's."""
    _refuse_newer_gates(node)
    run = decode(Run, node.annotations[RUN], f"the annotation {RUN}") if RUN in node.annotations else None
    return run if run and run.node_uid == node.uid else None


def _refuse_newer_gates(node: Node) -> None:
    """A damaged one counts as absent."""
    for key in (key for key in node.annotations if key.startswith(GATE_PREFIX)):
        with suppress(msgspec.DecodeError, RecursionError):
            _refuse_newer(node.annotations[key], f"the annotation {key}")


def read_memory(node: Node) -> Memory:
    if MEMORY in node.annotations:
        memory = decode(Memory, node.annotations[MEMORY], f"the annotation {MEMORY}")
        if memory.node_uid == node.uid:
            return memory
    return Memory(node_uid=node.uid)


def read_faults(node: Node) -> list[Fault]:
    faults = (
        decode(Faults, node.annotations[FAULTS], f"the annotation {FAULTS}") if FAULTS in node.annotations else None
    )
    return faults.open if faults and faults.node_uid == node.uid else []
