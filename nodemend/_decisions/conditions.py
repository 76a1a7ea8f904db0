"""What a node's conditions say of a fault or a gate."""

from collections.abc import Iterable

from nodemend._records.faults import Fault
from nodemend._records.objects import Node
from nodemend._records.snapshots import ConditionMatch
from nodemend._text import printable


def stands(fault: Fault, node: Node) -> bool:
    """Unknown is no recovery. Nor is an absent Ready, which a merge patch of another condition causes."""
    if fault.condition is None:
        return True
    found = node.condition(fault.condition.type)
    if found is None:
        return fault.condition.type == "Ready"
    return found.status in (*fault.condition.status, "Unknown")


def unmet(node: Node, conditions: Iterable[ConditionMatch]) -> list[str]:
    lines = []
    for wanted in conditions:
        found = node.condition(wanted.type)
        status = printable(found.status) if found else "not reported"
        if status not in wanted.status:
            lines.append(f"{wanted.type} is {status} and must be {' or '.join(wanted.status)}")
    return lines
