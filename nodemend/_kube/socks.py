"""Connections through a SOCKS5 proxy, such as `ssh -D` gives."""

from typing import Any

from urllib3.contrib.socks import SOCKSConnection

from nodemend._kube.connections import HttpConnection, HttpsConnection


class _HttpConnection(SOCKSConnection, HttpConnection):
    pass


class _HttpsConnection(SOCKSConnection, HttpsConnection):
    pass


CONNECTIONS: dict[str, Any] = {"http": _HttpConnection, "https": _HttpsConnection}
