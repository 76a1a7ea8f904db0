"""The protocol for a provider that only signals: it has no settings, and reports nothing of the machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol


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

        It is called again after it raises, and 30 s after a crash that left its result unknown. So act at most once for
        each `order.run_id`. A ProviderError is final.
        """
        ...
