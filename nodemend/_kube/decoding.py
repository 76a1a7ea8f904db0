"""Decodes whatever the API server serves."""

import re
from typing import TypeVar

import msgspec

T = TypeVar("T")

_DEPTH = 64  # no field that nodemend reads is this deep
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}]')


def decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Whoever can write an object can nest its `managedFields` thousands deep, which is past Python's stack."""
    try:
        return msgspec.json.decode(data, type=kind)
    except RecursionError:
        return msgspec.json.decode(_pruned(bytes(data)), type=kind)


def _pruned(data: bytes) -> bytes:
    kept, depth, start = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[0] in (b"{", b"["):
            depth += 1
            if depth == _DEPTH:
                kept += [data[start : token.start()], b"null"]
        elif token[0] in (b"}", b"]"):
            if depth == _DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])
