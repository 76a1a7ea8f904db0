from dataclasses import replace

import pytest

from nodemend._errors import UnavailableError
from nodemend._kube.api import Api
from nodemend.providers import NoAddressError, NotNowError, ProviderError, Sent, WrongMachineError
from nodemend.providers._metal3 import Metal3Provider
from nodemend.providers.conformance import MachineConformance
from tests.harness.machine_apis import REBOOT, Host, Machine, define, define_cluster_api, info, reconciling
from tests.harness.provider_calls import call_for, provider_of
from tests.harness.waiting import until

OURS, THEIRS = f"{REBOOT}/nodemend", f"{REBOOT}/someone"


@pytest.fixture(scope="module", autouse=True)
def _resources(sandbox):
    define(sandbox.objects, "BareMetalHost", "metal3.io", ["v1alpha1"])
    define(sandbox.objects, "Machine", "machine.openshift.io", ["v1beta1"])


@pytest.fixture
def provider(cluster):
    define_cluster_api(cluster.objects, "v1beta1", "v1beta2")
    return provider_of(cluster, type="metal3", namespace=cluster.namespace)


@pytest.fixture
def node(cluster):
    return info(cluster.node())


@pytest.fixture
def host(cluster, node):
    return Host(cluster, node.name)


class TestConformance(MachineConformance):
    kind, methods = Metal3Provider, ("restart", "power_cycle")

    @pytest.fixture(autouse=True)
    def _far_end(self, cluster, provider):
        nodes = [cluster.node(), cluster.node()]
        self.cluster, self.provider, (self.node, self.neighbour) = cluster, provider, map(info, nodes)
        with reconciling(*(Host(cluster, f"h-{node.name}", Machine(cluster, node)) for node in nodes)):
            yield

    def effects(self):
        meanings = {(REBOOT, True): "restart", (OURS, True): "power_off", (OURS, False): "power_on"}
        return [
            (entry["objectRef"]["name"].removeprefix("h-"), meanings[key, bool(value)])
            for entry in self.cluster.writes("baremetalhosts")
            for key, value in entry["requestObject"]["metadata"]["annotations"].items()
            if (key, bool(value)) in meanings
        ]


@pytest.mark.parametrize("version", ["cluster.x-k8s.io/v1beta2", "machine.openshift.io/v1beta1"])
def test_a_machine_leads_to_its_host_whatever_the_hosts_are_called(cluster, provider, version):
    one, other = cluster.node(), cluster.node()
    Host(cluster, other.name, Machine(cluster, one, version))
    others = Machine(cluster, other, version)
    Host(cluster, one.name, others)
    Host(cluster, "spare", hostname=one.name).patch(status={"provisioning": {"state": "available"}})
    assert provider.status(info(one)).machine == f"{cluster.namespace}/{other.name}"
    others.remove()
    with pytest.raises(WrongMachineError, match="its Machine names another"):
        provider.status(info(other))


def test_a_machine_without_a_host_leads_nowhere(cluster, provider):
    node = cluster.node()
    Machine(cluster, node)
    Host(cluster, node.name)
    with pytest.raises(NoAddressError, match="consumer of no BareMetalHost"):
        provider.status(info(node))


def test_a_host_is_found_by_its_inspected_name_unless_it_could_be_two_nodes(cluster, provider, node):
    host = Host(cluster, f"rack-{cluster.namespace}", hostname=node.name.upper())
    assert provider.status(node).machine == f"{cluster.namespace}/{host.name}"
    with pytest.raises(NoAddressError):
        provider.status(replace(node, name=f"{node.name}.example.com"))
    for claimant in (node, info(cluster.node(name=host.name))):
        with pytest.raises(WrongMachineError, match="also has the name of the Node"):
            provider.status(claimant)


def test_of_two_candidates_only_the_namespace_picks_one(cluster, provider, node, host):
    call = call_for(provider, node)
    twin = Host(cluster, node.name, namespace="default")
    with pytest.raises(WrongMachineError, match="any of the BareMetalHosts"):
        provider_of(cluster, type="metal3").power_off(call)
    provider.power_off(call)
    assert (list(host.annotations), twin.annotations) == ([OURS], {})


def test_a_power_cycle_is_hard_and_off_only_once_the_operator_says_so(cluster, provider, node, host):
    seen = []
    for effect in (provider.power_off, provider.power_on):
        effect(call_for(provider, node))
        seen.append(provider.status(node).power)
        host.settle()
        effect(call_for(provider, node))
        seen.append(provider.status(node).power)
    assert seen == ["changing", "off", "changing", "on"]
    assert (host.switched, host.annotations) == (["hard off", "on"], {})
    uids = {entry["requestObject"]["metadata"]["uid"] for entry in cluster.writes("baremetalhosts")}
    assert uids == {host.get()["metadata"]["uid"]}


def test_a_restart_is_soft_and_happens_once(provider, node, host):
    call = call_for(provider, node)
    for _ in range(2):
        provider.restart(call)
        host.settle()
    provider.clean_up(Sent(id=call.id, node=node))
    assert (host.switched, host.annotations) == (["soft off", "on"], {})


def test_a_restart_that_has_not_begun_is_withdrawn_but_anothers_is_not(provider, node, host):
    for before in ({}, {REBOOT: '{"mode":"soft"}'}):
        host.annotate(before)
        call = call_for(provider, node)
        provider.restart(call)
        assert REBOOT in host.annotations
        provider.clean_up(Sent(id=call.id, node=node))
        assert host.annotations == before


@pytest.mark.parametrize(
    ("change", "power", "why"),
    [
        ({"spec": {"online": False}}, "off", "online: false"),
        ({"metadata": {"annotations": {THEIRS: ""}}}, "off", THEIRS),
        ({"metadata": {"annotations": {"baremetalhost.metal3.io/paused": ""}}}, "unknown", "paused"),
        ({"metadata": {"annotations": {"baremetalhost.metal3.io/detached": ""}}}, "unknown", "detached"),
        ({"status": {"provisioning": {"state": "deprovisioning"}}}, "unknown", "deprovisioning"),
        ({"status": {"errorType": "provisioned registration error"}}, "unknown", "registration error"),
        ({"status": {"poweredOn": None}}, "unknown", "no power state"),
    ],
)
def test_a_host_that_is_not_ours_to_switch_is_left_alone(cluster, provider, node, host, change, power, why):
    call = call_for(provider, node)
    host.patch(status={"poweredOn": False})
    host.patch(**change)
    status = provider.status(node)
    assert (status.power, set(status.lacks)) == (power, {"restart", "power_cycle"})
    for effect in (provider.restart, provider.power_off):
        with pytest.raises(ProviderError, match=why):
            effect(call)
    assert not cluster.writes("baremetalhosts")


def test_a_host_that_may_not_be_powered_off_can_still_be_restarted(provider, node, host):
    host.patch(spec={"disablePowerOff": True})
    assert list(provider.status(node).lacks) == ["power_cycle"]


def test_a_host_whose_power_the_operator_cannot_manage_is_not_proved_off(provider, node, host):
    provider.power_off(call_for(provider, node))
    host.patch(status={"poweredOn": False, "errorType": "power management error"})
    assert provider.status(node).power == "unknown"


def test_on_takes_back_only_our_own_off(provider, node, host):
    provider.power_off(call_for(provider, node))
    host.settle()
    host.annotate({THEIRS: ""})
    provider.power_on(call_for(provider, node))
    host.settle()
    assert (host.switched, host.annotations) == (["hard off"], {THEIRS: ""})
    with pytest.raises(ProviderError, match=THEIRS):
        provider.power_on(call_for(provider, node))


def test_a_host_that_was_replaced_since_the_check_is_left_alone(cluster, provider, node, host):
    call = call_for(provider, node)
    host.remove()
    successor = Host(cluster, node.name)
    for effect in (provider.restart, provider.power_off, provider.power_on):
        with pytest.raises(ProviderError, match=r"no longer this Node's|has been deleted"):
            effect(call)
    assert successor.annotations == {}


def test_only_a_failed_write_leaves_a_call_in_doubt(provider, node, host, proxy):
    provider = Metal3Provider(provider.settings, replace(provider.kubernetes, api=Api.connect(None, proxy.kubeconfig)))
    call = call_for(provider, node)
    for ending in ("baremetalhosts", host.name):
        proxy.refuse = lambda request, ending=ending: request.path.endswith(ending) and 500
        with pytest.raises(NotNowError):
            provider.restart(call)
    proxy.refuse = lambda request: request.method == "PATCH" and 500
    with pytest.raises(NotNowError, match="too little"):
        provider.restart(replace(call, timeout=0))
    with pytest.raises(UnavailableError):
        provider.restart(call)


@pytest.mark.settings(providers={"metal": {"type": "metal3"}})
@pytest.mark.parametrize(("method", "off"), [("restart", "soft off"), ("power_cycle", "hard off")])
def test_the_engine_reboots_a_host(engine, cluster, provider, method, off):
    node = cluster.node()
    host = Host(cluster, "rack-1", Machine(cluster, node), node=node)
    with reconciling(host):
        run = engine.submit(node, remediate={"steps": [{"provider": "metal", "method": method}]}).wait(45)
    assert (run.state, host.switched) == ("succeeded", [off, "on"])
    until(lambda: not host.annotations)
