"""The few fields of Kubernetes objects that decisions read.

Decoding only these is some 70 times faster than the client's models. Every field has a default, so that one odd
object cannot fail a whole list. Times stay text for the same reason: the API server serves years that Python lacks.
"""

from datetime import datetime
from sys import intern

from msgspec import Struct, field
from msgspec.structs import replace

from nodemend._values.selectors import Requirement

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
_LATEST = 1e10  # in the year 2286


def moment(text: str | None) -> float | None:
    """One of the API server's times, in seconds, and brought into the range that a record can hold."""
    if not text:
        return None
    try:
        return min(max(datetime.fromisoformat(text).timestamp(), 0), _LATEST)
    except ValueError:
        return 0 if text.startswith(("-", "0000")) else _LATEST


class Fields(Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class Owner(Fields):
    kind: str = ""
    name: str = ""
    controller: bool = False


class Meta(Fields):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None  # the end of the grace period
    deletion_grace_period_seconds: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()


class Object(Fields):
    metadata: Meta  # required, so that a gateway's own JSON does not pass for an object

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def full_name(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def version(self) -> int:
        return int(self.metadata.resource_version or 0)

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def created(self) -> float:
        return moment(self.metadata.creation_timestamp) or 0

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None


class Condition(Fields):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: str | None = None
    last_heartbeat_time: str | None = None

    @property
    def changed(self) -> float | None:
        return moment(self.last_transition_time)

    @property
    def heartbeat(self) -> float | None:
        return moment(self.last_heartbeat_time)

    @property
    def report(self) -> str:
        """Differs between any two reports of it that can be told apart."""
        return f"{self.status[:8]} {self.last_transition_time} {self.last_heartbeat_time}"


class Taint(Fields):
    """Every field, since a patch replaces the whole list."""

    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: str | None = None


class NodeSpec(Fields):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    provider_id: str = field(default="", name="providerID")


class NodeInfo(Fields):
    boot_id: str = field(default="", name="bootID")
    system_uuid: str = field(default="", name="systemUUID")
    kernel_version: str = ""


class Address(Fields):
    address: str = ""


class NodeStatus(Fields):
    conditions: tuple[Condition, ...] = ()
    allocatable: dict[str, str] = {}
    capacity: dict[str, str] = {}
    addresses: tuple[Address, ...] = ()
    node_info: NodeInfo = field(default_factory=NodeInfo)

    def without_heartbeats(self) -> "NodeStatus":
        return replace(self, conditions=tuple(replace(one, last_heartbeat_time=None) for one in self.conditions))


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

    def __post_init__(self) -> None:
        """A real Node has over a hundred labels, nearly all the same as its neighbours'."""
        self.metadata.labels = {intern(key): intern(value) for key, value in self.labels.items()}

    def condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.status.conditions if condition.type == kind), None)

    @property
    def ready(self) -> str | None:
        """None when the condition is absent, as it is after a merge patch of another one. That is not Unknown."""
        condition = self.condition("Ready")
        return condition.status if condition else None

    @property
    def boot_id(self) -> str:
        return self.status.node_info.boot_id

    def booted_since(self, boot_id: str) -> bool:
        """A kubelet that reports no boot ID proves no boot."""
        return self.boot_id not in ("", boot_id)

    @property
    def kernel(self) -> str:
        return self.status.node_info.kernel_version

    @property
    def cordoned(self) -> bool:
        return self.spec.unschedulable

    @property
    def out_of_service(self) -> bool:
        """With this taint Kubernetes force-deletes the node's pods and detaches their volumes."""
        return any(taint.key == OUT_OF_SERVICE for taint in self.spec.taints)

    @property
    def control_plane(self) -> bool:
        return "node-role.kubernetes.io/control-plane" in self.labels or "node-role.kubernetes.io/master" in self.labels


class ManagedFields(Fields):
    time: str | None = None


class LeaseMeta(Meta):
    managed_fields: tuple[ManagedFields, ...] = ()


class LeaseSpec(Fields):
    renew_time: str | None = None
    lease_duration_seconds: int = 40


class NodeLease(Object):
    """A kubelet's heartbeat."""

    metadata: LeaseMeta
    spec: LeaseSpec = field(default_factory=LeaseSpec)


class ClaimSource(Fields):
    claim_name: str = ""


class Volume(Fields):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Fields | None = None
    empty_dir: Fields | None = None


class PodSpec(Fields):
    node_name: str = ""
    priority: int = 0
    volumes: tuple[Volume, ...] = ()


class PodStatus(Fields):
    phase: str = ""
    start_time: str | None = None
    conditions: tuple[Condition, ...] = ()


class Pod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def controller(self) -> Owner | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)

    @property
    def claims(self) -> list[str]:
        """A generic ephemeral volume's claim is named after the pod and the volume."""
        return [
            volume.persistent_volume_claim.claim_name
            if volume.persistent_volume_claim
            else f"{self.name}-{volume.name}"
            for volume in self.spec.volumes
            if volume.persistent_volume_claim or volume.ephemeral
        ]


class Toleration(Fields):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        named = self.key in ("", taint.key) and self.effect in ("", taint.effect)
        return named and (self.operator == "Exists" or self.value == taint.value)


class TolerantPodSpec(PodSpec):
    tolerations: tuple[Toleration, ...] = ()


class TolerantPod(Pod):
    """Only a fence reads tolerations, which would cost the watch of all pods dearly."""

    spec: TolerantPodSpec = field(default_factory=TolerantPodSpec)


class ClaimSpec(Fields):
    volume_name: str = ""


class Claim(Object):
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class AttachmentSource(Fields):
    persistent_volume_name: str = ""


class AttachmentSpec(Fields):
    node_name: str = ""
    source: AttachmentSource = field(default_factory=AttachmentSource)


class Attachment(Object):
    spec: AttachmentSpec = field(default_factory=AttachmentSpec)

    @property
    def volume(self) -> str:
        return self.spec.source.persistent_volume_name or self.name


class Expression(Fields):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Fields):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class DisruptionSpec(Fields):
    selector: LabelSelector | None = None
    max_unavailable: int | str | None = None
    min_available: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class DisruptionStatus(Fields):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0


class DisruptionBudget(Object):
    spec: DisruptionSpec = field(default_factory=DisruptionSpec)
    status: DisruptionStatus = field(default_factory=DisruptionStatus)

    @property
    def uncountable(self) -> bool:
        """`maxUnavailable` and percentages are of the owners' replicas, so they allow nothing to pods with no owner."""
        return self.status.expected_pods == self.status.desired_healthy == 0 < self.status.current_healthy

    @property
    def never_opens(self) -> bool:
        in_principle = self.spec.max_unavailable in (0, "0%") or self.spec.min_available == "100%"
        return in_principle or 0 < self.status.expected_pods <= self.status.desired_healthy

    def guards(self, pod: Pod) -> bool:
        """A pod that is not Ready goes freely, unless the application is short of healthy ones and wants it kept."""
        if any((condition.type, condition.status) == ("Ready", "True") for condition in pod.status.conditions):
            return True
        covered = self.status.current_healthy >= self.status.desired_healthy > 0
        return not covered and self.spec.unhealthy_pod_eviction_policy != "AlwaysAllow"

    def selects(self, pod: Pod) -> bool:
        selector = self.spec.selector
        return (
            selector is not None
            and pod.metadata.namespace == self.metadata.namespace
            and selector.match_labels.items() <= pod.labels.items()
            and all(Requirement(e.key, e.operator, e.values).holds(pod.labels) for e in selector.match_expressions)
        )
