import msgspec
import pytest

from nodemend._decisions.hosts import Hosts
from nodemend._records.objects import Node
from nodemend._values.names import host_name


def a_node(name, *addresses, **labels):
    fields = {
        "metadata": {"name": name, "labels": labels},
        "status": {"addresses": [{"address": a} for a in addresses]},
    }
    return msgspec.convert(fields, Node)


NODES = [
    a_node("gpu-1.dc-a.example.com", "10.0.0.1", "fd00::1"),
    a_node("gpu-2", "10.0.0.2", "not a host"),
    a_node("gpu-3.dc-a.example.com"),
    a_node("gpu-3.dc-b.example.com"),
    a_node("i-0abc", **{"kubernetes.io/hostname": "Rack7-U12"}),
    a_node("10.0.0.9"),
    a_node("gpu-7", "gpu-7.prod.example.com"),
]


@pytest.mark.parametrize(
    ("host", "fitting"),
    [
        ("gpu-1", "gpu-1.dc-a.example.com"),
        ("GPU-1.dc-a", "gpu-1.dc-a.example.com"),
        ("gpu-1.dc-a.example.com.:9400", "gpu-1.dc-a.example.com"),
        ("https://[fd00:0::1]:10250/metrics", "gpu-1.dc-a.example.com"),
        ("gpu-2.example.com", "gpu-2"),
        ("10.0.0.2:9100", "gpu-2"),
        ("rack7-u12", "i-0abc"),
        ("gpu-3", "gpu-3.dc-a.example.com gpu-3.dc-b.example.com"),
        ("gpu-1.dc-b.example.com", ""),
        ("gpu-7.prod.example.com", "gpu-7"),
        ("gpu-7.staging.example.com", ""),
        ("gpu-20", ""),
        ("10", ""),
        ("10.0.0.91", ""),
    ],
)
def test_the_nodes_that_a_host_fits(host, fitting):
    assert Hosts(NODES).fitting(host_name(host)) == set(fitting.split())
