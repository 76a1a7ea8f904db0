"""What a pod needs of a node. Pod affinity, topology spread, volumes and init containers are left out."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from nodemend._decisions.resources import amount
from nodemend._records.keys import PENDING
from nodemend._records.objects import Expression, Node
from nodemend._records.sized_pods import Affinity, NodeSelector, Resources, SizedPod, Tolerations
from nodemend._values.selectors import Requirement

GPU = re.compile(r".+/gpu(\.shared)?|nvidia\.com/mig-.+|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi")


@dataclass(frozen=True, eq=False, slots=True)
class Needs:
    """Pods of one shape share one of these."""

    requests: Mapping[str, float]
    gpus: int
    node_selector: Mapping[str, str]
    affinity: NodeSelector | None
    tolerations: Tolerations

    def may_run_on(self, node: Node) -> bool:
        """But for the pending taint, and whatever else runs there."""
        if node.cordoned or node.deleting or node.ready != "True":
            return False
        barriers = (taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule" and taint.key != PENDING)
        if not all(any(one.tolerates(taint) for one in self.tolerations) for taint in barriers):
            return False
        if not self.node_selector.items() <= node.labels.items():
            return False
        return self.affinity is None or any(
            _hold(term.match_expressions, node.labels) and _hold(term.match_fields, {"metadata.name": node.name})
            for term in self.affinity.node_selector_terms
        )


def needs_of(pod: SizedPod, *, with_constraints: bool) -> Needs:
    """Without constraints more pods have one shape: each of a DaemonSet's has an affinity of its own."""
    spec = pod.spec
    resources = tuple(bytes(container.resources) for container in spec.containers)
    if with_constraints:
        return _parsed(resources, bytes(spec.node_selector), bytes(spec.affinity), bytes(spec.tolerations))
    return _parsed(resources, b"{}", b"{}", b"[]")


@lru_cache(4096)
def number(quantity: str) -> float:
    return float(amount(quantity))


@lru_cache(4096)
def _parsed(resources: tuple[bytes, ...], node_selector: bytes, affinity: bytes, tolerations: bytes) -> Needs:
    requests: dict[str, float] = defaultdict(float, pods=1)
    for text in resources:
        container = msgspec.json.decode(text, type=Resources)
        for name, quantity in (container.limits | container.requests).items():
            requests[name] += number(quantity)
    required = msgspec.json.encode(msgspec.json.decode(affinity, type=Affinity).node_affinity.required)
    return _shared(tuple(sorted(requests.items())), node_selector, required, tolerations)


@lru_cache(4096)
def _shared(
    requests: tuple[tuple[str, float], ...], node_selector: bytes, affinity: bytes, tolerations: bytes
) -> Needs:
    """By what counts here. Each job may have a pod affinity of its own, which does not."""
    return Needs(
        requests={name: needed for name, needed in requests if needed},
        gpus=int(sum(needed for name, needed in requests if GPU.fullmatch(name))),
        node_selector=msgspec.json.decode(node_selector, type=dict[str, str]),
        affinity=msgspec.json.decode(affinity, type=NodeSelector | None),
        tolerations=msgspec.json.decode(tolerations, type=Tolerations),
    )


def _hold(expressions: Iterable[Expression], labels: Mapping[str, str]) -> bool:
    with suppress(ValueError, IndexError):  # the API server takes a `Gt` whose value is no number
        return all(Requirement(one.key, one.operator, one.values).holds(labels) for one in expressions)
    return False
