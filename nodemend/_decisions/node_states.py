"""What a version of a Node means to the reports: whether it is out of service, why, and what has been done about it."""

from collections.abc import Iterable

from nodemend._decisions import resources
from nodemend._decisions.rolls.needs import GPU
from nodemend._records.faults import Fault
from nodemend._records.journal import (
    FAULT,
    MOST_GPUS,
    PLANNED,
    REBOOT,
    RECOVERY,
    RELEASE,
    VERIFY,
    FaultState,
    NodeState,
)
from nodemend._records.memory import Memory, Outcome
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._values.actions import step_title
from nodemend._values.codes import Code
from nodemend.config.pools import DEFAULT

_FAULTS_KEPT = 16
_NOTICE_SECONDS = 120  # that Kubernetes may take to call a silent node Unknown
_COUNT_LABEL = "nvidia.com/gpu.count"  # of the cards, however MIG or time-slicing divides them
_NO_CURE = (Code.RULE_CHANGED, Code.IGNORED)


def state_of(node: Node, pool: str, run: Run | None, memory: Memory | None, faults: Iterable[Fault]) -> NodeState:
    """Without its time and its system UUID, which depend on more than this Node."""
    counted = sorted((one for one in faults if one.counts), key=lambda one: one.since)
    own = run.underlying if run else None
    out_for = _out_for(own, faulty=bool(counted))
    last = memory.outcomes[-1] if memory and memory.outcomes else None
    return NodeState(
        uid=node.uid,
        node=node.name,
        pool=pool or DEFAULT,
        gpus=gpus_of(node),
        faults=tuple(FaultState(one.key, _cause(one), one.what, one.since) for one in counted[:_FAULTS_KEPT]),
        out_for=out_for,
        step=_step(own) if own and out_for == FAULT else "",
        awaits_person=out_for == FAULT and own is not None and _awaits_person(own),
        asked_at=max(memory.applied.values(), default=0) if memory and out_for == FAULT else 0,
        ended_at=last.ended if last else 0,
        ended_by=_cure(last) if last else "",
        verified_at=memory.verified if memory else 0,
    )


def was_left_behind(old: Node, new: Node) -> bool:
    """Of two Nodes with one system UUID: whether the machine has stopped being the first, and joined as the second."""
    ready = old.condition("Ready")
    is_silent = ready is not None and ready.status == "Unknown" and (ready.changed or 0) < new.created + _NOTICE_SECONDS
    return is_silent and (old.created < new.created or new.ready == "True")


def gpus_of(node: Node) -> int:
    if (labelled := node.labels.get(_COUNT_LABEL, "")).isdecimal():
        return min(int(labelled), MOST_GPUS)
    offered = (resources.amount(text) for name, text in resources.offered(node).items() if GPU.fullmatch(name))
    return int(min(sum(offered), MOST_GPUS))


def _out_for(run: Run | None, *, faulty: bool) -> str:
    if faulty:
        return FAULT
    if run is None or run.cordon is None:
        return ""
    return PLANNED if run.planned and not run.fence else FAULT


def _cause(fault: Fault) -> str:
    if fault.condition:
        return f"{fault.condition.type}={fault.status or fault.condition.status[0]}"
    agent, _, check, _, code = fault.identity or ("", "", "", "", "")
    if not code and fault.evidence:  # an alert's is not part of its identity
        code = ", ".join(fault.evidence.error_code)
    return f"{check or agent or 'health event'} {code}".strip()


def _step(run: Run) -> str:
    if run.signal is None:
        return ""
    return run.steps[run.signal.step].title if run.steps else step_title(run.action, run.provider)


def _awaits_person(run: Run) -> bool:
    """A node that is only cordoned often waits for its fault to pass."""
    return run.state in ("failed", "parked") or (run.state == "held" and run.action != "cordon")


def _cure(outcome: Outcome) -> str:
    if outcome.code == Code.RECOVERED:
        return RECOVERY
    if outcome.code in _NO_CURE:
        return ""
    if outcome.code != Code.REMEDIATION_SUCCEEDED:
        return RELEASE
    if outcome.verify_only:
        return VERIFY
    return next((step_title(one.method, one.provider) for one in outcome.steps if one.result == "succeeded"), REBOOT)
