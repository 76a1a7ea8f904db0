"""Whether what a provider has reached is the Node's machine, and whether a step can work on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nodemend._decisions.stages.verdicts import Exemption, Fail, PassOver, Wait
from nodemend._records.ladder import LadderStep
from nodemend._records.objects import Node
from nodemend._text import printable, shorten, some
from nodemend._values.actions import Method, Power
from nodemend._values.codes import Code, EventReason
from nodemend._values.uuids import is_uuid, same_uuid

Kind = Literal["unusable", "address", "login", "certificate", "identity", "setup", "unreachable"]

CONFLICT = "conflict"  # the problem of a call that was put off because of the machine's state
_LONGEST_PAUSE = 30.0


class Problem(NamedTuple):
    kind: Kind
    text: str


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a provider says of a node's machine, and what its settings say of the provider."""

    problem: Problem | None = None
    power: Power = "unknown"
    machine: str = ""  # a digest of the far end's name for it
    uuid: str = ""
    identified: bool = False
    one_of_many: bool = False
    lacks: Mapping[Method, str] = field(default_factory=dict)
    rivals: Mapping[str, str] = field(default_factory=dict)  # the UUIDs of other Nodes that may lead to it, by name
    methods: frozenset[Method] = frozenset()
    verify_identity: bool = True
    call_timeout: float = 0
    terminates_by_power_off: bool = False
    retry_in: float | None = None  # after a refused login
    maybe_unreachable: bool = False  # what counts as a refused login may be an outage


def problem_with(node: Node, reading: Reading) -> Problem | None:
    """Why no call may be made for this node now."""
    ours = node.status.node_info.system_uuid
    rivals = [name for name, uuid in reading.rivals.items() if _may_share(node, reading, name, uuid)]
    if reading.problem:
        return reading.problem
    if rivals:
        return Problem(
            "identity",
            f"its machine is also that of {some(rivals)}; give each Node an address, or a `system`, of its own",
        )
    if reading.verify_identity and is_uuid(ours) and is_uuid(reading.uuid) and not same_uuid(ours, reading.uuid):
        uuids = f"its UUID is {_quoted(reading.uuid)}, and the Node's {_quoted(ours)}"
        return Problem("identity", f"it reaches another machine: {uuids}")
    return None


def _may_share(node: Node, reading: Reading, other: str, uuid: str) -> bool:
    """Machines at one address are told apart by a name, which may be the short one, or by a UUID."""
    if not reading.one_of_many or same_uuid(uuid, node.status.node_info.system_uuid):
        return True
    namesake = other.partition(".")[0] == node.name.partition(".")[0]
    return namesake and not (is_uuid(uuid) and proved_by_uuid(node, reading))


def proved_by_uuid(node: Node, reading: Reading) -> bool:
    return same_uuid(node.status.node_info.system_uuid, reading.uuid)


def why_unverified(node: Node, reading: Reading) -> str | None:
    if not reading.verify_identity or reading.identified or proved_by_uuid(node, reading):
        return None
    return f"{'the Node' if is_uuid(reading.uuid) else 'the far end'} reports no system UUID"


def unverified(node: Node, step: LadderStep, reading: Reading) -> tuple[Exemption, ...]:
    if why := why_unverified(node, reading):
        text = f"nothing shows that {step.provider} has reached the right machine, since {why}"
        return (Exemption(EventReason.IDENTITY_UNVERIFIED, text),)
    return ()


def method_for(node: Node, step: LadderStep, reading: Reading) -> Method | Problem:
    if problem := problem_with(node, reading):
        return problem
    lacks = dict(reading.lacks)
    if reading.power == "off":
        lacks.setdefault("restart", "the machine is off")
    elif reading.power == "gone":
        lacks["restart"] = lacks["power_cycle"] = "the machine no longer exists"
    if step.method not in lacks:
        return step.method
    if step.default_method and "restart" in reading.methods and "restart" not in lacks:
        return "restart"
    return Problem("unusable", lacks[step.method])


def verdict_on(step: LadderStep, problem: Problem, waited: float) -> Wait | Fail | PassOver:
    """For a step that owes nothing. Our own mistakes never lead to the next step."""
    if problem.kind == "unreachable":
        return unreachable(step, problem.text, pause(waited))
    if problem.kind == "identity":
        return Fail(Code.WRONG_MACHINE, f"{step.provider}: {problem.text}")
    if problem.kind == "setup":
        return Fail(Code.PROVIDER_MISCONFIGURED, f"{step.provider}: {problem.text}")
    return PassOver(problem.text, login=problem.kind in ("login", "certificate"))


def unreachable(step: LadderStep, text: str, recheck: float) -> Wait:
    details = (f"{step.provider}: {text}",)
    return Wait(Code.PROVIDER_UNREACHABLE, "waiting on the provider", details, warn=step.provider, recheck=recheck)


def pause(waited: float, least: float = 1) -> float:
    """Between two looks at a machine. It grows with the wait, so it needs no count of the tries."""
    return min(max(waited / 10, least), _LONGEST_PAUSE)


def _quoted(text: str) -> str:
    return shorten(printable(text), 64)
