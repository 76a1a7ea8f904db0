from collections.abc import Mapping

from nodemend._text import some
from nodemend.providers._errors import ProviderError
from nodemend.providers._protocol import Cluster, Order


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
