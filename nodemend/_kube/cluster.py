"""What the engine reads and writes of nodes, pods and volumes."""

from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Self

from nodemend._kube.api import Api, ApiError, ConflictError, Failure, NotFoundError, StrategicPatch
from nodemend._kube.watch import list_all, list_page
from nodemend._records.objects import Attachment, Claim, DisruptionBudget, Node, NodeLease, Object, Pod, TolerantPod
from nodemend._text import rfc3339

NODES = "/api/v1/nodes"
PODS = "/api/v1/pods"
ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
BUDGETS = "/apis/policy/v1/poddisruptionbudgets"
NODE_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_KUBE_SYSTEM = "/api/v1/namespaces/kube-system"


class Cluster:
    def __init__(self, api: Api) -> None:
        self.api = api

    @classmethod
    def connect(cls, context: str | None) -> Self:
        return cls(Api.connect(context))

    def identity(self) -> str:
        return self.api.get(_KUBE_SYSTEM, Object).uid

    def clock(self) -> float:
        """The API server's time, rounded down to the second."""
        date = self.api.request("GET", _KUBE_SYSTEM).date
        try:
            return parsedate_to_datetime(date).timestamp()
        except ValueError:
            raise ApiError("cannot read the API server's clock", Failure(message=f"its Date is {date!r}")) from None

    def node(self, name: str) -> Node | None:
        return self.api.find(f"{NODES}/{name}", Node)

    def node_lease(self, name: str) -> NodeLease | None:
        return self.api.find(f"{NODE_LEASES}/{name}", NodeLease)

    def patch_node(self, node: Node, patch: dict[str, Any]) -> Node:
        """Raises ConflictError if the Node has changed, gone, or been replaced."""
        try:
            return self.api.write("PATCH", f"{NODES}/{node.name}", patch, Node)
        except ApiError as error:
            if error.status == 404 or (error.status == 422 and "metadata.uid" in error.answer):
                raise ConflictError(node.name, Failure(409, "the Node is gone")) from None
            raise

    def delete_node(self, name: str, uid: str) -> None:
        with suppress(NotFoundError, ConflictError):
            self.api.request("DELETE", f"{NODES}/{name}", {"preconditions": {"uid": uid}})

    def pods(self, node: str, *, consistent: bool) -> list[Pod]:
        """A consistent read can make etcd scan every pod; the API server's cache has an index by node."""
        query = {"fieldSelector": f"spec.nodeName={node}"}
        if not consistent:
            query["resourceVersion"] = "0"
        return list_page(self.api, PODS, Pod, **query).items

    def pods_with_tolerations(self, node: str) -> list[TolerantPod]:
        """A consistent read."""
        return list_page(self.api, PODS, TolerantPod, fieldSelector=f"spec.nodeName={node}").items

    def evict(self, pod: Pod) -> None:
        """The UID keeps this from a pod that has come back under the same name."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.metadata.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        self.api.request("POST", f"{_path(pod)}/eviction", eviction)

    def delete_pod(self, pod: Pod) -> None:
        """With the pod's own grace period."""
        self.api.request("DELETE", _path(pod), {"preconditions": {"uid": pod.uid}})

    def force_delete_pod(self, pod: Pod) -> None:
        """The object goes at once, whether or not its containers have stopped."""
        self.api.request("DELETE", _path(pod), {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}})

    def mark_disrupted(self, pod: Pod, message: str, now: float, *, failed: bool = False) -> None:
        condition = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByNodemend", "message": message}
        condition["lastTransitionTime"] = rfc3339(now)
        status = {"conditions": [condition]} | ({"phase": "Failed"} if failed else {})
        patch = StrategicPatch(metadata={"uid": pod.uid}, status=status)
        self.api.request("PATCH", f"{_path(pod)}/status", patch)

    def annotate_pod(self, pod: Pod, key: str, value: str | None) -> None:
        self.api.request("PATCH", _path(pod), {"metadata": {"uid": pod.uid, "annotations": {key: value}}})

    def unannotate_pods(self, node: str, key: str) -> None:
        for pod in self.pods(node, consistent=False):
            if key in pod.annotations:
                with suppress(NotFoundError):
                    self.annotate_pod(pod, key, None)

    def budgets(self, namespace: str) -> list[DisruptionBudget]:
        path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
        return list_page(self.api, path, DisruptionBudget).items

    def attached(self, node: str) -> list[str]:
        """Costly: the API server cannot select VolumeAttachments by node."""
        return [one.volume for one in list_all(self.api, ATTACHMENTS, Attachment).items if one.spec.node_name == node]

    def volumes(self, pod: Pod) -> list[str]:
        """The names of the pod's PersistentVolumes."""
        path = f"/api/v1/namespaces/{pod.metadata.namespace}/persistentvolumeclaims"
        claims = (self.api.find(f"{path}/{name}", Claim) for name in pod.claims)
        return [claim.spec.volume_name for claim in claims if claim]


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.metadata.namespace}/pods/{pod.name}"
