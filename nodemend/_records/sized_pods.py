"""A pod with what the scheduler reads of it.

Those parts stay raw JSON. Many pods share them, so each distinct text is decoded once.
"""

from msgspec import Raw, field

from nodemend._records.objects import Expression, Fields, Pod, PodSpec, Toleration


class Container(Fields):
    resources: Raw = Raw(b"{}")


class SchedulingGroup(Fields):
    pod_group_name: str | None = None


class SizedPodSpec(PodSpec):
    containers: tuple[Container, ...] = ()
    node_selector: Raw = Raw(b"{}")
    affinity: Raw = Raw(b"{}")
    tolerations: Raw = Raw(b"[]")
    scheduling_group: SchedulingGroup | None = None


class SizedPod(Pod):
    spec: SizedPodSpec = field(default_factory=SizedPodSpec)


class Resources(Fields):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class NodeSelectorTerm(Fields):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Fields):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class NodeAffinity(Fields):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Fields):
    node_affinity: NodeAffinity = field(default_factory=NodeAffinity)


Tolerations = tuple[Toleration, ...]
