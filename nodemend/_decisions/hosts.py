"""Which node an alert means. Prometheus names a host by its short or its full name, or by an address."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from nodemend._records.objects import Node
from nodemend._values.names import host_name

_HOSTNAME_LABEL = "kubernetes.io/hostname"


def spellings(node: Node) -> tuple[str, ...]:
    """Its name first."""
    return node.name, node.labels.get(_HOSTNAME_LABEL, ""), *(one.address for one in node.status.addresses)


class Hosts:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self._whole: dict[str, set[str]] = defaultdict(set)
        self._shortened: dict[str, set[str]] = defaultdict(set)
        self._names: set[str] = set()
        for node in nodes:
            self._names.add(node.name)
            for spelling in set(spellings(node)):
                with suppress(ValueError):
                    self._add(host_name(spelling), node.name)

    def fitting(self, host: str) -> set[str]:
        """The names of the nodes that it may mean. Two full names that differ never mean one node."""
        found = self._whole.get(host, set()) | self._shortened.get(host, set())
        for short in _shortenings(host):
            if short in self._names and short not in self._shortened.get(short, ()):  # else it has a domain of its own
                found.add(short)
        return found

    def _add(self, host: str, node: str) -> None:
        self._whole[host].add(node)
        for short in _shortenings(host):
            self._shortened[short].add(node)


def _shortenings(host: str) -> Iterator[str]:
    """Without one or more of its domain's last parts. An IPv4 address has none."""
    while "." in host and not host.rpartition(".")[2].isdigit():
        host = host.rpartition(".")[0]
        yield host
