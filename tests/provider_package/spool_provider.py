"""A provider from outside nodemend: it appends each order to the file that `params.spool` names."""

from pathlib import Path

from nodemend.providers import ProviderError


class SpoolProvider:
    def prepare(self, order):
        if "spool" not in order.params:
            raise ProviderError("params.spool is missing")
        return {}

    def send(self, order, cluster):
        with Path(order.params["spool"]).open("a") as spool:
            spool.write(f"{order.action} {order.node} {order.run_id}\n")
