"""Wakes a run when what it waits for has changed, so that nothing has to poll."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from nodemend._records.keys import STAGE_LABEL, STATE_LABEL
from nodemend._records.objects import DisruptionBudget, Node, Pod
from nodemend._records.run import Run
from nodemend._records.steps import StepReport, WakeOn
from nodemend.workers.controller.cache import CachedNode

_GONE_KEPT = 2000


@dataclass
class _Drain:
    """A step reports what to wake on after it has looked, so what happened since it was sent is kept to compare."""

    wake_on: WakeOn = field(default_factory=WakeOn)
    gone: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    opened: set[str] = field(default_factory=set)

    def satisfied(self) -> bool:
        wake_on = self.wake_on
        return (
            (bool(wake_on.all_gone) and self.gone.issuperset(wake_on.all_gone))
            or not self.changed.isdisjoint(wake_on.any_changed)
            or not self.opened.isdisjoint(wake_on.budgets_in)
        )


class Wakeups:
    def __init__(self) -> None:
        self._due: set[str] = set()
        self._drains: dict[str, _Drain] = {}  # pods are followed on these nodes alone

    def wake(self, nodes: Iterable[str]) -> None:
        self._due.update(nodes)

    def take_due(self) -> set[str]:
        due, self._due = self._due, set()
        return due

    def follows(self, pod: Pod) -> bool:
        return pod.spec.node_name in self._drains

    def forget(self, node: str) -> None:
        self._drains.pop(node, None)

    def node_changed(self, old: CachedNode | None, new: CachedNode) -> None:
        if new.run and new.running and (old is None or not old.running or _matters(old.node, new.node, new.run)):
            self._due.add(new.node.name)

    def step_sent(self, node: str, run: Run) -> None:
        if run.signal:
            self.forget(node)
            return
        gone = self._drains[node].gone if node in self._drains else set()  # a cache may still list these
        self._drains[node] = _Drain(gone=gone if len(gone) < _GONE_KEPT else set())

    def step_requeued(self, report: StepReport) -> None:
        if drain := self._drains.get(report.node):
            drain.wake_on = report.wake_on
            self._check(report.node, drain)

    def pod_changed(self, pod: Pod, gone: bool) -> None:
        if drain := self._drains.get(pod.spec.node_name):
            drain.changed.add(pod.uid)
            if gone or pod.finished:
                drain.gone.add(pod.uid)
            self._check(pod.spec.node_name, drain)

    def budget_changed(self, budget: DisruptionBudget, gone: bool) -> None:
        if gone or budget.status.disruptions_allowed:
            for node, drain in self._drains.items():
                drain.opened.add(budget.metadata.namespace)
                self._check(node, drain)

    def missed_some(self, *_: object) -> None:
        self._due.update(self._drains)

    def _check(self, node: str, drain: _Drain) -> None:
        if drain.satisfied():
            drain.wake_on = WakeOn()
            self._due.add(node)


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
