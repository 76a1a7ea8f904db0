"""A provider that makes one HTTP request for each call. With this folder on the module path, it counts as installed."""

import urllib3

from nodemend.providers import ProviderError


class FarEndProvider:
    def prepare(self, order):
        return {}

    def send(self, order, cluster):
        reply = urllib3.request("POST", f"{order.params['url']}/{order.node}/{order.run_id}", retries=False, timeout=90)
        if reply.status == 400:
            raise ProviderError("no such machine")
        if reply.status != 200:
            raise OSError(f"the far end said {reply.status}")
