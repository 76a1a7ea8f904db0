"""Patterns for a kernel's version, as `uname -r` prints it."""

import re
from fnmatch import fnmatchcase

_LONGEST = 128
_PATTERN = re.compile(r"(?:[A-Za-z0-9._+~*?-]|\[!?[A-Za-z0-9._-]+\])*")
_RANGE = re.compile(r"(\w)-(\w)(?=[^\[]*\])")


def pattern(text: str) -> str:
    """An empty one asks for no kernel."""
    text = text.strip()
    backwards = any(first > last for first, last in _RANGE.findall(text[:_LONGEST]))
    if len(text) > _LONGEST or not _PATTERN.fullmatch(text) or backwards:
        raise ValueError(
            f"{text[:80]!r} is not a kernel pattern; write a version with *, ? and [0-9] as wildcards, such as 6.8.*"
        )
    return text


def fits(version: str, wanted: str) -> bool:
    return bool(version) and fnmatchcase(version, wanted)
