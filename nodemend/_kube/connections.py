"""urllib3's connections, changed in the two places where Python would refuse a server that kubectl accepts."""

import http.client
from typing import Any

from urllib3 import connection

from nodemend._kube.tls import Tls


class _FinalResponse(http.client.HTTPResponse):
    """Skips every informational reply. http.client skips only 100, and would take a gateway's 103 for the answer."""

    def begin(self) -> None:
        super().begin()
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]  # begin() reads nothing while it has headers
            super().begin()


class HttpConnection(connection.HTTPConnection):
    response_class = _FinalResponse


class HttpsConnection(connection.HTTPSConnection):
    """As under kubectl, an HTTPS proxy is verified by the cluster's CA too."""

    response_class = _FinalResponse

    def __init__(self, *arguments: Any, tls: Tls, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._tls = tls

    def connect(self) -> None:
        self.ssl_context = self._tls.context()
        if self.proxy_config:
            self.proxy_config = self.proxy_config._replace(ssl_context=self.ssl_context)
        super().connect()
