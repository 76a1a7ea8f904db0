"""urllib3's connections, changed in the two places where Python would refuse a server that kubectl accepts."""

import http.client
import ssl

from urllib3 import connection
from urllib3.util import create_urllib3_context, resolve_cert_reqs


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
    """Verifies the chain and the host name, and trusts any CA that the kubeconfig gives.

    By default Python 3.13 refuses a CA without key identifiers or keyUsage, which older EKS and GKE clusters have, and
    earlier versions refuse a CA that is not a root. Each connection has a context of its own, into which urllib3 loads
    the CA and the client certificate, so files that were rotated on disk take effect without a restart.
    """

    response_class = _FinalResponse

    def connect(self) -> None:
        self.ssl_context = create_urllib3_context(
            cert_reqs=resolve_cert_reqs(self.cert_reqs), verify_flags=ssl.VERIFY_X509_PARTIAL_CHAIN
        )
        if not self.ca_certs:
            self.ssl_context.load_default_certs()
        super().connect()
