"""Providers: the ways of asking a platform to reboot or terminate a machine.

A package adds one with an entry point in the group `nodemend.providers` that names a class without arguments.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from nodemend._errors import NodemendError
from nodemend._text import some

__all__ = ["Cluster", "DeleteProvider", "LabelProvider", "Order", "Provider", "ProviderError"]


class ProviderError(NodemendError):
    """Fails the run with this message. Any other exception is retried until the stage's deadline."""


@dataclass(frozen=True, kw_only=True)
class Order:
    """A drained node, and what the platform should do with it."""

    run_id: str
    node: str
    node_uid: str
    boot_id: str
    action: str
    reason: str
    deadline: datetime
    params: Mapping[str, Any]
    label: tuple[str, str]
    """The key and value that the settings give for this action."""
    pods_left: tuple[str, ...] = ()
    """Stuck pods, and those that `on_timeout: continue` left in place. Known to `prepare` only."""


class Cluster(Protocol):
    """What a provider may do with nodemend's own credentials."""

    def delete_node(self, name: str, uid: str) -> None: ...


class Provider(Protocol):
    def prepare(self, order: Order) -> Mapping[str, str]:
        """Return the labels that are the signal, or none to have `send` called. Must have no effects.

        The labels go onto the Node in the write that records the signal, and so exactly once.
        """
        ...

    def send(self, order: Order, cluster: Cluster) -> None:
        """Ask the platform, and return without waiting for it.

        A crash can repeat the call, so act at most once for each `order.run_id`.
        """
        ...


class LabelProvider:
    """Signals with the configured label."""

    def prepare(self, order: Order) -> Mapping[str, str]:
        return dict([order.label])

    def send(self, order: Order, cluster: Cluster) -> None:
        raise ProviderError("the label provider has nothing to send")


class DeleteProvider:
    """Terminates by deleting the Node, for node groups that replace it. Reboots still go by label."""

    def prepare(self, order: Order) -> Mapping[str, str]:
        if order.action != "terminate":
            return dict([order.label])
        if order.pods_left:
            raise ProviderError(f"deleting the Node would make Kubernetes force-delete {some(order.pods_left)}")
        return {}

    def send(self, order: Order, cluster: Cluster) -> None:
        cluster.delete_node(order.node, order.node_uid)
