"""Wakes a run when what it waits for has changed, so that nothing has to poll."""

from collections import defaultdict
from dataclasses import dataclass, field

from nodemend._decisions.objects import Attachment, DisruptionBudget, Node, Pod
from nodemend._decisions.record import STAGE_LABEL, STATE_LABEL, Run
from nodemend._decisions.verdicts import Interest
from nodemend._store.schedule import Report
from nodemend.workers.controller.view import Entry

_GONE_KEPT = 2000


@dataclass
class _Drain:
    """A step reports its interest after it has looked, so what happened since it was sent is kept to compare."""

    interest: Interest = field(default_factory=Interest)
    gone: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    opened: set[str] = field(default_factory=set)

    def satisfied(self) -> bool:
        interest = self.interest
        return (
            (bool(interest.all_gone) and self.gone.issuperset(interest.all_gone))
            or not self.changed.isdisjoint(interest.any_changed)
            or not self.opened.isdisjoint(interest.budgets_in)
        )


class Waking:
    def __init__(self) -> None:
        self.due: set[str] = set()  # to wake, until the dispatcher takes them
        self.volumes_changed: set[str] = set()
        self.drains: dict[str, _Drain] = {}  # pods are followed on these nodes alone
        self._attached: dict[str, dict[str, str]] = defaultdict(dict)  # node -> attachment -> volume

    def volumes(self, node: str) -> list[str]:
        return sorted(self._attached.get(node, {}).values())

    def node_changed(self, old: Entry | None, new: Entry) -> None:
        if new.run and new.running and (old is None or not old.running or _matters(old.node, new.node, new.run)):
            self.due.add(new.node.name)

    def step_sent(self, node: str, run: Run) -> None:
        if run.signal:
            self.drains.pop(node, None)
            return
        gone = self.drains[node].gone if node in self.drains else set()  # a cache may still list these
        self.drains[node] = _Drain(gone=gone if len(gone) < _GONE_KEPT else set())

    def step_parked(self, report: Report) -> None:
        if drain := self.drains.get(report.node):
            drain.interest = report.interest
            self._check(report.node, drain)

    def pod_changed(self, pod: Pod, gone: bool) -> None:
        if drain := self.drains.get(pod.spec.node_name):
            drain.changed.add(pod.uid)
            if gone or pod.finished:
                drain.gone.add(pod.uid)
            self._check(pod.spec.node_name, drain)

    def budget_changed(self, budget: DisruptionBudget, gone: bool) -> None:
        if gone or budget.status.disruptions_allowed:
            for node, drain in self.drains.items():
                drain.opened.add(budget.metadata.namespace)
                self._check(node, drain)

    def missed_some(self, *_: object) -> None:
        self.due.update(self.drains)

    def attachment_changed(self, attachment: Attachment, gone: bool) -> None:
        node = attachment.spec.node_name
        if gone == (attachment.name in self._attached[node]):
            self.volumes_changed.add(node)
        self._attached[node][attachment.name] = attachment.volume
        if gone:
            del self._attached[node][attachment.name]
        if not self._attached[node]:
            del self._attached[node]

    def attachments_listed(self, attachments: list[Attachment], _: int) -> None:
        self.volumes_changed.update(self._attached)
        self._attached.clear()
        for attachment in attachments:
            self.attachment_changed(attachment, False)

    def _check(self, node: str, drain: _Drain) -> None:
        if drain.satisfied():
            drain.interest = Interest()
            self.due.add(node)


def _matters(old: Node, new: Node, run: Run) -> bool:
    """Whether someone else changed what a stage reads. Our own PATCH changes none of this."""
    signal = run.signal
    if signal and signal.standing and not signal.labels.keys() <= new.labels.keys():
        return True
    ours = {STATE_LABEL, STAGE_LABEL, *(signal.labels if signal else ())}

    def read(node: Node) -> tuple[object, ...]:
        labels = {key: value for key, value in node.labels.items() if key not in ours}
        answers = [node.annotations.get(key) for key in (run.label.annotations.ack, run.label.annotations.error)]
        return node.status, node.deleting, node.cordoned, labels, answers

    return read(old) != read(new)
