"""Reboots through the annotations of a BareMetalHost.

Metal3's operator keeps a host off while it has any reboot annotation. It removes the plain one itself once the host is
off, which makes a reboot. One with a key stays until its owner removes it, which makes an "off" and an "on".
"""

from collections.abc import Collection, Mapping

from nodemend._text import colon
from nodemend._values import names
from nodemend._values.actions import Method, Power
from nodemend.providers._errors import NoAddressError, ProviderError, WrongMachineError
from nodemend.providers._http import quoted
from nodemend.providers._machine_objects import CLUSTER_API, OPENSHIFT, Listed, Lister, NamespaceSettings, Object
from nodemend.providers._machine_provider import (
    Call,
    Kubernetes,
    MachineProvider,
    MachineStatus,
    NodeInfo,
    Permission,
    Sent,
)
from nodemend.providers._metal3_hosts import HOSTS, Match, host_of, is_provisioned, names_of
from nodemend.providers._preparation import preparation

_REBOOT = "reboot.metal3.io"
_HOLD_OFF = f"{_REBOOT}/nodemend"
_RESTARTED_BY = "nodemend.io/restart"  # the step that wrote _REBOOT, which has no owner of its own
_SOFT, _HARD = '{"mode":"soft"}', '{"mode":"hard"}'
_BMC_UNREACHED = ("registration error", "provisioned registration error")


class Metal3Provider(MachineProvider[NamespaceSettings]):
    Settings = NamespaceSettings

    def __init__(self, settings: NamespaceSettings, kubernetes: Kubernetes) -> None:
        super().__init__(settings, kubernetes)
        self._lister = Lister(kubernetes, settings, [HOSTS, CLUSTER_API, OPENSHIFT])

    @classmethod
    def methods(cls, settings: NamespaceSettings) -> Collection[Method]:
        return ["restart", "power_cycle"]

    def permissions(self) -> Collection[Permission]:
        verbs = {HOSTS: "get list patch", CLUSTER_API: "list", OPENSHIFT: "list"}
        return [Permission(verbs[resource], str(resource), self.settings.namespace or "") for resource in verbs]

    def status(self, node: NodeInfo) -> MachineStatus:
        try:
            host, machine = self._find(node, self._lister.recent())
        except (NoAddressError, WrongMachineError):
            host, machine = self._find(node, self._lister.current())
        return MachineStatus(
            power=_power(host),
            machine=str(host),
            uuid=machine.get("status", "nodeInfo", "systemUUID") if machine else "",
            identified=True,
            lacks=_lacks(host),
            handle=host,
        )

    def restart(self, call: Call) -> None:
        host = self._able_to("restart", call)
        if _REBOOT in host.annotations or host.annotations.get(_RESTARTED_BY) == call.id:
            return  # a reboot has been asked for already
        self._annotate(host, {_REBOOT: _SOFT, _RESTARTED_BY: call.id})

    def power_off(self, call: Call) -> None:
        self._annotate(self._able_to("power_cycle", call), {_HOLD_OFF: _HARD})

    def power_on(self, call: Call) -> None:
        """It only takes back our own "off", and so is safe whatever else has happened to the host."""
        with preparation(call.timeout):
            host = self._read_again(call.status.handle)
        if _HOLD_OFF in host.annotations:
            self._remove(host, [_HOLD_OFF])
        elif why := _kept_off(host):
            raise ProviderError(f"the BareMetalHost {host} {why}")

    def clean_up(self, sent: Sent) -> None:
        """A reboot that the operator has not begun would otherwise hit the node when it is back at work."""
        for host in self._lister.current().get(HOSTS, []):
            if host.annotations.get(_RESTARTED_BY) != sent.id:
                continue
            ours = [_RESTARTED_BY]
            if host.annotations.get(_REBOOT) == _SOFT:
                ours.append(_REBOOT)
            self._remove(host, ours)

    def _find(self, node: NodeInfo, listed: Listed) -> Match:
        host, machine = host_of(node, listed)
        if machine is None:
            for other in names_of(host) - {node.name}:
                if _is_node_name(other) and self.kubernetes.get(f"/api/v1/nodes/{other}"):
                    raise WrongMachineError(f"the BareMetalHost {host} also has the name of the Node {other}")
        return Match(self._read_again(host), machine)

    def _able_to(self, method: Method, call: Call) -> Object:
        with preparation(call.timeout):
            host = self._find(call.node, self._lister.current()).host
        if host.uid != call.status.handle.uid:
            raise WrongMachineError(f"the BareMetalHost {call.status.machine} is no longer this Node's")
        if why := _lacks(host).get(method):
            raise ProviderError(why)
        return host

    def _read_again(self, host: Object) -> Object:
        found = self.kubernetes.get(host.path)
        if found is None or found["metadata"]["uid"] != host.uid:
            raise NoAddressError(f"the BareMetalHost {host} has been deleted")
        return Object(HOSTS, found)

    def _annotate(self, host: Object, annotations: Mapping[str, str]) -> None:
        """Only if the host is still as it was judged."""
        unchanged = {"uid": host.uid, "resourceVersion": host.get("metadata", "resourceVersion")}
        self.kubernetes.patch(host.path, {"metadata": unchanged | {"annotations": annotations}})

    def _remove(self, host: Object, keys: Collection[str]) -> None:
        self.kubernetes.patch(host.path, {"metadata": {"uid": host.uid, "annotations": dict.fromkeys(keys)}})


def _is_node_name(text: str) -> bool:
    try:
        return bool(names.node_name(text))
    except ValueError:
        return False


def _power(host: Object) -> Power:
    """A host counts as off only while something keeps it so: the operator is about to power any other on."""
    if _unmanaged(host):
        return "unknown"
    wanted_off = bool(_kept_off(host)) or _HOLD_OFF in host.annotations
    if host.get("status", "poweredOn"):
        return "changing" if wanted_off else "on"
    if host.get("status", "errorType") == "power management error":
        return "unknown"  # the last reading may be old, and so is no proof
    return "off" if wanted_off else "changing"


def _lacks(host: Object) -> dict[Method, str]:
    why: dict[Method, str] = {}
    if obstacle := _unmanaged(host) or _kept_off(host):
        why = {"restart": obstacle, "power_cycle": obstacle}
    elif _HOLD_OFF in host.annotations:
        why["restart"] = f"is held off by the annotation {_HOLD_OFF}"
    elif not host.get("status", "poweredOn"):
        why["restart"] = "is powered off"
    if host.get("spec", "disablePowerOff"):
        why["power_cycle"] = "has disablePowerOff set"
    return {method: f"the BareMetalHost {host} {why[method]}" for method in why}


def _unmanaged(host: Object) -> str:
    """Why the operator would neither act on an annotation now, nor keep `poweredOn` up to date."""
    if host.deleting:
        return "is being deleted"
    for word in ("paused", "detached"):
        if f"baremetalhost.metal3.io/{word}" in host.annotations or host.get("status", "operationalStatus") == word:
            return f"is {word}"
    if not is_provisioned(host):
        return f"is not provisioned, but {quoted(host.get('status', 'provisioning', 'state')) or 'new'}"
    if host.get("status", "errorType") in _BMC_UNREACHED:
        return colon("has a registration error", quoted(host.get("status", "errorMessage")))
    if host.get("status", "poweredOn", default=None) is None:
        return "has no power state; check that Metal3's operator is running"
    return ""


def _kept_off(host: Object) -> str:
    """By someone else."""
    if not host.get("spec", "online"):
        return "has online: false"
    for key in sorted(host.annotations):
        if key.startswith(f"{_REBOOT}/") and key != _HOLD_OFF:
            return f"is held off by the annotation {key}"
    return ""
