"""Metal3, Cluster API and OpenShift's Machine API in the sandbox: their resources, and stand-ins for their controllers.

The resources have no schema. The stand-ins follow the projects' API docs, and take a step only when asked to.
"""

import json
import threading
from contextlib import contextmanager, suppress

from nodemend._kube.api import ConflictError, NotFoundError
from nodemend.providers import NodeInfo
from tests.harness.waiting import until

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
REBOOT = "reboot.metal3.io"
_FINALIZER = "machine.cluster.x-k8s.io"


def define(objects, kind, group, served, unserved=()):
    """Make a resource, or change which of its versions are served."""
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    shared = {"schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}}
    names = sorted([*served, *unserved])
    versions = [shared | {"name": name, "served": name in served, "storage": name == names[0]} for name in names]
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}
    try:
        objects.create(DEFINITIONS, {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
    except ConflictError:
        objects.patch(f"{DEFINITIONS}/{plural}.{group}", {"spec": spec})
    until(lambda: all(bool(objects.get(f"/apis/{group}/{name}/{plural}")) == (name in served) for name in names))


def define_cluster_api(objects, *served):
    define(objects, "Machine", "cluster.x-k8s.io", served, {"v1beta1", "v1beta2"} - set(served))


def info(node):
    """With all that leads from a Node to its machine, and that its kubelet could have written."""
    namespace = node.cluster.namespace
    annotations = {"cluster.x-k8s.io/machine": f"m-{node.name}", "cluster.x-k8s.io/cluster-namespace": namespace}
    return NodeInfo(name=node.name, uid=node.uid, annotations=annotations, provider_id=f"metal3://{node.name}")


class Made:
    def __init__(self, cluster, version, kind, namespace, metadata, spec, status):
        self.objects, self.name = cluster.objects, metadata["name"]
        collection = f"/apis/{version}/namespaces/{namespace or cluster.namespace}/{kind.lower()}s"
        self.path = f"{collection}/{self.name}"
        self.objects.create(collection, {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
        self.patch(status=status)

    def get(self):
        return self.objects.get(self.path)

    def patch(self, status=None, **body):
        if status:
            self.objects.patch(f"{self.path}/status", {"status": status})
        if body:
            self.objects.patch(self.path, body)

    @property
    def annotations(self):
        return self.get()["metadata"].get("annotations", {})

    def annotate(self, annotations):
        self.patch(metadata={"annotations": annotations})

    def remove(self):
        with suppress(NotFoundError):
            self.patch(metadata={"finalizers": None})
            self.objects.api.request("DELETE", self.path)


class Machine(Made):
    def __init__(self, cluster, node, version="cluster.x-k8s.io/v1beta2", name=None, namespace=None):
        self.node, name = node, name or f"m-{node.name}"
        reference = {"name": node.name}
        if version.endswith("v1beta1"):
            reference |= {"kind": "Node", "uid": node.uid}
        spec = {"providerID": f"metal3://{node.name}"}
        self.consumer = {"apiVersion": version, "kind": "Machine", "name": name}
        if version.startswith("cluster.x-k8s.io"):
            spec["infrastructureRef"] = {"kind": "Metal3Machine", "name": f"infra-{name}"}
            self.consumer = {"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", **spec["infrastructureRef"]}
        self.consumer["namespace"] = namespace or cluster.namespace
        metadata = {"name": name, "finalizers": [_FINALIZER]}
        super().__init__(cluster, version, "Machine", namespace, metadata, spec, {"nodeRef": reference})

    @property
    def deleting(self):
        return "deletionTimestamp" in self.get()["metadata"]

    def reconcile(self):
        if self.get() and self.deleting:
            self.node.delete()
            self.remove()


class Host(Made):
    """`switched` is the log of its BMC. With a `node`, powering on boots that."""

    def __init__(self, cluster, name, machine=None, hostname="localhost", namespace=None, node=None):
        self.node, self.switched = node, []
        spec = {"online": True, "consumerRef": machine.consumer if machine else None}
        status = {"poweredOn": True, "provisioning": {"state": "provisioned"}, "hardware": {"hostname": hostname}}
        super().__init__(cluster, "metal3.io/v1alpha1", "BareMetalHost", namespace, {"name": name}, spec, status)

    def reconcile(self):
        found = self.get()
        annotations, is_on = found["metadata"].get("annotations", {}), found["status"]["poweredOn"]
        asked = [json.loads(value or "{}") for key, value in annotations.items() if key.partition("/")[0] == REBOOT]
        wanted_on = found["spec"]["online"] and not asked
        if not is_on and REBOOT in annotations:
            self.annotate({REBOOT: None})
        elif is_on and not wanted_on:
            self.switched.append("hard off" if any(one.get("mode") == "hard" for one in asked) else "soft off")
            self.patch(status={"poweredOn": False})
        elif wanted_on and not is_on:
            self.switched.append("on")
            self.patch(status={"poweredOn": True})
            if self.node:
                self.node.reboot()

    def settle(self):
        for _ in range(3):  # the steps of a reboot
            self.reconcile()


@contextmanager
def reconciling(*made):
    stop = threading.Event()

    def loop():
        while not stop.wait(0.05):
            for one in made:
                one.reconcile()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
