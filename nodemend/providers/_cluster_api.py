"""Terminates by deleting the Cluster API Machine that names the Node."""

from collections.abc import Collection

from nodemend._values.actions import Method
from nodemend.providers._errors import NoAddressError, ProviderError, SetupError, WrongMachineError
from nodemend.providers._machine_objects import CLUSTER_API, Listed, Lister, NamespaceSettings, Object, machine_of
from nodemend.providers._machine_provider import (
    Call,
    Kubernetes,
    MachineProvider,
    MachineStatus,
    NodeInfo,
    Permission,
)
from nodemend.providers._preparation import preparation


class ClusterApiProvider(MachineProvider[NamespaceSettings]):
    Settings = NamespaceSettings

    def __init__(self, settings: NamespaceSettings, kubernetes: Kubernetes) -> None:
        super().__init__(settings, kubernetes)
        self._lister = Lister(kubernetes, settings, [CLUSTER_API])

    @classmethod
    def methods(cls, settings: NamespaceSettings) -> Collection[Method]:
        return ["terminate"]

    def permissions(self) -> Collection[Permission]:
        return [Permission("list delete", str(CLUSTER_API), self.settings.namespace or "")]

    def status(self, node: NodeInfo) -> MachineStatus:
        try:
            machine = _find(node, self._lister.recent())
        except (NoAddressError, WrongMachineError):
            machine = _find(node, self._lister.current())
        obstacle = _obstacle(machine)
        return MachineStatus(
            power="changing" if machine.deleting else "unknown",
            machine=str(machine),
            uuid=machine.get("status", "nodeInfo", "systemUUID"),
            identified=True,
            lacks={"terminate": obstacle} if obstacle else {},
            handle=machine.uid,
        )

    def terminate(self, call: Call) -> str:
        with preparation(call.timeout):
            machine = _find(call.node, self._lister.current())
        if machine.uid != call.status.handle:
            raise WrongMachineError(f"the Machine {call.status.machine} has been replaced since it was checked")
        if obstacle := _obstacle(machine):
            raise ProviderError(obstacle)
        if not machine.deleting:
            self.kubernetes.delete(machine.path, {"preconditions": {"uid": machine.uid}})
        return str(machine)


def _find(node: NodeInfo, listed: Listed) -> Object:
    if CLUSTER_API not in listed:
        raise SetupError(f"this cluster has no {CLUSTER_API}; those of a separate management cluster are out of reach")
    machine = machine_of(node, listed[CLUSTER_API])
    if machine is None:
        raise NoAddressError("no Machine names this Node in its status.nodeRef")
    return machine


def _obstacle(machine: Object) -> str:
    if machine.deleting:
        return ""
    if "cluster.x-k8s.io/control-plane" in machine.get("metadata", "labels", default={}):
        return f"the Machine {machine} is of the control plane, and deleting it could cost etcd its quorum"
    if _is_paused(machine):
        return f"the Machine {machine} or its Cluster is paused, so a deletion would take effect at some later time"
    return ""


def _is_paused(machine: Object) -> bool:
    """The condition also covers a paused Cluster. In v1beta1 it is among those that are set apart for v1beta2."""
    if "cluster.x-k8s.io/paused" in machine.annotations:
        return True
    conditions = [
        *machine.get("status", "conditions", default=[]),
        *machine.get("status", "v1beta2", "conditions", default=[]),
    ]
    return any((one.get("type"), one.get("status")) == ("Paused", "True") for one in conditions)
