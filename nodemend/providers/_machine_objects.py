"""The Machines of Cluster API and OpenShift, which record on their own side which Node each one runs."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from nodemend._text import some
from nodemend._values import names
from nodemend.config.fields import Text
from nodemend.providers._errors import NotNowError, WrongMachineError
from nodemend.providers._machine_provider import Kubernetes, NodeInfo, ProviderSettings

_OBJECTS_PER_SECOND_KEPT = 200
_MOST_SECONDS_KEPT = 30


class NamespaceSettings(ProviderSettings):
    namespace: Annotated[Text, AfterValidator(names.namespace_name)] | None = Field(
        None, description="The only namespace in which to look for Machines and hosts. By default it looks in all."
    )


class Resource(NamedTuple):
    plural: str
    group: str
    versions: tuple[str, ...]  # the first that is served is used

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}"


CLUSTER_API = Resource("machines", "cluster.x-k8s.io", ("v1beta2", "v1beta1"))
OPENSHIFT = Resource("machines", "machine.openshift.io", ("v1beta1",))


@dataclass(frozen=True)
class Object:
    resource: Resource
    body: dict[str, Any]

    def get(self, *keys: str, default: Any = "") -> Any:
        value = self.body
        for key in keys:
            if value.get(key) is None:
                return default
            value = value[key]
        return value

    @property
    def uid(self) -> str:
        return str(self.get("metadata", "uid"))

    @property
    def namespace(self) -> str:
        return str(self.get("metadata", "namespace"))

    @property
    def name(self) -> str:
        return str(self.get("metadata", "name"))

    @property
    def annotations(self) -> dict[str, str]:
        return dict(self.get("metadata", "annotations", default={}))

    @property
    def deleting(self) -> bool:
        return bool(self.get("metadata", "deletionTimestamp"))

    @property
    def path(self) -> str:
        return f"/apis/{self.body['apiVersion']}/namespaces/{self.namespace}/{self.resource.plural}/{self.name}"

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


Listed = dict[Resource, list[Object]]  # without the resources that the API server does not serve


class Lister:
    """Lists whole resources, since no field selector finds an object by its Node.

    `doctor` asks about every node, and a power cycle once a second, so threads share the lists, and `recent` keeps long
    ones for a while. What is about to act takes `current` ones.
    """

    def __init__(self, kubernetes: Kubernetes, settings: NamespaceSettings, resources: Sequence[Resource]) -> None:
        self._kubernetes, self._settings, self._resources = kubernetes, settings, resources
        self._lock = threading.Lock()
        self._listed: Listed = {}
        self._listed_at = -math.inf

    def current(self) -> Listed:
        return self._since(time.monotonic())

    def recent(self) -> Listed:
        size = sum(map(len, self._listed.values()))
        return self._since(time.monotonic() - min(size // _OBJECTS_PER_SECOND_KEPT, _MOST_SECONDS_KEPT))

    def _since(self, moment: float) -> Listed:
        if not self._lock.acquire(timeout=self._settings.call_timeout / 2):
            raise NotNowError(f"the API server is slow to list {self._resources[0]}")
        try:
            if self._listed_at < moment:
                began = time.monotonic()
                self._listed = {one: found for one in self._resources if (found := self._list(one)) is not None}
                self._listed_at = began
            return self._listed
        finally:
            self._lock.release()

    def _list(self, resource: Resource) -> list[Object] | None:
        within = f"namespaces/{self._settings.namespace}/" if self._settings.namespace else ""
        for version in resource.versions:
            if found := self._kubernetes.get(f"/apis/{resource.group}/{version}/{within}{resource.plural}"):
                return [Object(resource, item) for item in found["items"]]
        return None


def machine_of(node: NodeInfo, machines: Sequence[Object]) -> Object | None:
    """A management cluster also has the Machines of other clusters, whose Nodes may have the same names."""
    named = [machine for machine in machines if machine.get("status", "nodeRef", "name") == node.name]
    if not named:
        return None
    claims = [machine for machine in named if machine.get("status", "nodeRef", "uid") in ("", node.uid)]
    if not claims:
        raise WrongMachineError(f"the Machine {named[0]} names a Node of this name, but with another UID")
    if len(claims) > 1:
        raise WrongMachineError(
            f"the Machines {some(map(str, claims))} all name this Node; if some are another cluster's, set namespace"
        )
    provider_id = claims[0].get("spec", "providerID")
    if provider_id and node.provider_id and provider_id != node.provider_id:
        raise WrongMachineError(f"the Machine {claims[0]} names a Node of this name, but with another provider ID")
    return claims[0]
