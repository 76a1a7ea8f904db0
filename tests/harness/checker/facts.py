"""What the checker is told, and what it reports."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Broken:
    promise: int
    what: str
    writes: tuple = ()

    def __str__(self):
        return "\n    ".join([f"promise {self.promise}: {self.what}", *map(str, self.writes)])


@dataclass
class Call:
    """A provider's call, as its far end saw it."""

    node: str
    run: str
    began: float
    failed: bool = False

    def __str__(self):
        return f"{self.began:.3f} a call for {self.node}, run {self.run}"


@dataclass
class PowerCall:
    """A reset, as a BMC saw it. A machine has its Node's name, up to the first dot."""

    machine: str
    what: str  # its ResetType
    at: float
    uuid: str = ""  # the machine's, at that moment
    accepted: bool = False
    took_effect: bool = False
    answered: bool = False  # else the caller cannot know what became of it

    def __str__(self):
        return f"{self.at:.3f} {self.what} for {self.machine}: {self.accepted=}, {self.took_effect=}, {self.answered=}"


@dataclass(frozen=True)
class PowerReport:
    """What a BMC said of its machine."""

    machine: str
    state: str
    at: float


@dataclass
class Facts:
    """What the log cannot show."""

    settings: list = field(default_factory=list)  # (since when, as they were written), oldest first
    accepted: dict = field(default_factory=dict)  # request id -> node name
    answered: set = field(default_factory=set)  # the ids of those that the engine declined, or Redis lost in time
    gate_taints: set = field(default_factory=set)
    now: float = 0  # 0 if the engine is not running, and so cannot end a stage
    calls: list = field(default_factory=list)  # apart from deletions of Nodes, which are in the log
    released: list = field(default_factory=list)  # (node name, when a person asked)
    not_made: tuple = ()  # the promises that a release which took part did not make yet
    power_calls: list = field(default_factory=list)  # those since the log began, in order
    power_reports: list = field(default_factory=list)  # likewise
    power: dict = field(default_factory=dict)  # by the name of each machine whose BMC is a witness: its state now

    def settings_at(self, when):
        return next((written for since, written in reversed(self.settings) if since <= when), {})
