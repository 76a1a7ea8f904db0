"""An alert as a health event."""

import pytest

from nodemend._intake.alerts import parse_alerts
from nodemend._values.digests import digest
from tests.harness.publishers import alert, webhook

UUID, PCI = "GPU-5d0c1e7a-92b4-4c3f-8a61-0f7e3b9d2c48", "00000000:3B:00.0"


def parse(*alerts, **fields):
    return list(parse_alerts(webhook(*alerts) | fields, ["node", "Hostname", "instance"]))


@pytest.mark.parametrize(
    ("labels", "host"),
    [
        ({"Hostname": "b", "node": "a"}, "a"),
        ({"node": "", "Hostname": "a"}, "a"),
        ({"node": "<no value>", "Hostname": "a"}, "a"),
        ({"Hostname": "GPU-7.Example.COM."}, "gpu-7.example.com"),
        ({"instance": "gpu-7:9400"}, "gpu-7"),
        ({"instance": "https://10.0.0.7:9400/metrics"}, "10.0.0.7"),
        ({"instance": "[fd00::7]:9400"}, "fd00-0000-0000-0000-0000-0000-0000-0007"),
    ],
)
def test_the_host_is_in_the_first_listed_label_that_has_one(labels, host):
    [event] = parse(alert("A", **labels))

    assert (event.node_name, event.agent, event.check_name) == (host, "alertmanager", "A")
    assert event.metadata == {"alertname": "A", **labels}


@pytest.mark.parametrize("status", ["firing", "resolved"])
@pytest.mark.parametrize(
    ("labels", "entities", "codes"),
    [
        ({}, {}, []),
        (
            {"gpu": "3", "UUID": UUID, "pci_bus_id": PCI, "err_code": "79"},
            {"GPU": "3", "PCI": PCI, "GPU_UUID": UUID},
            ["79"],
        ),
        ({"gpu": "0", "uuid": UUID, "xid": "48"}, {"GPU": "0", "GPU_UUID": UUID}, ["48"]),
        ({"UUID": UUID, "err_code": ""}, {"GPU_UUID": UUID}, []),
        ({"uuid": "of-a-disk"}, {}, []),
    ],
)
def test_the_gpu_and_the_code_follow_the_digest_of_the_labels(status, labels, entities, codes):
    given = alert("GpuXid", status, node="a", **labels)

    [event] = parse(given)

    found = [(entity.entity_type, entity.entity_value) for entity in event.entities_impacted]
    assert found == [("alert", digest(*sorted(given["labels"].items()))), *entities.items()]
    assert (list(event.error_code), event.is_healthy) == (codes, status == "resolved")


@pytest.mark.parametrize(
    ("given", "cause", "said"),
    [
        (alert("A"), "no node", "none of the labels in alertmanager.node_labels: node, Hostname, instance"),
        (alert("A", node="two words"), "no node", "its label node is 'two words'"),
        (alert("A", node="[::"), "no node", "its label node is '[::'"),
        (alert("A", "pending", node="a"), "invalid", "status"),
        (alert("A", "\ud800", node="a"), "invalid", "malformed"),
        (alert("A", node="a", other="x" * 32_769), "invalid", "metadata.other: longer than"),
        (alert("x" * 1025, node="a"), "invalid", "checkName: longer than 1024"),
        (alert("A", node="a") | {"startsAt": "today"}, "invalid", "generatedTimestamp"),
        (None, "invalid", "malformed"),
    ],
)
def test_an_unusable_alert_is_skipped_with_its_cause(given, cause, said):
    skipped, kept = parse(given, alert("B", node="b"))

    assert (skipped.cause, said in skipped.why, kept.node_name) == (cause, True, "b"), skipped


def test_alerts_that_alertmanager_left_out_are_counted():
    truncated, kept = parse(alert("B", node="b"), truncatedAlerts=3)

    assert (truncated.cause, truncated.number, kept.node_name) == ("truncated", 3, "b")
