from collections.abc import Mapping

from nodemend.providers._errors import ProviderError
from nodemend.providers._protocol import Cluster, Order


class LabelProvider:
    """Signals with the configured label."""

    def prepare(self, order: Order) -> Mapping[str, str]:
        return dict([order.label])

    def send(self, order: Order, cluster: Cluster) -> None:
        raise ProviderError("the label provider has nothing to send")
