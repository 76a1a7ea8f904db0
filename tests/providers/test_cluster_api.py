from dataclasses import replace

import pytest

from nodemend.providers import NoAddressError, ProviderError, SetupError, WrongMachineError
from nodemend.providers._cluster_api import ClusterApiProvider
from nodemend.providers.conformance import MachineConformance
from tests.harness.machine_apis import Machine, define_cluster_api, info, reconciling
from tests.harness.provider_calls import call_for, provider_of

V1BETA1 = "cluster.x-k8s.io/v1beta1"
PAUSED = {"conditions": [{"type": "Paused", "status": "True"}]}


@pytest.fixture
def provider(cluster):
    define_cluster_api(cluster.objects, "v1beta1", "v1beta2")
    return provider_of(cluster, type="cluster_api", namespace=cluster.namespace)


@pytest.fixture
def machine(cluster, provider):
    return Machine(cluster, cluster.node())


def deletions(cluster):
    return cluster.writes("machines", verb="delete")


class TestConformance(MachineConformance):
    kind, methods = ClusterApiProvider, ("terminate",)

    @pytest.fixture(autouse=True)
    def _far_end(self, cluster, provider, machine):
        self.cluster, self.provider = cluster, provider
        self.node, self.neighbour = info(machine.node), info(Machine(cluster, cluster.node()).node)

    def effects(self):
        return [(entry["objectRef"]["name"].removeprefix("m-"), "terminate") for entry in deletions(self.cluster)]


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_the_machine_is_deleted_once_and_by_its_uid(cluster, version):
    define_cluster_api(cluster.objects, version)
    provider = provider_of(cluster, type="cluster_api", namespace=cluster.namespace)
    machine = Machine(cluster, cluster.node(), f"cluster.x-k8s.io/{version}")
    machine.patch(status={"nodeInfo": {"systemUUID": "its-uuid"}})
    call = call_for(provider, info(machine.node))
    assert (call.status.identified, call.status.uuid) == (True, "its-uuid")
    provider.terminate(call)
    again = call_for(provider, info(machine.node))
    provider.terminate(again)
    assert (machine.deleting, again.status.power) == (True, "changing")
    (deletion,) = deletions(cluster)
    assert deletion["requestObject"]["preconditions"] == {"uid": machine.get()["metadata"]["uid"]}


def test_a_cluster_without_the_resource_is_told_so(cluster):
    define_cluster_api(cluster.objects)
    with pytest.raises(SetupError, match="management cluster"):
        provider_of(cluster, type="cluster_api").status(info(cluster.node()))


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"metadata": {"labels": {"cluster.x-k8s.io/control-plane": ""}}}, "quorum"),
        ({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}, "paused"),
        ({"status": PAUSED}, "paused"),
        ({"status": {"v1beta2": PAUSED}}, "paused"),
    ],
)
def test_a_machine_that_must_stay_is_not_deleted(provider, machine, change, why):
    call = call_for(provider, info(machine.node))
    machine.patch(**change)
    assert why in provider.status(call.node).lacks["terminate"]
    with pytest.raises(ProviderError, match=why):
        provider.terminate(call)
    assert not machine.deleting


def test_a_machine_of_another_node_of_this_name_is_refused(cluster, provider):
    node = info(Machine(cluster, cluster.node(), V1BETA1).node)
    with pytest.raises(WrongMachineError, match="another UID"):
        provider.status(replace(node, uid="another"))
    with pytest.raises(WrongMachineError, match="another provider ID"):
        provider.status(replace(node, provider_id="metal3://another"))


def test_of_two_machines_that_name_one_node_only_the_namespace_picks_one(cluster, provider, machine):
    call = call_for(provider, info(machine.node))
    twin = Machine(cluster, machine.node, namespace="default")
    twin.patch(spec={"providerID": "metal3://another"})
    with pytest.raises(WrongMachineError, match="set namespace"):
        provider_of(cluster, type="cluster_api").terminate(call)
    provider.terminate(call)
    assert (machine.deleting, twin.deleting) == (True, False)


def test_a_machine_that_was_replaced_since_the_check_is_not_deleted(cluster, provider, machine):
    call = call_for(provider, info(machine.node))
    machine.remove()
    with pytest.raises(NoAddressError):
        provider.terminate(call)
    successor = Machine(cluster, machine.node)
    with pytest.raises(WrongMachineError, match="replaced"):
        provider.terminate(call)
    assert not successor.deleting


def test_a_long_list_is_shared_but_never_acted_on_nor_refused_on(cluster, machine, monkeypatch):
    monkeypatch.setattr("nodemend.providers._machine_objects._OBJECTS_PER_SECOND_KEPT", 0.001)
    provider = provider_of(cluster, type="cluster_api", namespace=cluster.namespace)
    provider.status(info(machine.node))
    assert provider.status(info(Machine(cluster, cluster.node()).node)).identified
    Machine(cluster, machine.node, name="twin")
    call = call_for(provider, info(machine.node))  # from the list that has no twin
    with pytest.raises(WrongMachineError):
        provider.terminate(call)


@pytest.mark.settings(providers={"capi": {"type": "cluster_api"}}, remediate={"provider": "capi"})
def test_the_engine_terminates_a_machine_and_leaves_its_node_to_cluster_api(engine, cluster, machine):
    with reconciling(machine):
        run = engine.submit(machine.node, "terminate").wait(45)
    assert (run.state, machine.get(), len(deletions(cluster))) == ("succeeded", None, 1)
    assert not cluster.writes("nodes", verb="delete")
