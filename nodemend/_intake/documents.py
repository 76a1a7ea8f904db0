"""Request bodies and files of events, within their limits."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from nodemend._errors import InvalidInputError, TooLargeError

BODY_BYTES = 4 << 20  # gRPC's usual limit too
TOO_LARGE = f"larger than {BODY_BYTES >> 20} MiB; send it in several batches"
BATCH = 5000
_DEPTH = 32
_CONTAINERS = 250_000  # `[],` is 3 bytes as JSON, and 64 once decoded
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_NESTING = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NEXT = re.compile(r"\S")
_TOO_DEEP = f"nested more than {_DEPTH} levels deep"
_TOO_MANY = f"more than {_CONTAINERS:,} objects and lists; send it in several batches"


def require_size(size: int) -> None:
    if size > BODY_BYTES:
        raise TooLargeError(TOO_LARGE)


def parse_json(data: bytes) -> list[Any]:
    """The JSON values in `data`: one, or several as in JSON Lines."""
    require_size(len(data))
    try:
        text = data.decode(json.detect_encoding(data))
        _require_modest_structure(text)
        return list(_json_values(text))
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"not UTF-8 text: {error.reason} at byte {error.start}") from None
    except InvalidInputError:
        raise
    except ValueError as error:
        raise InvalidInputError(f"not JSON: {error}") from None


def parse_yaml(data: bytes) -> list[Any]:
    from nodemend.config.documents import parse_documents

    require_size(len(data))
    try:
        return _shallow(parse_documents(data))
    except ValueError as error:
        raise InvalidInputError(str(error)) from None


def items(documents: list[Any]) -> list[Any]:
    """The events of all the documents, as one batch."""
    found = []
    for document in documents:
        batch = document
        if isinstance(document, dict) and "events" in document:
            batch = document["events"]
        if isinstance(batch, list):
            found += batch
        else:
            found.append(batch)
    return found


def _json_values(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    for _ in range(BATCH + 1):
        if not (found := _NEXT.search(text, position)):
            return
        value, position = decoder.raw_decode(text, found.start())
        yield value
    raise TooLargeError(f"a batch has at most {BATCH} events, and this one has more")


def _require_modest_structure(text: str) -> None:
    """Judged from the brackets outside strings, since decoding is what takes the memory and holds the GIL."""
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    # Dropping two quotes in a row moves no bracket into or out of a string, and leaves few pieces to split into.
    marks = unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    if marks.count(b'"') > 2 * _CONTAINERS:
        raise TooLargeError(_TOO_MANY)
    brackets = b"".join(marks.split(b'"')[::2])
    if brackets.count(b"[") + brackets.count(b"{") > _CONTAINERS:
        raise TooLargeError(_TOO_MANY)
    if max(accumulate(map(_NESTING.__getitem__, brackets[: 2 * _CONTAINERS])), default=0) > _DEPTH:
        raise InvalidInputError(_TOO_DEEP)


def _shallow(documents: list[Any]) -> list[Any]:
    """Level by level, and each container once: YAML's aliases can name one many times over."""
    level: list[Any] = [documents]
    for _ in range(_DEPTH + 1):
        children = (child for one in level for child in (one.values() if isinstance(one, dict) else one))
        level = list({id(child): child for child in children if isinstance(child, (dict, list))}.values())
    if level:
        raise InvalidInputError(_TOO_DEEP)
    return documents
