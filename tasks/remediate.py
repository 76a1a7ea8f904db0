"""Signal the platform, once, and wait for it."""

from collections.abc import Mapping
from datetime import UTC, datetime

from nodemend._decisions.stages import calls, table
from nodemend._decisions.stages.remediate import AfterSignal, BeforeSignal, needs_call, obstacle
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._records.steps import VOLUMES_UNKNOWN
from nodemend._store import shared_clock
from nodemend.providers import Order, Provider, ProviderError, _installed
from nodemend.tasks.detach_volumes import read_volumes
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step


@stage
def remediate(step: Step) -> BeforeSignal | AfterSignal:
    if step.run.signal is None:
        return _prepare(step)
    if needs_call(step.node, step.run) and calls.may_call(step.run, step.caller.own_id, step.now):
        _call(step)
    result = step.call_result()
    if needs_call(step.node, step.run):
        return AfterSignal(result, step.caller.offer())
    return AfterSignal(result)


def _prepare(step: Step) -> BeforeSignal:
    if VOLUMES_UNKNOWN in step.attached:
        step.check_volumes()
    pods = step.classify(step.list_pods(consistent=True))
    seen = BeforeSignal(read_volumes(step, pods), table.finalizers_before(step.run), step.call_result())
    if obstacle(step.node, step.run, seen, step.now):
        return seen
    left = tuple(pod.full_name for pod in (*pods.remaining, *pods.stuck, *pods.given_up))
    try:
        seen.labels = labels_for(step.node, step.run, left, step.now)
    except ProviderError as error:
        seen.refusal = str(error)
        return seen
    if not seen.labels:
        seen.intent_id = step.caller.offer()
    return seen


def _call(step: Step) -> None:
    step.confirm()
    run, order = step.run, _order(step.node, step.run, step.run.deadline)
    if calls.may_call(run, step.caller.own_id, shared_clock.now()):  # the read may have taken long
        step.caller.call(lambda: _provider(run).send(order, step.cluster))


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
