"""Signal the platform, once, and wait for it. Owns `nodemend.io/remediation`."""

from collections.abc import Mapping
from datetime import UTC, datetime

from nodemend._decisions.stages import remediate as decide
from nodemend._decisions.stages.verdicts import Done, Sent, Verdict, Wait
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend.providers import Order, Provider, ProviderError, _installed
from nodemend.tasks.detach_volumes import emptiness
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step


@stage
def remediate(step: Step) -> Verdict:
    signal = step.run.signal
    try:
        if signal is None:
            return _prepare(step)
        verdict = decide.follow(step.node, step.run, signal)
        if signal.sent or not (signal.while_deleting or isinstance(verdict, Wait)):
            return verdict
        step.confirm()
        _provider(step.run).send(_order(step.node, step.run, step.run.deadline), step.cluster)
        return Sent()
    except ProviderError as error:
        return decide.refused(step.run, str(error))


def _prepare(step: Step) -> Verdict:
    pods = step.classify(step.list_pods(consistent=True))
    empty = emptiness(step, pods)
    if obstacle := decide.obstacle(step.node, step.run, empty):
        return obstacle
    assert isinstance(empty, Done)
    left = tuple(pod.full_name for pod in (*pods.remaining, *pods.stuck))
    return decide.send(step.node, step.run, labels_for(step.node, step.run, left, step.now), empty)


def labels_for(node: Node, run: Run, pods_left: tuple[str, ...], now: float) -> Mapping[str, str]:
    """The signal's labels, if it were sent now. Has no effects."""
    return _provider(run).prepare(_order(node, run, now + run.policy.remediate.timeout, pods_left))


def _provider(run: Run) -> Provider:
    return _installed.provider(run.policy.remediate.provider)


def _order(node: Node, run: Run, deadline: float, pods_left: tuple[str, ...] = ()) -> Order:
    label = run.label.label_for(run.action)
    return Order(
        run_id=run.id,
        node=node.name,
        node_uid=node.uid,
        boot_id=node.boot_id,
        action=run.action,
        reason=run.reason,
        deadline=datetime.fromtimestamp(deadline, UTC),
        params=run.policy.remediate.params,
        label=(label.key, label.value_for(run.reason)),
        pods_left=pods_left,
    )
