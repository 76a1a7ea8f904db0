"""Reaches an EC2 instance.

The Node's provider ID says where to look, but its kubelet wrote that. So the instance counts as the Node's only if
AWS's own names for it match the Node's name.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from nodemend._errors import UnavailableError
from nodemend._values.actions import METHODS, Method, Power
from nodemend.config.fields import Text
from nodemend.config.sections import Check
from nodemend.providers._aws import Aws
from nodemend.providers._errors import NoAddressError, ProviderError, SetupError, WrongMachineError
from nodemend.providers._http import quoted
from nodemend.providers._machine_provider import (
    Call,
    Kubernetes,
    MachineProvider,
    MachineStatus,
    NodeInfo,
    ProviderSettings,
)

_PROVIDER_ID = re.compile(r"aws:///?(?:(?P<zone>[^/]*)/)?(?P<id>i-[0-9a-f]{8,32})")
_REGION = re.compile(r"[a-z]+(-[a-z]+)+-[0-9]+")
_ENDPOINT = re.compile(r"https?://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[\w./-]*)?")
_AWS_DOMAINS = (".ec2.internal", ".compute.internal")

_POWER: dict[str, Power] = {
    "pending": "changing",
    "running": "on",
    "stopping": "changing",
    "stopped": "off",
    "shutting-down": "changing",
    "terminated": "gone",
}
_ENDED = ("shutting-down", "terminated")


class Ec2Settings(ProviderSettings):
    region: Text | None = Field(
        None,
        description="The only region to ask. By default it is that of the zone in the Node's provider ID, if boto3 "
        "knows it, and else boto3's own.",
    )
    endpoint_url: Text | None = Field(
        None, description="One endpoint for both EC2 and Auto Scaling, in place of AWS's."
    )

    def checks(self) -> list[Check]:
        return [self._region, self._endpoint_url]

    def _region(self) -> Iterator[str]:
        if self.region is not None and not _REGION.fullmatch(self.region):
            yield "region must be a region's name, such as us-east-1, and not a zone's"

    def _endpoint_url(self) -> Iterator[str]:
        if self.endpoint_url is not None and not _ENDPOINT.fullmatch(self.endpoint_url):
            yield "endpoint_url must look like https://host[:port], without a user or password"


@dataclass(frozen=True, kw_only=True)
class _Instance:
    id: str
    region: str
    state: str
    group: str
    """Its Auto Scaling group, if it has one."""
    unstoppable: str
    """Why it must not be stopped, if so."""

    @property
    def lacks(self) -> dict[Method, str]:
        lacks: dict[Method, str] = {}
        if self.state != "running":
            lacks["restart"] = f"the instance is {self.state}"
        if self.state in _ENDED:
            lacks["power_cycle"] = f"the instance is {self.state}"
        elif self.unstoppable:
            lacks["power_cycle"] = self.unstoppable
        return lacks


class Ec2Provider(MachineProvider[Ec2Settings]):
    Settings = Ec2Settings

    def __init__(self, settings: Ec2Settings, kubernetes: Kubernetes) -> None:
        super().__init__(settings, kubernetes)
        self._aws = Aws(settings.endpoint_url, settings.call_timeout)

    @classmethod
    def methods(cls, settings: Ec2Settings) -> Collection[Method]:
        return METHODS

    def status(self, node: NodeInfo) -> MachineStatus:
        region, instance_id = self._address(node)
        found = self._describe(region, instance_id)
        state, dns_name = found["State"]["Name"], found.get("PrivateDnsName", "")
        identified = _is_named(node, instance_id, dns_name)
        if not identified and (dns_name or state not in _ENDED):  # AWS takes the name from one that has ended
            raise WrongMachineError(
                f"the Node's provider ID leads to {instance_id}, which AWS calls {quoted(dns_name) or 'nothing'}; "
                "a Node must be named after that private DNS name, or after the instance's ID"
            )
        tags = {tag["Key"]: tag.get("Value", "") for tag in found.get("Tags", [])}
        group = tags.get("aws:autoscaling:groupName", "")
        instance = _Instance(
            id=instance_id, region=region, state=state, group=group, unstoppable=_unstoppable(found, group, tags)
        )
        return MachineStatus(
            power=_POWER.get(state, "unknown"),
            machine=instance_id,
            identified=identified,
            lacks=instance.lacks,
            handle=instance,
        )

    def restart(self, call: Call) -> None:
        _require("restart", call)
        self._change(call, "reboot_instances")

    def power_off(self, call: Call) -> None:
        _require("power_cycle", call)
        self._change(call, "stop_instances", Force=True, SkipOsShutdown=True)

    def power_on(self, call: Call) -> None:
        instance: _Instance = call.status.handle
        if instance.state in _ENDED:
            raise ProviderError(f"the instance is {instance.state}")
        self._change(call, "start_instances")

    def terminate(self, call: Call) -> None:
        instance: _Instance = call.status.handle
        if instance.state in _ENDED:
            return
        if instance.group:
            arguments = {"InstanceId": instance.id, "ShouldDecrementDesiredCapacity": False}
            operation = "terminate_instance_in_auto_scaling_group"
            self._aws.change("autoscaling", instance.region, operation, call.timeout, **arguments)
        else:
            self._change(call, "terminate_instances")

    def _address(self, node: NodeInfo) -> tuple[str, str]:
        parts = _PROVIDER_ID.fullmatch(node.provider_id)
        if parts is None:
            raise NoAddressError("the Node has no provider ID of the form aws:///<zone>/<instance ID>")
        region = self.settings.region or self._aws.region_of(parts["zone"] or "")
        if not region:
            raise SetupError("the Node's provider ID has no zone of a known region; set the provider's region")
        return region, parts["id"]

    def _describe(self, region: str, instance_id: str) -> dict[str, Any]:
        reply = self._aws.read("ec2", region, "describe_instances", InstanceIds=[instance_id])
        if "Reservations" not in reply:
            raise UnavailableError("the answer to DescribeInstances is not AWS's")
        for reservation in reply["Reservations"]:
            for instance in reservation["Instances"]:
                if instance["InstanceId"] == instance_id:
                    return dict(instance)
        raise NoAddressError(f"there is no instance {instance_id} in {region}")

    def _change(self, call: Call, operation: str, **arguments: object) -> None:
        instance: _Instance = call.status.handle
        self._aws.change("ec2", instance.region, operation, call.timeout, InstanceIds=[instance.id], **arguments)


def _is_named(node: NodeInfo, instance_id: str, dns_name: str) -> bool:
    """A VPC may give its hosts a domain of its own. One of AWS's names the region, and so must match too."""
    if node.short_name == instance_id:
        return True
    if node.name.endswith(_AWS_DOMAINS):
        return node.name == dns_name.lower()
    return node.short_name == dns_name.lower().partition(".")[0]


def _unstoppable(instance: dict[str, Any], group: str, tags: Collection[str]) -> str:
    if group:
        return f"the Auto Scaling group {quoted(group)} would replace a stopped instance"
    if "karpenter.sh/nodepool" in tags:
        return "Karpenter would replace a stopped instance"
    if instance.get("InstanceLifecycle") == "spot":
        return "a Spot instance cannot be stopped, or may not start again"
    if instance.get("RootDeviceType") == "instance-store":
        return "an instance whose root device is an instance store cannot be stopped"
    return ""


def _require(method: Method, call: Call) -> None:
    if why := call.status.lacks.get(method):
        raise ProviderError(why)
