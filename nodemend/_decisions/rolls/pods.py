"""What the controller keeps of every pod, and what the pods of a node mean for a roll."""

import math
import sys
from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec

from nodemend._decisions import pod_rules
from nodemend._decisions.rolls.gangs import GangId, gang_of
from nodemend._decisions.rolls.needs import Needs, needs_of
from nodemend._records.objects import Condition, Meta, Pod, PodSpec, PodStatus
from nodemend._records.reports import Gang
from nodemend._records.sized_pods import SizedPod
from nodemend._records.snapshots import Drain

_DEFAULT = Drain()
_BY_A_DRAIN = ("EvictionByEvictionAPI", "DeletionByNodemend")
_READY = (Condition(type="Ready", status="True"),)
_DECODER = msgspec.msgpack.Decoder(Pod)


class PodSummary(msgspec.Struct, frozen=True, gc=False):
    name: str  # with its namespace
    node: str
    gang: GangId | None
    owner: str  # empty without a controller
    needs: Needs
    stays: bool  # under any policy
    leaving: bool
    evicted: bool
    unschedulable: bool
    protected_until: float
    packed: bytes  # what a drain reads of the pod, in a third of the memory that objects take

    def unpacked(self) -> Pod:
        return _DECODER.decode(self.packed)


class Load(NamedTuple):
    """The work on one node, under one drain policy."""

    gangs: frozenset[GangId] = frozenset()
    evicted: frozenset[GangId] = frozenset()  # those of them that the drain would not wait for
    lone: int = 0  # pods of no gang that it would evict
    waited_for: int = 0  # pods
    until: float = math.inf  # when a mark runs out

    @property
    def idle(self) -> bool:
        return not (self.gangs or self.waited_for)

    @property
    def empty(self) -> bool:
        return self.idle and not self.lone


def summary_of(pod: SizedPod, gang_keys: Iterable[str]) -> PodSummary:
    stays = bool(pod_rules.why_it_stays(pod, _DEFAULT))
    gang = None if stays else gang_of(pod, gang_keys)
    conditions = {condition.type: condition for condition in pod.status.conditions}
    disruption, scheduled = conditions.get("DisruptionTarget"), conditions.get("PodScheduled")
    return PodSummary(
        name=pod.full_name,
        node=sys.intern(pod.spec.node_name),
        gang=gang,
        owner=sys.intern(pod_rules.owner(pod)) if pod.controller else "",
        needs=needs_of(pod, with_constraints=gang is not None),
        stays=stays,
        leaving=pod.deleting or pod.finished,
        evicted=bool(disruption and disruption.status == "True" and disruption.reason in _BY_A_DRAIN),
        unschedulable=bool(scheduled and scheduled.status == "False"),
        protected_until=pod_rules.protected_until(pod, _DEFAULT),
        packed=_packed(pod, ready="Ready" in conditions and conditions["Ready"].status == "True"),
    )


def _packed(pod: Pod, *, ready: bool) -> bytes:
    meta = pod.metadata
    kept = Pod(
        metadata=Meta(
            name=meta.name,
            namespace=meta.namespace,
            uid=meta.uid,
            deletion_timestamp=meta.deletion_timestamp,
            deletion_grace_period_seconds=meta.deletion_grace_period_seconds,
            labels=meta.labels,
            annotations={key: meta.annotations[key] for key in pod_rules.ANNOTATIONS if key in meta.annotations},
            owner_references=meta.owner_references,
        ),
        spec=PodSpec(
            priority=pod.spec.priority,
            volumes=tuple(
                one for one in pod.spec.volumes if one.persistent_volume_claim or one.ephemeral or one.empty_dir
            ),
        ),
        status=PodStatus(phase=pod.status.phase, start_time=pod.status.start_time, conditions=_READY * ready),
    )
    return msgspec.msgpack.encode(kept)


def movable(pods: Iterable[PodSummary], policy: Drain) -> list[PodSummary]:
    """Those that must go, and have not begun to."""
    found = [pod for pod in pods if not (pod.stays or pod.leaving)]
    if policy.skip:
        return [pod for pod in found if not pod_rules.why_it_stays(pod.unpacked(), policy)]
    return found


def load_of(pods: Iterable[PodSummary], policy: Drain, now: float) -> Load:
    gangs, evicted, lone, waited_for, until = set(), set(), 0, 0, math.inf
    for pod in movable(pods, policy):
        waits = policy.respect_do_not_disrupt and now < pod.protected_until
        if waits:
            until = min(until, pod.protected_until)
        elif policy.wait_for:
            waits = bool(pod_rules.why_waited_for(pod.unpacked(), policy, now))
        waited_for += waits
        if pod.gang:
            gangs.add(pod.gang)
        if pod.gang and not waits:
            evicted.add(pod.gang)
        lone += not (pod.gang or waits)
    return Load(frozenset(gangs), frozenset(evicted), lone, waited_for, until)


def sized(gang: GangId, pods: Collection[PodSummary]) -> Gang:
    nodes = {pod.node for pod in pods if pod.node}
    return Gang(kind=gang.kind, name=gang.name, gpus=sum(pod.needs.gpus for pod in pods), nodes=len(nodes))
