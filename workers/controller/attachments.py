"""Each node's attached volumes, from the watch, since the API server cannot list them by node."""

from collections import defaultdict
from collections.abc import Iterable

from nodemend._records.objects import Attachment
from nodemend._records.steps import VOLUMES_UNKNOWN


class Attachments:
    def __init__(self) -> None:
        self._by_node: dict[str, dict[str, str]] = defaultdict(dict)  # node -> attachment -> volume
        self._changed: set[str] = set()
        self.in_step = True  # whether the watch is

    def volumes(self, node: str) -> list[str]:
        return sorted(self._by_node.get(node, {}).values())

    def for_step(self, node: str) -> list[str]:
        return self.volumes(node) if self.in_step else [*self.volumes(node), VOLUMES_UNKNOWN]

    def take_changed(self) -> set[str]:
        """The nodes that have gained or lost one since the last call."""
        changed, self._changed = self._changed, set()
        return changed

    def doubt(self, nodes: Iterable[str]) -> None:
        """Count these as changed."""
        self._changed.update(nodes)

    def update(self, attachment: Attachment, gone: bool = False) -> None:
        node = attachment.spec.node_name
        if gone == (attachment.name in self._by_node[node]):
            self._changed.add(node)
        self._by_node[node][attachment.name] = attachment.volume
        if gone:
            del self._by_node[node][attachment.name]
        if not self._by_node[node]:
            del self._by_node[node]

    def replace_all(self, attachments: list[Attachment], _: int) -> None:
        self.doubt(self._by_node)
        self._by_node.clear()
        for attachment in attachments:
            self.update(attachment)
