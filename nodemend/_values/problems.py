"""Validation errors as sentences that name the field."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from nodemend._text import printable

MISTAKES_SHOWN = 100  # of what a person wrote, who wants to mend them all in one go


def explain(error: ValidationError, within: str = "", *, most: int = 10) -> str:
    """One line a problem. Pydantic's own text would quote the input, which may be a secret."""
    return explain_each(error.errors()[:most], within)


def explain_each(problems: Iterable[Mapping[str, Any]], within: str = "") -> str:
    lines = []
    for problem in problems:
        path = within + "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in problem["loc"] if p != "[key]")
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        lines.append(printable(f"{path.lstrip('.')}: {message}" if path else message))
    return "\n".join(lines)
