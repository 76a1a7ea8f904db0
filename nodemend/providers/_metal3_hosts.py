"""Which BareMetalHost is a Node's. Only the Node's name counts, and what the hosts and Machines record."""

from typing import NamedTuple

from nodemend._text import some
from nodemend.providers._errors import NoAddressError, SetupError, WrongMachineError
from nodemend.providers._machine_objects import CLUSTER_API, OPENSHIFT, Listed, Object, Resource, machine_of
from nodemend.providers._machine_provider import NodeInfo

HOSTS = Resource("baremetalhosts", "metal3.io", ("v1alpha1",))


class Match(NamedTuple):
    host: Object
    machine: Object | None
    """None if the host was found by its own names."""


def host_of(node: NodeInfo, listed: Listed) -> Match:
    if HOSTS not in listed:
        raise SetupError(f"this cluster has no {HOSTS}; those of a separate management cluster are out of reach")
    machines = [*listed.get(CLUSTER_API, []), *listed.get(OPENSHIFT, [])]
    machine = machine_of(node, machines)
    consumed = [host for host in listed[HOSTS] if machine and _consumes(machine, host)]
    if machine and not consumed:
        raise NoAddressError(f"the Node's Machine, {machine}, is the consumer of no BareMetalHost")
    named = [host for host in listed[HOSTS] if node.name in names_of(host) and host not in consumed]
    free = [host for host in named if not _runs_a_node(host, machines)]
    if machine:
        free = [host for host in free if is_provisioned(host)]  # a spare keeps the host name of its inspection
    candidates = consumed + free
    if len(candidates) > 1:
        raise WrongMachineError(f"it may be any of the BareMetalHosts {some(map(str, candidates))}")
    if candidates:
        return Match(candidates[0], machine)
    if named:
        raise WrongMachineError(f"the BareMetalHost {named[0]} has this Node's name, but its Machine names another")
    raise NoAddressError("no Machine names this Node, and no BareMetalHost has its name or inspected host name")


def names_of(host: Object) -> set[str]:
    return {host.name, host.get("status", "hardware", "hostname").lower()} - {""}


def is_provisioned(host: Object) -> bool:
    state = host.get("status", "provisioning", "state", default="provisioned")
    return state in ("provisioned", "externally provisioned")


def _runs_a_node(host: Object, machines: list[Object]) -> bool:
    return any(_consumes(machine, host) and machine.get("status", "nodeRef", "name") for machine in machines)


def _consumes(machine: Object, host: Object) -> bool:
    """Under Cluster API a host's consumer is the Machine's Metal3Machine. Under OpenShift it is the Machine itself."""
    consumer = host.get("spec", "consumerRef", default={})
    if (consumer.get("namespace") or host.namespace) != machine.namespace:
        return False
    if consumer.get("kind") == "Machine":
        group = consumer.get("apiVersion", machine.resource.group).partition("/")[0]
        return (group, consumer.get("name")) == (machine.resource.group, machine.name)
    infrastructure = machine.get("spec", "infrastructureRef", default={})
    if consumer.get("kind") == infrastructure.get("kind") == "Metal3Machine":
        return bool(consumer.get("name") == infrastructure.get("name"))
    return False
