"""Keeps autoscalers from deleting a node that a run has emptied, and afterwards puts their annotations back.

What those were is kept apart from the run, so that they are undone even if an older worker ends it or its record goes.
"""

import msgspec

from nodemend._records import keys
from nodemend._records.objects import Node

_KEYS = ("karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled")
_ON = "true"


def annotations(node: Node, *, wanted: bool) -> dict[str, str | None]:
    """Those that the Node is to have, or with None to lack."""
    before = _before(node)
    if not wanted:
        undone = {key: value for key, value in before.items() if node.annotations.get(key) == _ON}
        return undone | {keys.OPT_OUTS: None}
    before |= {key: node.annotations.get(key) for key in _KEYS if node.annotations.get(key) != _ON}
    if not before:
        return {}
    return {**dict.fromkeys(before, _ON), keys.OPT_OUTS: msgspec.json.encode(before, order="sorted").decode()}


def _before(node: Node) -> dict[str, str | None]:
    if keys.OPT_OUTS not in node.annotations:
        return {}
    try:
        found = msgspec.json.decode(node.annotations[keys.OPT_OUTS], type=dict[str, str | None])
    except msgspec.DecodeError:
        return dict.fromkeys(_KEYS)
    return {key: found[key] for key in _KEYS if key in found}
