"""Connections through a SOCKS5 proxy, such as `ssh -D` gives."""

from typing import Any
from urllib.parse import SplitResult

from urllib3 import PoolManager
from urllib3.contrib.socks import SOCKSConnection, SOCKSProxyManager

from nodemend._kube.connections import HttpConnection, HttpsConnection


class _HttpConnection(SOCKSConnection, HttpConnection):
    pass


class _HttpsConnection(SOCKSConnection, HttpsConnection):
    pass


CONNECTIONS: dict[str, Any] = {"http": _HttpConnection, "https": _HttpsConnection}


def pool_manager(proxy: SplitResult, **options: Any) -> PoolManager:
    """kubectl has the proxy look up the server's name, which urllib3 calls socks5h."""
    return SOCKSProxyManager(proxy._replace(scheme="socks5h").geturl(), **options)
