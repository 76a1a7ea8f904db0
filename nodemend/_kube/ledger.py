"""The ConfigMap that holds the ledger."""

from nodemend._kube.api import Api
from nodemend._records.base import decode
from nodemend._records.ledger import Ledger
from nodemend._records.objects import Object

NAME = "nodemend-ledger"
_KEY = "ledger.json"


class _ConfigMap(Object):
    data: dict[str, str] = {}


def path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/configmaps/{NAME}"


class LedgerConfigMap:
    """Every write is conditional on the version last seen, which is what holds the budget against a second leader."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._path = path(namespace)
        self._what = f"the ConfigMap {namespace}/{NAME}"
        self._version = ""

    def read(self) -> Ledger | None:
        found = self._api.find(self._path, _ConfigMap)
        self._version = found.metadata.resource_version if found else ""
        return decode(Ledger, found.data.get(_KEY, ""), self._what) if found else None

    def write(self, ledger: Ledger) -> None:
        body = {"metadata": {"name": NAME, "resourceVersion": self._version}, "data": {_KEY: ledger.encode()}}
        method, path = ("PUT", self._path) if self._version else ("POST", self._path.rpartition("/")[0])
        self._version = self._api.write(method, path, body, Object).metadata.resource_version
